"""Trying each native library in a process of its own, since a broken one can take a whole process down."""

import importlib
from typing import Callable, Dict, NamedTuple, Optional

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.plugins.library import load_library
from yolo_edge.runtime.builder.process import in_child_process
from yolo_edge.runtime.trt.api import load_tensorrt
from yolo_edge.runtime.trt.cuda import Gpu

_PATIENCE_SECONDS = 300  # a Nano takes about a minute to compile the library
_ELEMENTS = ("rtspsrc", "v4l2src", "jpegdec", "h264parse", "nvv4l2decoder", "nvvidconv", "nvarguscamerasrc")


class Probe(NamedTuple):
    answer: Optional[str]
    error: Optional[Exception] = None


def probe(function: Callable[..., str], *arguments: object) -> Probe:
    try:
        return Probe(in_child_process(function, *arguments, patience=_PATIENCE_SECONDS))
    except (YoloEdgeError, OSError) as error:
        return Probe(None, error)


def probe_stack() -> Dict[str, Probe]:
    modules = {"TensorRT": "tensorrt", "TensorRT-RTX": "tensorrt_rtx", "ONNX Runtime": "onnxruntime", "OpenCV": "cv2"}
    found = {"GPU": probe(_gpu), **{name: probe(_version, module) for name, module in modules.items()}}
    found["GStreamer"] = probe(_gstreamer)
    if found["GStreamer"].answer:
        found["elements"] = probe(_elements)
    if found["GPU"].answer:
        found["pycuda"] = probe(_version, "pycuda", "VERSION_TEXT")
        found["kernels"] = probe(_library, False)
        if found["kernels"].answer and found["TensorRT"].answer:
            found["plugin"] = probe(_library, True)
    return found


def _gpu() -> str:
    gpu = Gpu()
    return f"{gpu.name}, sm_{gpu.architecture}"


def _version(module: str, attribute: str = "__version__") -> str:
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:  # a library that was built for another NumPy raises all sorts
        absent = isinstance(error, ModuleNotFoundError) and error.name == module
        raise YoloEdgeError("not installed" if absent else f"it does not load: {error}") from None


def _gstreamer() -> str:
    from yolo_edge.video.captures import gstreamer

    if gstreamer.load() is None:
        raise YoloEdgeError("PyGObject or the base plugins are not installed")
    return "{}.{}.{}, PyGObject {}".format(*gstreamer.load().version()[:3], _version("gi"))


def _elements() -> str:
    from yolo_edge.video.captures import gstreamer

    return " ".join(filter(gstreamer.has_element, _ELEMENTS))


def _library(with_plugin: bool) -> str:
    load_library(Gpu().architecture, load_tensorrt("tensorrt").major if with_plugin else None)
    return "built and loaded"
