"""Frames from GStreamer's appsink, with a Jetson's hardware decoder and converter where they exist."""

import functools
import itertools
import threading
import time
from typing import Any, Iterator, Optional, Tuple

import numpy as np

from yolo_edge.errors import YoloEdgeError
from yolo_edge.runtime.streams.addresses import KEY_FRAME_WAIT, Address

_POLL_NANOSECONDS = 100 * 1000 * 1000
_JITTER_BUFFER_MS, _RTSP_OVER_TCP = 100, 4
# Only constants go into a description. What users give is set as a property, so it cannot add elements.
_DECODED = 'uridecodebin name=source caps="video/x-raw(ANY)" expose-all-streams=false'
_SOURCES = {
    "network": (_DECODED, "uri"),
    "file": (_DECODED, "uri"),
    "usb": ("v4l2src name=source ! decodebin", "device"),
    "csi": ("nvarguscamerasrc name=source ! video/x-raw(memory:NVMM),width=1280,height=720", "sensor-id"),
}


@functools.lru_cache(maxsize=None)
def load() -> Any:
    """The Gst module, or None without PyGObject or GStreamer's base plugins."""
    try:
        import gi

        gi.require_version("Gst", "1.0")
        from gi.repository import Gst
    except (ImportError, ValueError):
        return None
    Gst.init([])
    return Gst if Gst.ElementFactory.find("appsink") else None


def has_element(name: str) -> bool:
    return load() is not None and load().ElementFactory.find(name) is not None


def build(address: Address) -> Any:
    # BGRx, because the hardware converter has no three-byte format. A raw pipeline may still be in its memory.
    converter = "nvvidconv" if has_element("nvvidconv") else "videoconvert"
    start, key = (address.location, None) if address.kind == "gstreamer" else _SOURCES[address.kind]
    paced = "true" if address.kind == "gstreamer" else "false"  # as gst-launch would play it
    sink = f"appsink name=frames max-buffers=1 sync={paced}"
    try:
        pipeline = load().parse_launch(f"{start} ! {converter} ! video/x-raw,format=BGRx ! {sink}")
    except Exception as error:  # GLib.Error
        raise YoloEdgeError(f"GStreamer cannot build the pipeline: {getattr(error, 'message', error)}") from None
    if key is not None:
        source = pipeline.get_by_name("source")
        source.set_property(key, int(address.location) if address.kind == "csi" else address.location)
        if address.kind == "network":
            source.connect("source-setup", _set_up_rtsp)
            pipeline.connect("deep-element-added", _start_at_key_frame)
    return pipeline


def _set_up_rtsp(_: Any, source: Any) -> None:
    if source.find_property("latency"):
        source.set_property("latency", _JITTER_BUFFER_MS)
        source.set_property("protocols", _RTSP_OVER_TCP)  # lost UDP packets smear the picture


def _start_at_key_frame(_: Any, __: Any, element: Any) -> None:
    """Joined between key frames, an H.265 decoder would make up grey pictures."""
    gst, factory, seen = load(), element.get_factory(), itertools.count()

    def screen(_: Any, probe: Any) -> Any:
        dependent = probe.get_buffer().has_flags(gst.BufferFlags.DELTA_UNIT)
        return gst.PadProbeReturn.DROP if dependent and next(seen) < KEY_FRAME_WAIT else gst.PadProbeReturn.REMOVE

    if factory is not None and "Decoder/Video" in factory.get_metadata("klass"):
        element.get_static_pad("sink").add_probe(gst.PadProbeType.BUFFER, screen)


def frames(address: Address, timeout: float, stop: threading.Event) -> Iterator[Tuple[np.ndarray, Optional[float]]]:
    """Each frame and the stream's rate, until it ends or `stop` is set. Raises if it fails or stalls."""
    gst, pipeline = load(), build(address)
    sink, bus = pipeline.get_by_name("frames"), pipeline.get_bus()
    try:
        pipeline.set_state(gst.State.PLAYING)
        deadline = time.monotonic() + timeout
        while not stop.is_set():
            sample = sink.emit("try-pull-sample", _POLL_NANOSECONDS)
            if sample is not None:
                yield _picture(sample)
                deadline = time.monotonic() + timeout
            failure = bus.pop_filtered(gst.MessageType.ERROR)  # which also drops the other messages
            if failure is not None:
                raise YoloEdgeError(failure.parse_error()[0].message)
            if sample is None and sink.get_property("eos"):
                return
            if time.monotonic() > deadline:
                raise YoloEdgeError(f"no frame for {timeout:g} s")
    finally:
        pipeline.set_state(gst.State.NULL)


def _picture(sample: Any) -> Tuple[np.ndarray, Optional[float]]:
    caps, buffer = sample.get_caps(), sample.get_buffer()
    layout = caps.get_structure(0)
    width, height = layout.get_int("width")[1], layout.get_int("height")[1]
    known, frame_count, seconds = layout.get_fraction("framerate")
    pixels = np.frombuffer(buffer.extract_dup(0, 4 * width * height), np.uint8).reshape(height, width, 4)
    return pixels, frame_count / seconds if known and frame_count else None
