"""yolo-detect"""

import argparse
import collections
import contextlib
import logging
import os
import sys
from pathlib import Path
from typing import Any, Dict, Optional, Sequence

from yolo_edge import Detector, Pipeline, Result, YoloEdgeError
from yolo_edge.cli import common
from yolo_edge.runtime.description import description_path
from yolo_edge.runtime.streams.addresses import CAPTURES

log = logging.getLogger(__name__)

_SOURCES = "a picture, a video file, a folder, rtsp://HOST/PATH, usb://N, csi://N or gst:PIPELINE"


def main(argv: Optional[Sequence[str]] = None) -> None:
    parser = common.make_parser("yolo-detect", "Find objects in pictures, videos and cameras.")
    add = parser.add_argument
    add("model", type=Path, help="a .trt engine or an .onnx export")
    add("sources", nargs="+", metavar="source", help=_SOURCES)
    common.add_json(parser, "frame")
    add("--save", type=Path, metavar="PATH", help="draw the boxes, into a file or a folder")
    add("--show", action="store_true", help="draw the boxes in a window; q stops")
    add("--capture", choices=CAPTURES, default="auto", help="what reads cameras and videos")
    add("--timeout", type=float, default=5, metavar="S", help="without a frame, until a camera is offline (default: 5)")
    common.add_detector_options(parser, conf=0.25)
    common.run(parser, _detect, argv)


def _detect(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from yolo_edge.runtime.annotation import Annotator, show
    from yolo_edge.runtime.sources import expected_frames
    from yolo_edge.runtime.streams.feeds import FileFeed

    if args.show and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise YoloEdgeError("--show needs a display; on a headless machine use --save")
    with contextlib.ExitStack() as scope:
        detector = scope.enter_context(Detector(args.model, **common.detector_options(args)))
        pipeline = Pipeline(detector, args.sources, timeout=args.timeout, capture=args.capture, excluding=args.save)
        sources = pipeline.sources
        annotator = Annotator(sources, args.save) if args.save else None
        inputs = [args.model, description_path(args.model), *(source.path for source in sources)]
        write_json = scope.enter_context(common.json_lines(args.json, inputs))
        silent = (
            (args.json in (None, "-") and sys.stdout.isatty()) or not os.isatty(2) or any(s.address for s in sources)
        )
        total = None if silent else expected_frames(sources)
        bar = scope.enter_context(tqdm(total=total, unit=" frames", leave=False, disable=silent))
        scope.enter_context(pipeline)
        if annotator is not None:
            scope.callback(annotator.close)  # before the pipeline closes, which can wait for a camera
        for result in pipeline:
            if args.json is None:
                common.say(_tally(result))
            else:
                write_json(_record(result))
            if annotator is not None:
                annotator.write(result)
            if args.show and not show(result):
                break
            bar.update()
    skipped = sum(feed.shots.skipped for feed in pipeline.feeds if isinstance(feed, FileFeed))
    if skipped:
        log.warning("%d of %d files could not be read", skipped, len(sources))


def _record(result: Result) -> Dict[str, Any]:
    times = {"time": round(result.captured_at, 3)} if result.shot.source.address else {}
    return {"source": result.source, "frame": result.number, **times, "detections": result.found.to_list()}


def _tally(result: Result) -> str:
    counts = ", ".join(f"{count} {name}" for name, count in collections.Counter(result.found.names).items())
    return f"{result.source}{f' frame {result.number}' if result.shot.source.is_video else ''}: {counts or 'nothing'}"
