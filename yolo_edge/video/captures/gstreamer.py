"""Frames from GStreamer's appsink, with a Jetson's hardware decoder and converter where they exist."""

import itertools
import logging
import math
import os
import re
import threading
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Optional, Tuple

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.video.addresses import CAMERA_MODE, KEY_FRAME_WAIT, Address
from yolo_edge.video.captures.decoded import Connection, Decoded, report_losses, usable_rate
from yolo_edge.video.captures.gst_basics import SINK, launch, load, puller, raise_any_error, shut_down
from yolo_edge.video.captures.gst_decoders import HARDWARE_DECODER, decoder_in, lower_latency
from yolo_edge.video.captures.gst_memory import HARDWARE_MEMORY, PLANES, accept_padding
from yolo_edge.video.captures.gst_samples import HARDWARE_CONVERTER, Samples
from yolo_edge.video.pixels import Orientation
from yolo_edge.video.scaling import Framer

log = logging.getLogger(__name__)

_JITTER_BUFFER_MS, _RTSP_OVER_TCP = 100, 4
_TRY_DECODER, _SKIP_DECODER = 0, 2
_USB_ENCODINGS = ("video/x-raw", "image/jpeg", "video/x-h264")  # from the cheapest to decode
_WIDTH, _HEIGHT, _RATE = CAMERA_MODE
# Only constants go into a description. What users give is set as a property, so it cannot add elements.
_DECODED = 'uridecodebin name=source caps="video/x-raw(ANY)" expose-all-streams=false'
_SOURCES = {
    "network": (_DECODED, "uri"),
    "file": (_DECODED, "uri"),
    "mjpeg": ("fdsrc name=source ! jpegparse ! jpegdec", "fd"),  # a decodebin would stop after one image
    "h264": (f"filesrc name=source ! qtdemux ! h264parse ! {HARDWARE_DECODER}", "location"),
    "usb": ("v4l2src name=source ! capsfilter name=mode ! decodebin name=decoder", "device"),
    "csi": (f"nvarguscamerasrc name=source ! video/x-raw(memory:NVMM),width={_WIDTH},height={_HEIGHT}", "sensor-id"),
}
_JPEG_START = b"\xff\xd8\xff"
# A source that has the choice takes the first, which needs no converter.
_READABLE = f"video/x-raw,format={{{','.join(PLANES)}}};video/x-raw;video/x-raw({HARDWARE_MEMORY})"


def has_element(name: str) -> bool:
    return load() is not None and load().ElementFactory.find(name) is not None


def converts_in_hardware() -> bool:
    return has_element(HARDWARE_CONVERTER)


def decodes_in_hardware() -> bool:
    """Whether the elements are installed. Only a decoded frame shows that they work."""
    return has_element(HARDWARE_DECODER) and converts_in_hardware()


def require() -> None:
    if load() is None:
        raise YoloEdgeError("GStreamer is missing; install python3-gi, gir1.2-gstreamer-1.0 and its base plugins")


def build(address: Address) -> Any:
    """It ends with the decoder's own frames, which `Samples` converts if they are needed."""
    start, key = (address.location, None) if address.kind == "gstreamer" else _SOURCES[address.kind]
    paced = "true" if address.kind == "gstreamer" else "false"  # as gst-launch would play it
    pipeline = launch(f'{start} ! capsfilter caps="{_READABLE}" ! {SINK} sync={paced}')
    accept_padding(pipeline.get_by_name("frames"))
    if key is not None:
        source = pipeline.get_by_name("source")
        source.set_property(key, int(address.location) if address.kind in ("csi", "mjpeg") else address.location)
        if address.kind in ("network", "file", "usb"):
            (pipeline.get_by_name("decoder") or source).connect("autoplug-select", _choose_decoder)
        if address.kind in ("network", "usb"):
            pipeline.connect("deep-element-added", lower_latency, address.shown)
        if address.kind == "network":
            source.connect("source-setup", _set_up_rtsp)
            pipeline.connect("deep-element-added", _start_at_key_frame)
            pipeline.connect("deep-element-added", _expect_one_stream)
    return pipeline


