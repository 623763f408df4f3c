"""yolo-detect"""

import argparse
import collections
import contextlib
import functools
import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Dict, Iterator, List, Optional, Sequence

from yolo_edge.base import console
from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.outputs import Inputs
from yolo_edge.base.signals import uninterrupted
from yolo_edge.cli import arguments, json_lines
from yolo_edge.model.description import description_path
from yolo_edge.runtime.detector import Detector
from yolo_edge.runtime.views.region import Region
from yolo_edge.video.addresses import CAPTURES
from yolo_edge.video.pipeline import Pipeline, Result
from yolo_edge.video.source_list import read_sources

if TYPE_CHECKING:
    from yolo_edge.video.sources import Source

log = logging.getLogger(__name__)

_SOURCES = "an image, a video file, a folder, rtsp://HOST/PATH, usb://N, csi://N or gst:PIPELINE"


def main(argv: Optional[Sequence[str]] = None) -> None:
    parser = console.make_parser("yolo-detect", "Find objects in images, videos and cameras.")
    add = parser.add_argument
    add("model", type=Path, help="a .trt engine or an .onnx export")
    add("sources", nargs="*", metavar="source", help=_SOURCES)
    add("--sources-from", type=Path, metavar="FILE", help="one source a line; keeps passwords out of the process list")
    arguments.add_json(parser, "frame")
    add("--save", type=Path, metavar="PATH", help="draw the boxes, into a file or a folder")
    add("--show", action="store_true", help="draw the boxes in a window; q stops")
    add("--capture", choices=CAPTURES, default="auto", help="what reads cameras and videos")
    add("--timeout", type=float, default=5, metavar="S", help="without a frame, until a camera is offline (default: 5)")
    add("--track", action="store_true", help="give each object an id that it keeps from frame to frame")
    add("--skip-still", action="store_true", help="run the network only when the image changed, or two seconds passed")
    arguments.add_detector_options(parser, conf=0.25)
    arguments.add_scene_options(parser, region_action="append")
    console.run(parser, _detect, argv)


def _detect(args: argparse.Namespace) -> None:
    from yolo_edge.base.progress import Bar
    from yolo_edge.video.annotation import show
    from yolo_edge.video.feeds import FileFeed
    from yolo_edge.video.saving import is_earlier_result
    from yolo_edge.video.sources import expected_frames

    names = [*args.sources, *(read_sources(args.sources_from) if args.sources_from else [])]
    if not names:
        raise YoloEdgeError(f"give a source after the model: {_SOURCES}")
    if args.show and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise YoloEdgeError("--show needs a display; on a headless machine use --save")
    if args.save and args.json and os.path.realpath(str(args.save)) == os.path.realpath(args.json):
        raise YoloEdgeError("--save and --json name the same file; give each its own")
    options = {
        "track": args.track,
        "skip_still": args.skip_still,
        "regions": _regions(args.regions, len(names)),
        "images": bool(args.save or args.show),
    }
    with contextlib.ExitStack() as scope:
        detector = scope.enter_context(Detector(args.model, **arguments.detector_options(args)))
        excluding = functools.partial(is_earlier_result, out=args.save) if args.save else None
        pipeline = Pipeline(detector, names, timeout=args.timeout, capture=args.capture, excluding=excluding, **options)
        scope.callback(pipeline.close)  # after the files are finished, since it can wait for a camera
        sources, live = pipeline.sources, any(source.address for source in pipeline.sources)
        others = filter(None, [args.model, description_path(args.model), args.sources_from])
        inputs = Inputs([*others, *(source.path for source in sources)])
        save = scope.enter_context(_saving(sources, args.save, inputs))
        write_json = scope.enter_context(
            json_lines.appending(args.json, json_lines.DETECTIONS, inputs)
            if live
            else json_lines.replacing(args.json, inputs)
        )
        silent = (args.json in (None, "-") and sys.stdout.isatty()) or not os.isatty(2) or live
        total = None if silent else expected_frames(sources)
        bar = scope.enter_context(Bar(total=total, unit=" frames", leave=False, disable=silent))
        for result in pipeline:
            if args.json is None:
                console.say(_tally(result))
            write_json(_record(result))
            save(result)
            if args.show and not show(result):
                sys.exit(0)  # as a stopped run, which replaces no earlier file
            bar.update()
    skipped = sum(feed.shots.skipped for feed in pipeline.feeds if isinstance(feed, FileFeed))
    if skipped:
        log.warning("%d of %d files could not be read", skipped, len(sources))


def _regions(given: Optional[List[Region]], count: int) -> Optional[List[Region]]:
    if given is not None and len(given) not in (1, count):
        raise YoloEdgeError(f"give --region once for all sources, or once for each: {count} times, not {len(given)}")
    return given * count if given is not None and len(given) == 1 else given


@contextlib.contextmanager
def _saving(sources: Sequence["Source"], out: Optional[Path], inputs: Inputs) -> Iterator[Callable[[Result], None]]:
    from yolo_edge.video.saving import Saver

    if out is None:
        yield lambda _: None
        return
    saver, complete = Saver(sources, out, inputs), False

    def save(result: Result) -> None:
        with uninterrupted():
            saver.write(result)

    try:
        yield save
        complete = True
    finally:
        with uninterrupted():
            saver.close(complete)


def _record(result: Result) -> Dict[str, Any]:
    record: Dict[str, Any] = {"source": result.source, "frame": result.number}
    if result.shot.source.address:
        record["time"] = round(result.captured_at, 3)
    elif result.seconds is not None:
        record["seconds"] = round(result.seconds, 3)
    if result.reused:
        record["reused"] = True
    return dict(record, detections=result.found.to_list())


def _tally(result: Result) -> str:
    ids: Dict[str, List[Optional[int]]] = collections.OrderedDict()
    for detection in result.found:
        ids.setdefault(detection.name, []).append(detection.track_id)
    counts = ", ".join(f"{len(own)} {name}{_listed(own)}" for name, own in ids.items())
    frame = f" frame {result.number}" if result.shot.source.is_video else ""
    return f"{result.source}{frame}{' (reused)' if result.reused else ''}: {counts or 'nothing'}"


def _listed(track_ids: List[Optional[int]]) -> str:
    return "".join(f" #{track_id}" for track_id in sorted(filter(None, track_ids)))
