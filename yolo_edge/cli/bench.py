"""yolo-bench"""

import argparse
import itertools
from pathlib import Path
from typing import Optional, Sequence

from yolo_edge import Detector
from yolo_edge.cli import common
from yolo_edge.jetson.benchmark import as_text, benchmark, stand_in_frames
from yolo_edge.runtime import description

_MAX_FRAMES = 32


def main(argv: Optional[Sequence[str]] = None) -> None:
    parser = common.make_parser("yolo-bench", "Time models from frame to boxes, whole and by stage.")
    parser.add_argument("models", nargs="+", type=Path, metavar="model", help="a .trt engine or an .onnx export")
    parser.add_argument("--source", metavar="PATH", help="real frames (default: generated 1080p ones)")
    parser.add_argument("--runs", type=common.positive, default=200, metavar="N", help="(default: 200)")
    parser.add_argument("--json", metavar="FILE", help="write a line of JSON a model; - is standard output")
    common.add_detector_options(parser, conf=0.25)
    common.run(parser, _bench, argv)


def _bench(args: argparse.Namespace) -> None:
    checks = [description.load(path)[1].check for path in args.models]  # finds a bad path before any timing
    if args.source is None:
        frames = stand_in_frames(checks[0].picture)
    else:
        from yolo_edge.runtime.sources import Shots, find_sources

        frames = [shot.picture for shot in itertools.islice(Shots(find_sources([args.source])), _MAX_FRAMES)]
    with common.json_lines(args.json, [*args.models, *map(description.description_path, args.models)]) as write_json:
        for path in args.models:
            with Detector(path, **common.detector_options(args)) as detector:
                result = benchmark(detector, frames, args.runs)
            write_json(result)
            if args.json != "-":
                print(as_text(result), end="\n\n", flush=True)
