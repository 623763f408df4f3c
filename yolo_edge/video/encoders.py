"""Writing video that plays even if the writer is killed: in fragments of a second, with no frame held back."""

import abc
import contextlib
import functools
import logging
from fractions import Fraction
from pathlib import Path
from typing import Any, Iterator, Optional, Tuple

import cv2
import numpy as np

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.video.captures import ffmpeg, gstreamer
from yolo_edge.video.captures.gst_basics import shut_down

log = logging.getLogger(__name__)

CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}

_TICKS_A_SECOND = 90000
_FRAGMENTS = {"movflags": "frag_keyframe+empty_moov+default_base_moof", "frag_duration": "1000000"}
_FFMPEG_OPTIONS = {"mp4": _FRAGMENTS, "mov": _FRAGMENTS, "matroska": {"cluster_time_limit": "1000"}, "avi": {}}
_BT601 = 6  # FFmpeg's number for the matrix that OpenCV converts with

_HARDWARE_H264 = "nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! nvv4l2h264enc bitrate=8000000 ! h264parse"
_SOFTWARE_H264 = (
    "x264enc speed-preset=veryfast tune=zerolatency pass=qual quantizer=23 bitrate=50000",
    "openh264enc ! h264parse",
)
_MUXERS = {
    ".mp4": "mp4mux fragment-duration=1000",
    ".mov": "qtmux fragment-duration=1000",
    ".mkv": 'matroskamux streamable=true writing-app="{comment}"',
    ".avi": "avimux",
}
_WAIT_NANOSECONDS = 10 * 10**9


class Encoder(abc.ABC):
    @abc.abstractmethod
    def write(self, image: np.ndarray, seconds: float) -> None:
        """A BGR image of the encoder's size, later than the one before."""

    @abc.abstractmethod
    def close(self) -> None:
        """Finish the file."""


def open_encoder(path: Path, size: Tuple[int, int], rate: float, comment: str) -> Encoder:
    """H.264 wherever there is an encoder, else Motion JPEG, which is also what .avi gets. The sides must be even."""
    fraction, wants_h264 = Fraction(rate).limit_denominator(1001), path.suffix.lower() != ".avi"
    if wants_h264 and gstreamer.converts_in_hardware() and _works(_HARDWARE_H264):
        return _GstreamerEncoder(path, size, fraction, comment, _HARDWARE_H264)
    if ffmpeg.is_installed():
        return _FfmpegEncoder(path, size, fraction, comment, wants_h264)
    gstreamer.require()
    elements = next(filter(_works, _SOFTWARE_H264), None) if wants_h264 else None
    if wants_h264 and elements is None:
        log.warning("%s will be Motion JPEG; for H.264, install gstreamer1.0-plugins-ugly", path)
    return _GstreamerEncoder(path, size, fraction, comment, elements)


def _as_i420(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)