def _choose_decoder(_: Any, __: Any, caps: Any, factory: Any) -> int:
    """A Jetson's hardware JPEG decoders rank first, but fail on many cameras' MJPEG."""
    is_jpeg_decoder = caps.to_string().startswith("image/jpeg") and "Decoder" in factory.get_metadata("klass")
    return _SKIP_DECODER if is_jpeg_decoder and factory.get_name() != "jpegdec" else _TRY_DECODER


def best_mode(offered: Any) -> Any:
    """Of a USB camera's caps, those nearest CAMERA_MODE. Unasked, v4l2src takes the largest, however slow."""

    def nearest(index: int) -> Tuple[Tuple[bool, float, float, int], str]:
        mode = offered.get_structure(index).copy()
        mode.fixate_field_nearest_int("width", _WIDTH)
        mode.fixate_field_nearest_int("height", _HEIGHT)
        mode.fixate_field_nearest_fraction("framerate", _RATE, 1)
        shortfall = max(1 - (_frame_rate(mode) or _RATE) / _RATE, 0)
        pixels = mode.get_int("width")[1] * mode.get_int("height")[1]
        distance = abs(math.log(max(pixels, 1) / (_WIDTH * _HEIGHT)))
        is_slow = shortfall > 0.2
        return (is_slow, distance, shortfall, _USB_ENCODINGS.index(mode.get_name())), mode.to_string()

    usable = [index for index in range(offered.get_size()) if offered.get_structure(index).get_name() in _USB_ENCODINGS]
    return load().Caps.from_string(min(map(nearest, usable))[1]) if usable else offered


def _ask_for_mode(pipeline: Any) -> None:
    if pipeline.set_state(load().State.READY) != load().StateChangeReturn.FAILURE:  # which opens the device
        offered = pipeline.get_by_name("source").get_static_pad("src").query_caps(None)
        pipeline.get_by_name("mode").set_property("caps", best_mode(offered))


def _set_up_rtsp(_: Any, source: Any) -> None:
    if source.find_property("latency"):
        source.set_property("latency", _JITTER_BUFFER_MS)
        source.set_property("protocols", _RTSP_OVER_TCP)  # lost UDP packets smear the image


def _expect_one_stream(_: Any, __: Any, element: Any) -> None:
    """An MJPEG camera's demuxer would wait for ever for further streams."""
    if element.find_property("single-stream"):
        element.set_property("single-stream", True)


def _start_at_key_frame(_: Any, __: Any, element: Any) -> None:
    """Joined between key frames, an H.265 decoder would make up grey images.

    The hardware decoder takes a byte stream, whose first frame the parser always marks as a key frame. So on a Jetson
    the frames are screened before the parser too.
    """
    gst, factory, seen = load(), element.get_factory(), itertools.count()

    def screen(_: Any, probe: Any) -> Any:
        dependent = probe.get_buffer().has_flags(gst.BufferFlags.DELTA_UNIT)
        return gst.PadProbeReturn.DROP if dependent and next(seen) < KEY_FRAME_WAIT else gst.PadProbeReturn.REMOVE

    if factory is None:
        return
    feeds_hardware = factory.get_name() in ("h264parse", "h265parse") and decodes_in_hardware()
    if feeds_hardware or "Decoder/Video" in factory.get_metadata("klass"):
        element.get_static_pad("sink").add_probe(gst.PadProbeType.BUFFER, screen)


def frames(address: Address, timeout: float, stop: threading.Event, framer: Optional[Framer] = None) -> Connection:
    """Until the stream ends or `stop` is set. Raises if it fails or stalls."""
    return _play(address, timeout, stop, framer, at_end=lambda *_: None)


def file_frames(path: Path, timeout: float, framer: Optional[Framer] = None) -> Iterator[Decoded]:
    require()
    count, rate = 0, 0.0

    def at_end(seconds: float, damaged: bool) -> None:
        if not count:
            raise YoloEdgeError("it has no frame")
        report_losses(path, count, seconds * rate, damaged)

    try:
        with path.open("rb", buffering=0) as file:
            is_mjpeg = os.pread(file.fileno(), len(_JPEG_START), 0) == _JPEG_START
            kind, location = ("mjpeg", str(file.fileno())) if is_mjpeg else ("file", path.resolve().as_uri())
            for frame in _play(Address(kind, location, str(path)), timeout, threading.Event(), framer, at_end):
                count, rate = count + 1, frame.rate
                yield frame.loaded()  # a file loses no frame, so there is nothing to gain by waiting
    except (YoloEdgeError, OSError) as error:
        problem = f"{path} is not an image or a video that GStreamer can read, or is damaged"
        raise YoloEdgeError(f"{problem}: {error}") from None


