"""A frame's pixels, which are copied and converted as late as possible, and so for most frames never."""

import threading
from typing import Callable, NamedTuple, Optional, Sequence, Tuple, Union

import cv2
import numpy as np

from yolo_edge.model.colours import Coding
from yolo_edge.runtime.frames import Nv12, as_frame
from yolo_edge.runtime.host.nv12 import nv12_to_bgr
from yolo_edge.runtime.views.framing import Scaled

Image = Union[np.ndarray, Nv12]  # upright, and owned by us. An array is BGR or BGRx, and an Nv12 is one array.
Loaded = Union[Image, Scaled]


class Pending:
    """A frame that is still in its decoder's memory. Dropping it costs nothing. Thread-safe."""

    def __init__(self, fetch: Callable[[], Loaded]) -> None:
        self._fetch: Optional[Callable[[], Loaded]] = fetch
        self._outcome: Union[Loaded, Exception, None] = None
        self._lock = threading.Lock()

    def settle(self) -> None:
        """Fetch the pixels, and give the decoder its memory back. An error is kept for `load`."""
        with self._lock:
            fetch, self._fetch = self._fetch, None
            if fetch is not None:
                try:
                    self._outcome = fetch()
                except Exception as error:
                    self._outcome = error.with_traceback(None)  # which would hold on to that memory

    def load(self) -> Loaded:
        self.settle()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome


Pixels = Union[Loaded, Pending]


def loaded(pixels: Pixels) -> Loaded:
    return pixels.load() if isinstance(pixels, Pending) else pixels


def image_of(pixels: Loaded) -> Image:
    return pixels.image if isinstance(pixels, Scaled) else pixels


def source_size_of(pixels: Loaded) -> Tuple[int, int]:
    """Return the frame's width and height before any scaling."""
    return pixels.framing.source_size if isinstance(pixels, Scaled) else size_of(pixels)


def size_of(pixels: Image) -> Tuple[int, int]:
    height, width = planes_of(pixels)[0].shape[:2]
    return width, height


def planes_of(pixels: Image) -> Tuple[np.ndarray, ...]:
    """Views: an array itself, or NV12's luma and its two-channel chroma of half the width and height."""
    if not isinstance(pixels, Nv12):
        return (pixels,)
    height = len(pixels.luma) * 2 // 3
    return pixels.luma[:height], pixels.luma[height:].reshape(height // 2, -1, 2)


def copy_as_nv12(luma: np.ndarray, chroma: Sequence[np.ndarray], coding: Coding) -> Nv12:
    """`chroma` is one plane with the channels U and V, or a plane for each. The sides must be even."""
    height, width = luma.shape
    frame = Nv12(np.empty((height * 3 // 2, width), np.uint8), matrix=coding.matrix, full_range=coding.full_range)
    luma_out, chroma_out = planes_of(frame)
    np.copyto(luma_out, luma)
    if len(chroma) == 2:
        cv2.merge(list(chroma), chroma_out)
    else:
        np.copyto(chroma_out, chroma[0])
    return frame


def as_bgr(pixels: Pixels) -> np.ndarray:
    frame = image_of(loaded(pixels))
    if isinstance(frame, Nv12):
        return nv12_to_bgr(as_frame(frame))
    return cv2.cvtColor(frame, cv2.COLOR_BGRA2BGR) if frame.shape[2] == 4 else frame


class Orientation(NamedTuple):
    """How a stored frame becomes upright: perhaps its top and bottom change places, and then it is turned."""

    degrees_anticlockwise: float = 0
    is_flipped: bool = False

    @property
    def quarters(self) -> int:
        return round(self.degrees_anticlockwise / 90) % 4

    def upright(self, pixels: Image) -> Image:
        if not (self.quarters or self.is_flipped):
            return pixels
        planes = [np.rot90(plane[::-1] if self.is_flipped else plane, self.quarters) for plane in planes_of(pixels)]
        if isinstance(pixels, Nv12):
            return copy_as_nv12(planes[0], planes[1:], pixels.coding)
        return np.ascontiguousarray(planes[0])
