"""The self-test of a Jetson's video hardware: its decoder, and scaling in its converter."""

import time
from pathlib import Path
from typing import List, Tuple

import numpy as np

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.jetson.benchmark.scene import drawn_frames
from yolo_edge.runtime.detections import Detections
from yolo_edge.runtime.detector import Detector
from yolo_edge.runtime.views.framing import Scaled
from yolo_edge.video.captures import gstreamer
from yolo_edge.video.captures.gst_decoders import HARDWARE_DECODER
from yolo_edge.video.pipeline import Pipeline, Result
from yolo_edge.video.pixels import as_bgr, image_of, loaded, planes_of

# The first of `drawn_frames`, saved as scene.png and then encoded:
# ffmpeg -loop 1 -framerate 30 -i scene.png -frames:v 30 -pix_fmt yuv420p -colorspace smpte170m -qp 45 self_test.mp4
CLIP = Path(__file__).with_name("self_test.mp4")
CLIP_FRAMES = 30
_PATIENCE_SECONDS = 20
_MOST_LEVELS_OFF = 10  # on average; the clip's compression accounts for 3
_MOST_PIXELS_OFF = 12  # of the 1080p frame, or 2 of the network's
_LOWER_ROW = 600  # The sample model's shapes lie below this.


def check_decoder() -> str:
    """The decoder is named, since GStreamer's own choice would fall back on software without a word."""
    count = 0
    for count, frame in enumerate(gstreamer.h264_frames_in_hardware(CLIP, _PATIENCE_SECONDS), 1):
        if count == 1:
            _require_drawn_scene(as_bgr(frame.pixels))
    if count != CLIP_FRAMES:
        raise YoloEdgeError(f"{HARDWARE_DECODER} gave {count} of the clip's {CLIP_FRAMES} frames")
    return f"{HARDWARE_DECODER} decodes 1080p H.264 to the right image"


def _require_drawn_scene(image: np.ndarray) -> None:
    drawn = drawn_frames()[0]
    if image.shape != drawn.shape or np.abs(image.astype(np.int16) - drawn).mean() > _MOST_LEVELS_OFF:
        raise YoloEdgeError(f"{HARDWARE_DECODER} gives another image than the clip holds")


def check_scaling(model: Path) -> str:
    with Detector(model, conf=0.5, tiles="1x1") as detector:
        whole, whole_ms = _run_clip(detector, images=True)
        scaled, scaled_ms = _run_clip(detector, images=False)
    if not isinstance(scaled.shot.pixels, Scaled):
        raise YoloEdgeError("the clip was decoded in software, so the converter did not scale it")
    (names, boxes), (scaled_names, scaled_boxes) = _shapes(whole.found), _shapes(scaled.found)
    if not names or names != scaled_names:
        raise YoloEdgeError(f"it finds {names} in a whole frame, and {scaled_names} in a scaled one")
    distance = np.abs(boxes - scaled_boxes).max()
    if distance > _MOST_PIXELS_OFF:
        raise YoloEdgeError(f"a box in a scaled frame is {distance:.0f} pixels from that in the whole frame")
    return f"the same objects; a 1080p frame takes {_cost(scaled, scaled_ms)} scaled, {_cost(whole, whole_ms)} whole"


def _run_clip(detector: Detector, images: bool) -> Tuple[Result, float]:
    """Return the last result, and the milliseconds a frame once the decoder has started."""
    with Pipeline(detector, [CLIP], capture="gstreamer", timeout=_PATIENCE_SECONDS, images=images) as pipeline:
        last = next(pipeline)
        started = time.perf_counter()
        for result in pipeline:
            last, ended = result, time.perf_counter()
    if not last.number:
        raise YoloEdgeError(f"only one of the clip's {CLIP_FRAMES} frames was decoded")
    return last, 1e3 * (ended - started) / last.number


def _shapes(found: Detections) -> Tuple[List[str], np.ndarray]:
    """Return the names and boxes of the lower row, from left to right."""
    row = found[found.xyxy[:, 1] > _LOWER_ROW]
    row = row[np.argsort(row.xyxy[:, 0])]
    return row.names, row.xyxy


def _cost(result: Result, milliseconds: float) -> str:
    megabytes = sum(plane.nbytes for plane in planes_of(image_of(loaded(result.shot.pixels)))) / 1e6
    return f"{milliseconds:.1f} ms and {megabytes:.2f} MB"