def h264_frames_in_hardware(path: Path, timeout: float) -> Connection:
    """Decode an MP4 file with a Jetson's decoder, and with no other if that fails."""
    return frames(Address("h264", str(path), path.name), timeout, threading.Event())


def _play(
    address: Address,
    timeout: float,
    stop: threading.Event,
    framer: Optional[Framer],
    at_end: Callable[[float, bool], None],
) -> Connection:
    """`at_end` gets the stream's declared seconds, and whether frames were lost."""
    gst, pipeline = load(), build(address)
    sink, bus = pipeline.get_by_name("frames"), pipeline.get_bus()
    reader = _SinkReader(sink, Samples(timeout, framer))
    try:
        if address.kind == "usb":
            _ask_for_mode(pipeline)
        pipeline.set_state(gst.State.PLAYING)
        deadline = time.monotonic() + timeout
        is_first_of_camera = address.kind in ("network", "usb", "gstreamer")
        while not stop.is_set():
            frame = reader.next_frame()
            if frame is not None:
                if is_first_of_camera:
                    _log_decoder(address, pipeline)
                    is_first_of_camera = False
                yield frame
                deadline = time.monotonic() + timeout
            raise_any_error(bus)
            if frame is None and sink.get_property("eos"):
                at_end(max(pipeline.query_duration(gst.Format.TIME)[1], 0) / 1e9, reader.damaged)
                return
            if time.monotonic() > deadline:
                raise YoloEdgeError(f"no frame for {timeout:g} s")
    finally:
        reader.samples.close()
        shut_down(pipeline)


def _log_decoder(address: Address, pipeline: Any) -> None:
    """Only a frame settles which decoder is used, since GStreamer tries the next one if the hardware's fails."""
    decoder = decoder_in(pipeline)
    if decoder is not None:
        where = "in hardware, " if decoder == HARDWARE_DECODER else ""
        log.info("%s is decoded %sby %s", address.shown, where, decoder)


class _SinkReader:
    def __init__(self, sink: Any, samples: Samples) -> None:
        self._sink, self._pull, self.samples = sink, puller(sink), samples
        self._orientation: Optional[Orientation] = None
        self.damaged = False

    def next_frame(self) -> Optional[Decoded]:
        """None after a short wait."""
        sample = self._pull()
        if sample is None:
            return None
        gst, buffer = load(), sample.get_buffer()
        if self._orientation is None:
            self._orientation = _orientation(self._sink)
        elif buffer.has_flags(gst.BufferFlags.DISCONT):  # as a decoder marks the frame after one that it lost
            self.damaged = True
        rate = usable_rate(_frame_rate(sample.get_caps().get_structure(0)))
        seconds = None if buffer.pts == gst.CLOCK_TIME_NONE else buffer.pts / 1e9
        return Decoded(self.samples.lend(sample, self._orientation), rate, seconds)


def _orientation(sink: Any) -> Orientation:
    """From the tag with which a phone marks its video."""
    pad = sink.get_static_pad("sink")
    for index in itertools.count():
        event = pad.get_sticky_event(load().EventType.TAG, index)
        if event is None:
            break
        tag = re.fullmatch(r"(flip-)?rotate-(\d+)", event.parse_tag().get_string("image-orientation")[1] or "")
        if tag is not None:
            is_flipped, clockwise = bool(tag.group(1)), int(tag.group(2))
            # The tag's flip is from left to right, which is half a turn away from ours.
            return Orientation(180 - clockwise if is_flipped else -clockwise, is_flipped)
    return Orientation()


def _frame_rate(layout: Any) -> Optional[float]:
    known, frame_count, seconds = layout.get_fraction("framerate")
    return frame_count / seconds if known and frame_count else None