class _FfmpegEncoder(Encoder):
    def __init__(self, path: Path, size: Tuple[int, int], rate: Fraction, comment: str, h264: bool) -> None:
        import av

        self._av: Any = av
        self._path, self._h264, self._last_tick = path, h264, -1
        self._time_base = Fraction(1, _TICKS_A_SECOND) if h264 else 1 / rate
        with self._explained():
            container_format = CONTAINERS[path.suffix.lower()]
            options = dict(_FFMPEG_OPTIONS[container_format], flush_packets="1")
            self._container = self._av.open(f"file:{path}", "w", container_format, container_options=options)
            self._container.metadata["comment"] = comment
            self._stream = self._container.add_stream("libx264" if h264 else "mjpeg", rate)
            codec = self._stream.codec_context
            codec.width, codec.height = size
            codec.time_base, codec.pix_fmt = self._time_base, "yuv420p" if h264 else "yuvj420p"
            if h264:
                codec.colorspace, codec.gop_size = _BT601, max(round(2 * rate), 1)
            codec.options = {"preset": "veryfast", "tune": "zerolatency"} if h264 else {"qmin": "3", "qmax": "3"}

    def write(self, image: np.ndarray, seconds: float) -> None:
        pixels = (_as_i420(image), "yuv420p") if self._h264 else (image, "bgr24")
        frame = self._av.VideoFrame.from_ndarray(*pixels)
        self._last_tick = max(round(seconds / self._time_base), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, self._time_base
        with self._explained():
            self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._explained():
            try:
                self._container.mux(self._stream.encode(None))
            finally:
                self._container.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._av.error.FFmpegError as error:
            raise YoloEdgeError(f"cannot write {self._path}: {error.strerror}") from None


@functools.lru_cache(maxsize=None)
def _works(elements: str) -> bool:
    """Orin Nano has the hardware encoder's element, but no hardware behind it."""
    gst = gstreamer.load()
    try:
        source = "videotestsrc num-buffers=2 ! video/x-raw,format=I420,width=640,height=480"
        pipeline = gstreamer.launch(f"{source} ! {elements} ! fakesink")
    except YoloEdgeError:
        return False
    pipeline.set_state(gst.State.PLAYING)
    outcome = pipeline.get_bus().timed_pop_filtered(_WAIT_NANOSECONDS, gst.MessageType.EOS | gst.MessageType.ERROR)
    shut_down(pipeline)
    return outcome is not None and outcome.type == gst.MessageType.EOS


class _GstreamerEncoder(Encoder):
    """With no `elements`, OpenCV compresses each frame as a JPEG."""

    def __init__(
        self, path: Path, size: Tuple[int, int], rate: Fraction, comment: str, elements: Optional[str]
    ) -> None:
        self._gst, self._path, self._rate, self._is_jpeg = gstreamer.load(), path, rate, elements is None
        self._failure: Optional[str] = None
        self._seconds = 0.0
        layout = "width={},height={},framerate={}/{}".format(*size, rate.numerator, rate.denominator)
        caps = f"image/jpeg,{layout}" if elements is None else f"video/x-raw,format=BGR,{layout}"
        encode = "identity" if elements is None else f"videoconvert ! video/x-raw,format=I420 ! {elements}"
        muxer = _MUXERS[path.suffix.lower()].format(comment=comment)
        muxer = muxer.replace("mp4mux", "qtmux") if elements is None else muxer  # only the latter takes JPEG
        self._pipeline = gstreamer.launch(
            f"appsrc name=frames format=time ! {caps} ! {encode} ! {muxer} name=muxer ! fdsink name=file sync=false"
        )
        self._file = path.open("wb")  # here, since GStreamer takes only UTF-8 names
        self._pipeline.get_by_name("file").set_property("fd", self._file.fileno())
        self._frames, self._bus = self._pipeline.get_by_name("frames"), self._pipeline.get_bus()
        tags = self._gst.TagList.new_from_string(f'taglist, comment="{comment}"')
        self._gst.TagSetter.merge_tags(self._pipeline.get_by_name("muxer"), tags, self._gst.TagMergeMode.REPLACE)
        self._pipeline.set_state(self._gst.State.PLAYING)

    def write(self, image: np.ndarray, seconds: float) -> None:
        content = (cv2.imencode(".jpg", image)[1] if self._is_jpeg else _padded_rows(image)).tobytes()
        # AVI has no timestamps, so the frame also stands for those that were dropped, up to a second's.
        dropped = round((seconds - self._seconds) * self._rate) - 1 if self._path.suffix.lower() == ".avi" else 0
        for earlier in range(min(max(dropped, 0), int(self._rate)), -1, -1):
            self._push(content, seconds - earlier / self._rate)
        self._seconds = seconds

    def _push(self, content: bytes, seconds: float) -> None:
        buffer = self._gst.Buffer.new_wrapped(content)
        buffer.pts = buffer.dts = round(seconds * 1e9)
        buffer.duration = round(1e9 / self._rate)
        self._frames.emit("push-buffer", buffer)
        self._await(self._gst.MessageType.ERROR, 0)
        while self._frames.get_property("current-level-bytes") > 4 * len(content):
            self._await(self._gst.MessageType.ERROR, 10**6)

    def close(self) -> None:
        try:
            if self._failure is None:
                self._frames.emit("end-of-stream")
                if not self._await(self._gst.MessageType.ERROR | self._gst.MessageType.EOS, _WAIT_NANOSECONDS):
                    raise YoloEdgeError(f"the encoder did not finish {self._path}, whose end may be missing")
        finally:
            shut_down(self._pipeline)
            self._file.close()

    def _await(self, kinds: Any, nanoseconds: int) -> bool:
        message = self._bus.timed_pop_filtered(nanoseconds, kinds)
        if message is not None and message.type == self._gst.MessageType.ERROR:
            self._failure = message.parse_error()[0].message
            raise YoloEdgeError(f"cannot write {self._path}: {self._failure}")
        return message is not None


def _padded_rows(image: np.ndarray) -> np.ndarray:
    """GStreamer's rows start at multiples of four bytes."""
    rows = image.reshape(len(image), -1)
    return np.pad(rows, ((0, 0), (0, -rows.shape[1] % 4)), "constant") if rows.shape[1] % 4 else rows
