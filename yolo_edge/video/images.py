"""Reading image files. OpenCV decodes them, as in training; Pillow reads their headers and animations."""

import contextlib
import io
import struct
from pathlib import Path
from typing import IO, Any, Iterator

import cv2
import numpy as np
from PIL import Image, ImageSequence

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.video.captures.decoded import Decoded, usable_rate

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".jp2", ".jfif"}
MAX_PIXELS = 1 << 28
_MAX_FILE_BYTES = 1 << 31
_MAY_BE_ANIMATED = ("GIF", "PNG", "TIFF", "WEBP")
_FORMATS = ("JPEG", *_MAY_BE_ANIMATED, "BMP", "PPM", "JPEG2000")
_UNREADABLE = (SyntaxError, IndexError, TypeError, ValueError, OSError, EOFError, struct.error)
_UNTIMED_FRAME_MS = 100


def _header(file: IO[bytes]) -> Any:
    """None for other formats. Image.open would apply Pillow's own limit, which a phone's photograph can pass."""
    Image.init()
    start = file.read(16)
    for factory, accepts in (Image.OPEN[name] for name in _FORMATS if name in Image.OPEN):
        if accepts is not None and accepts(start) is True:
            file.seek(0)
            with contextlib.suppress(*_UNREADABLE):
                return factory(file, "")
    return None


def _require_within_limit(path: Path, header: Any) -> None:
    if header is not None and header.width * header.height > MAX_PIXELS:
        raise YoloEdgeError(f"{path} is {header.width}x{header.height}; the limit is {MAX_PIXELS // 10**6} megapixels")


def image_kind(path: Path) -> str:
    """By content: "still", "animation" (which a GIF and a TIFF of several pages count as) or "other"."""
    with contextlib.suppress(*_UNREADABLE, Image.DecompressionBombError), path.open("rb") as file:
        header = _header(file)
        if header is not None:
            several = header.format == "GIF" or (header.format in _MAY_BE_ANIMATED and header.is_animated)
            return "animation" if several else "still"
    return "other"


def read_image(path: Path) -> np.ndarray:
    """As BGR, turned as its EXIF data says."""
    try:
        content = path.read_bytes() if path.stat().st_size < _MAX_FILE_BYTES else b""
        _require_within_limit(path, _header(io.BytesIO(content)))
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
        image = cv2.imdecode(np.frombuffer(content, np.uint8), flags) if content else None
    except (OSError, cv2.error, Image.DecompressionBombError):
        image = None
    if image is None:
        raise YoloEdgeError(f"{path} is not an image that OpenCV can read; it may be damaged")
    if image.dtype == np.uint16 and image.max() >= 1 << 14:
        return (image // 256).astype(np.uint8)
    if image.dtype != np.uint8:  # 12-bit and thermal data would come out nearly black
        raise YoloEdgeError(f"{path} holds {image.dtype} values up to {image.max()}; scale it to 8 bits first")
    return image


def animation_frames(path: Path) -> Iterator[Decoded]:
    seconds = 0.0
    try:
        with path.open("rb") as file:
            for frame in ImageSequence.Iterator(_header(file)):
                _require_within_limit(path, frame)
                if frame.mode.startswith(("I", "F")):
                    raise YoloEdgeError(f"{path} has several pages of more than 8 bits; scale them to 8 bits first")
                image = cv2.cvtColor(np.asarray(frame.convert("RGB")), cv2.COLOR_RGB2BGR)
                duration = (frame.info.get("duration") or _UNTIMED_FRAME_MS) / 1e3
                yield Decoded(image, usable_rate(1 / duration), seconds)
                seconds += duration
    except (*_UNREADABLE, Image.DecompressionBombError) as error:
        raise YoloEdgeError(f"cannot read all of {path}, which may be damaged: {error}") from None
