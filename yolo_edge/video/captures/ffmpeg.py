"""Frames from FFmpeg, through PyAV, decoded in software."""

import contextlib
import importlib.util
import struct
import threading
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Optional

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.video.addresses import CAMERA_MODE, KEY_FRAME_WAIT, Address
from yolo_edge.video.captures.decoded import Connection, Decoded, report_losses, usable_rate
from yolo_edge.video.pixels import Image, Orientation, Pending

# FFmpeg would otherwise hold back the first frames to estimate a rate. Lost UDP packets smear the image.
_NETWORK_OPTIONS = {"rtsp_transport": "tcp", "fpsprobesize": "0", "analyzeduration": "500000"}
_USB_OPTIONS = {"video_size": "{}x{}".format(*CAMERA_MODE), "framerate": str(CAMERA_MODE[2])}
_BT709, _UNTAGGED, _BT2020 = 1, 2, 9  # FFmpeg's numbers for a colour matrix
_FULL_RANGE = 2
_TALLEST_SD = 576


def is_installed() -> bool:
    return importlib.util.find_spec("av") is not None


def frames(address: Address, timeout: float, stop: threading.Event) -> Connection:
    """Of a camera, until it ends or `stop` is set. Raises if it fails or stalls."""
    import av

    try:
        with _open_camera(address, timeout) as container:
            stream, patience = _video_stream(container), KEY_FRAME_WAIT
            for frame in _decode(container, stream, on_damage=lambda: None):
                if stop.is_set():
                    return
                # Joined between key frames, an H.265 decoder would make up grey images.
                patience = patience - 1 if patience and not frame.key_frame else 0
                if not patience:
                    yield _as_decoded(frame, stream)
    except av.error.ExitError:
        raise YoloEdgeError(f"no frame for {timeout:g} s") from None
    except av.error.FFmpegError as error:
        raise YoloEdgeError(error.strerror) from None  # its whole text has the address


def file_frames(path: Path, wanted: Callable[[int], bool] = lambda _: True) -> Iterator[Optional[Decoded]]:
    """Every frame that can be decoded, past any damage. None stands for one that is not wanted."""
    import av

    count, declared, damage = 0, 0.0, []
    try:
        with _open_file(path) as container:
            stream = _video_stream(container)
            stream.codec_context.thread_type, declared = "AUTO", _declared_frames(container, stream)
            for count, frame in enumerate(_decode(container, stream, lambda: damage.append(True)), 1):
                if frame.is_corrupt:
                    damage.append(True)
                yield _as_decoded(frame, stream).loaded() if wanted(count - 1) else None
    except (av.error.FFmpegError, YoloEdgeError):
        damage.append(True)
    if not count:
        raise YoloEdgeError(f"{path} is not an image or a video that FFmpeg can read; it may be damaged")
    report_losses(path, count, declared, bool(damage))


def declared_frames(path: Path) -> int:
    """An estimate, or 0."""
    import av

    with contextlib.suppress(av.error.FFmpegError, YoloEdgeError), _open_file(path) as container:
        return round(_declared_frames(container, _video_stream(container)))
    return 0


def _leniency() -> Dict[str, Any]:
    """Until version 19, PyAV refuses a file whose title is not UTF-8."""
    import av

    return {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}


def _open_file(path: Path) -> Any:
    """So that no name is taken for a protocol, and no playlist reaches the network."""
    import av

    return av.open(f"file:{path}", container_options={"protocol_whitelist": "file"}, **_leniency())


def _open_camera(address: Address, timeout: float) -> Any:
    import av

    if address.kind == "network":
        return av.open(address.location, options=_NETWORK_OPTIONS, timeout=timeout, **_leniency())
    with contextlib.suppress(av.error.FFmpegError):  # USB 2 carries no raw 720p at the full rate
        compressed = dict(_USB_OPTIONS, input_format="mjpeg")
        return av.open(address.location, format="v4l2", options=compressed, timeout=timeout)
    return av.open(address.location, format="v4l2", options=_USB_OPTIONS, timeout=timeout)


def _video_stream(container: Any) -> Any:
    if not container.streams.video or container.streams.video[0].codec_context is None:
        raise YoloEdgeError("it has no video")
    return container.streams.video[0]


def _declared_frames(container: Any, stream: Any) -> float:
    """By time, since an edit list leaves out frames that the header counts."""
    seconds = stream.duration * stream.time_base if stream.duration else (container.duration or 0) / 1e6
    return float(seconds * (stream.average_rate or 0))


def _decode(container: Any, stream: Any, on_damage: Callable[[], None]) -> Iterator[Any]:
    import av

    for packet in container.demux(stream):
        try:
            yield from packet.decode()
        except av.error.FFmpegError:
            on_damage()


def _as_decoded(frame: Any, stream: Any) -> Decoded:
    """The frame outlives its stream, so all that the conversion needs of the stream is read now."""
    # Players, GStreamer among them, take untagged HD video for BT.709.
    is_709 = frame.colorspace in (_BT709, _BT2020) or (frame.colorspace == _UNTAGGED and frame.height > _TALLEST_SD)
    matrix = "ITU709" if is_709 and stream.codec_context.name != "mjpeg" else "ITU601"
    orientation = _orientation(frame, stream)
    pixels = Pending(lambda: orientation.upright(_as_bgr(frame, matrix)))
    return Decoded(pixels, usable_rate(stream.average_rate or stream.guessed_rate), frame.time)


def _orientation(frame: Any, stream: Any) -> Orientation:
    if not hasattr(frame, "rotation"):  # PyAV 12, the last for Python 3.8, gives only the stream's angle.
        return Orientation(stream.side_data.get("DISPLAYMATRIX", 0))
    display_matrix = frame.side_data.get("DISPLAYMATRIX")
    if display_matrix is None:
        return Orientation()
    a, b, _, c, d = struct.unpack_from("5i", bytes(display_matrix))
    return Orientation(frame.rotation, is_flipped=a * d < b * c)


def _as_bgr(frame: Any, matrix: str) -> Image:
    return frame.to_ndarray(
        format="bgr24",
        src_colorspace=matrix,
        # PyAV 12 heeds the source's matrix only if this differs, and takes any range but 0 for the full one.
        dst_colorspace="ITU601",
        src_color_range=_FULL_RANGE if frame.color_range == _FULL_RANGE else 0,
    )
