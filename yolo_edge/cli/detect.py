"""yolo-detect"""

import argparse
import collections
import contextlib
import itertools
import logging
from pathlib import Path
from typing import Optional, Sequence

from yolo_edge import Detections, Detector
from yolo_edge.cli import common
from yolo_edge.runtime.description import description_path

log = logging.getLogger(__name__)


def main(argv: Optional[Sequence[str]] = None) -> None:
    parser = common.make_parser("yolo-detect", "Find objects in pictures, folders and video files.")
    parser.add_argument("model", type=Path, help="a .trt engine or an .onnx export")
    parser.add_argument("sources", nargs="+", metavar="source", help="a picture, a video file or a folder")
    parser.add_argument("--json", metavar="FILE", help="write a line of JSON a frame; - is standard output")
    parser.add_argument("--save", type=Path, metavar="PATH", help="draw the boxes, into a file or a folder")
    common.add_detector_options(parser, conf=0.25)
    common.run(parser, _detect, argv)


def _detect(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from yolo_edge.runtime.annotation import Annotator
    from yolo_edge.runtime.read_ahead import read_ahead
    from yolo_edge.runtime.sources import Shots, find_sources

    sources = find_sources(args.sources, excluding=args.save)
    shots = Shots(sources)
    with contextlib.ExitStack() as scope:
        detector = scope.enter_context(Detector(args.model, **common.detector_options(args)))
        annotator = scope.enter_context(contextlib.closing(Annotator(sources, args.save))) if args.save else None
        inputs = [args.model, description_path(args.model), *(source.path for source in sources)]
        write_json = scope.enter_context(common.json_lines(args.json, inputs))
        prints_frames = args.json in (None, "-")
        total = None if prints_frames else shots.expected_count()
        bar = scope.enter_context(tqdm(total=total, unit=" frames", leave=False, disable=prints_frames or None))
        stream = scope.enter_context(contextlib.closing(read_ahead(shots, 2 * detector.model.batch)))
        for batch in iter(lambda: list(itertools.islice(stream, detector.model.batch)), []):
            for shot, found in zip(batch, detector([shot.picture for shot in batch])):
                path = shot.source.path
                if args.json is None:
                    common.say(f"{path}{f' frame {shot.number}' if shot.source.is_video else ''}: {_tally(found)}")
                else:
                    write_json({"source": str(path), "frame": shot.number, "detections": found.to_list()})
                if annotator is not None:
                    annotator.write(shot, found)
                bar.update()
    if shots.skipped:
        log.warning("%d of %d files could not be read", shots.skipped, len(sources))


def _tally(found: Detections) -> str:
    return ", ".join(f"{count} {name}" for name, count in collections.Counter(found.names).items()) or "nothing"
