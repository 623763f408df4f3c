"""Proving a new machine with nothing but the wheel. Each step has its own process, so a crash is one failed step."""

import collections
import functools
import itertools
import tempfile
import time
from pathlib import Path
from typing import Callable, Iterator, NamedTuple, Optional

import numpy as np

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.jetson.doctor import Abilities
from yolo_edge.model import description
from yolo_edge.plugins.library import load_library
from yolo_edge.runtime.builder.engine import build_engine, find_stack
from yolo_edge.runtime.builder.process import in_child_process
from yolo_edge.runtime.detector import Detector
from yolo_edge.runtime.trt.cuda import Gpu
from yolo_edge.video.pipeline import Pipeline

# The sample model: yolo-export examples/shapes/shapes.weights --size 320x192 --batch 2 --onnx-only -o self_test.onnx
EXPORT = Path(__file__).with_name("self_test.onnx")
_TIMED_RUNS = 10


class Outcome(NamedTuple):
    step: str
    verdict: str  # "ok", "FAILED" or "skipped"
    detail: str
    seconds: float = 0


def self_test(can: Abilities) -> Iterator[Outcome]:
    no_gpu = None if can.use_gpu else "no GPU can be used"
    no_engines = no_gpu or (None if can.run_engines else "TensorRT is not installed")
    no_exports = None if can.run_exports else "ONNX Runtime is not installed"
    no_cameras = "GStreamer is not installed" if not can.use_gstreamer else no_engines and no_exports
    yield _attempt("CUDA library", no_gpu, functools.partial(in_child_process, _compile_library))
    yield _attempt("resize kernel", no_gpu, functools.partial(in_child_process, _check_kernel, "check_resize"))
    yield _attempt("NMS kernels", no_gpu, functools.partial(in_child_process, _check_kernel, "check_nms"))
    with tempfile.TemporaryDirectory() as scratch:
        engines = {precision: Path(scratch) / f"{precision}.trt" for precision in ("fp32", "fp16")}
        for precision, path in engines.items():
            yield _attempt(f"{precision.upper()} engine", no_engines, functools.partial(_check_engine, precision, path))
        yield _attempt("ONNX Runtime", no_exports, functools.partial(in_child_process, _find_shapes, EXPORT))
        model = next((path for path in engines.values() if path.exists()), EXPORT)
        yield _attempt("camera path", no_cameras, functools.partial(in_child_process, _check_camera, model))
        no_decoder = None if can.decode_in_hardware else "GStreamer has no hardware decoder"
        yield _attempt("H.264 decoder", no_decoder, functools.partial(in_child_process, _check_video, "check_decoder"))
        check_scaling = functools.partial(in_child_process, _check_video, "check_scaling", model)
        yield _attempt("frame scaling", no_decoder or no_cameras, check_scaling)


def _attempt(step: str, obstacle: Optional[str], work: Callable[[], str]) -> Outcome:
    if obstacle:
        return Outcome(step, "skipped", obstacle)
    started = time.monotonic()
    try:
        verdict, detail = "ok", work()
    except (YoloEdgeError, OSError) as error:
        verdict, detail = "FAILED", str(error)
    return Outcome(step, verdict, detail, time.monotonic() - started)


def _compile_library() -> str:
    architecture = Gpu().architecture
    load_library(architecture)
    return f"built for sm_{architecture}, and loaded"


def _check_kernel(check: str) -> str:
    from yolo_edge.jetson import kernel_check  # which needs OpenCV

    return getattr(kernel_check, check)(description.load(EXPORT)[1].model)


def _check_video(check: str, *arguments: Path) -> str:
    from yolo_edge.jetson import video_check  # which needs OpenCV

    return getattr(video_check, check)(*arguments)


def _check_engine(precision: str, path: Path) -> str:
    engine = description.load(build_engine(EXPORT, path, precision=precision))[1].engine
    assert engine is not None
    if not engine.plugin and find_stack(precision).takes_plugins:
        raise YoloEdgeError(f"it works only without the plugin: {engine.plugin_note}")
    return in_child_process(_find_shapes, path)


def _find_shapes(path: Path) -> str:
    from yolo_edge.jetson.benchmark.scene import drawn_frames

    frames = drawn_frames()[:3]  # a full batch and a partial one
    with Detector(path, conf=0.5, tiles="1x1") as detector:
        for found in detector(frames):
            counts = collections.Counter(name for name, box in zip(found.names, found.xyxy) if box[1] > 600)
            if counts != dict.fromkeys(detector.names, 2):
                raise YoloEdgeError(f"the test frame has two of each shape in its lower row, but it finds {counts}")
        if detector.engine is not None and not detector.uses_cuda_graphs:
            raise YoloEdgeError("it cannot be captured in a CUDA graph")
        marks = [time.perf_counter()]
        for _ in range(_TIMED_RUNS):
            detector(frames[0])
            marks.append(time.perf_counter())
    return f"finds the right objects in {1e3 * np.median(np.diff(marks)):.1f} ms a 1080p frame"


def _check_camera(model: Path) -> str:
    """BGR and NV12 are copied, YUY2 is converted in software, and frames in a Jetson's own memory in hardware."""
    from yolo_edge.video.captures import gstreamer

    endings = {"BGR": "BGR", "NV12": "NV12", "YUY2": "YUY2"}
    if gstreamer.converts_in_hardware():
        endings["NVMM"] = "NV12 ! nvvidconv ! video/x-raw(memory:NVMM),format=NV12"
    for pixel_format, ending in endings.items():
        source = f"gst:videotestsrc pattern=red ! video/x-raw,width=640,height=480,format={ending}"
        with Detector(model, tiles="1x1") as detector, Pipeline(detector, [source]) as pipeline:
            _await_first_frame(pipeline)
            for result in itertools.islice(pipeline, 3):
                if np.abs(result.image.mean(axis=(0, 1)) - (0, 0, 255)).max() > 30:
                    raise YoloEdgeError(f"a red {pixel_format} frame arrives as BGR {result.image[0, 0].tolist()}")
    return "GStreamer's test frames arrive with the right colours"


def _await_first_frame(pipeline: Pipeline) -> None:
    while pipeline.status()[0].state == "connecting":
        time.sleep(0.05)
    if pipeline.status()[0].state != "online":
        raise YoloEdgeError(pipeline.status()[0].reason)
