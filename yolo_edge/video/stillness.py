"""Whether a frame differs from the last one that the network saw, by more than noise and light explain."""

import math
from typing import NamedTuple, Optional, Sequence, Tuple

import cv2
import numpy as np

from yolo_edge.runtime.frames import Nv12, Window, as_frame
from yolo_edge.video.looking import Outlook
from yolo_edge.video.pixels import Image, Loaded, image_of, planes_of

Thumbnail = Sequence[np.ndarray]

LONGEST_REUSE_SECONDS = 2.0

_NETWORK_PIXELS_A_CELL = 2  # at least; the smallest objects that a network finds are about six wide
# All in levels of a thumbnail's cells, from 0 to 255.
_FAINTEST_CHANGE, _CERTAIN_CHANGE = 8, 30
_SUDDEN_LIGHT = 25
_NOISE_DEVIATIONS, _NOISE_DISTANCE = 7, 3
_MEDIAN_TO_DEVIATION = 1.48  # of a normal distribution's absolute values
_SHADOW, _SHADOW_CELLS = 12, (15, 15)
_SWAY, _NEIGHBOURS = 0.2, np.ones((3, 3), np.uint8)
_SAMPLE_STEP = 13


class _Reference(NamedTuple):
    thumbnail: Thumbnail
    seconds: float


class Stillness:
    """Compares with the last frame that was run, and not with the one before, so that slow movement adds up."""

    def __init__(self) -> None:
        self._outlook: Optional[Outlook] = None
        self._reference: Optional[_Reference] = None
        self._seconds = 0.0

    def is_still(self, pixels: Loaded, seconds: float, outlook: Outlook) -> bool:
        """If not, the frame is taken to be run."""
        cell = 2 ** math.ceil(math.log2(_NETWORK_PIXELS_A_CELL * max(outlook.shrink, 1)))
        if min(outlook.window.size) < cell:
            return False
        if outlook != self._outlook:
            self._outlook, self._reference, self._inside = outlook, None, _cells_inside(outlook, cell)
        step, self._seconds = seconds - self._seconds, seconds
        reference, small = self._reference, _thumbnail(image_of(pixels), outlook.window, cell)
        # Only if the next frame will still be in time. The margin is for rounding.
        may_wait = reference is not None and seconds + step - reference.seconds <= LONGEST_REUSE_SECONDS + 1e-3
        if reference is not None and may_wait and not _differs(reference.thumbnail, small, self._inside):
            return True
        self._reference = _Reference(small, seconds)
        return False


def _cells_inside(outlook: Outlook, cell: int) -> np.ndarray:
    """1 for each cell of a thumbnail that the region touches, and 0 for the rest."""
    width, height = outlook.window.size
    inside = np.zeros((height // cell, width // cell), np.uint8)
    if outlook.region is not None:
        corners = (outlook.region.corners(outlook.size) * outlook.scale - outlook.window[:2]) // cell
        cv2.fillPoly(inside, [corners.clip(-(1 << 15), 1 << 15).astype(np.int32)], [1])
    return inside if inside.any() else inside + 1


def _thumbnail(pixels: Image, window: Window, cell: int) -> Thumbnail:
    """The mean luma and chroma of each square of `cell` pixels, which is a power of two from 2."""
    if isinstance(pixels, Nv12):
        frame = as_frame(Nv12(*planes_of(pixels))).cropped(window)
        return [_shrunk(frame.pixels, cell), *cv2.split(_shrunk(frame.chroma, cell // 2))]
    return cv2.split(cv2.cvtColor(_shrunk(as_frame(pixels).cropped(window).pixels, cell), cv2.COLOR_BGR2YCrCb))


def _shrunk(plane: np.ndarray, factor: int) -> np.ndarray:
    """By halves, for which OpenCV has code that is several times quicker."""
    while factor > 1:
        height, width = len(plane) // 2, plane.shape[1] // 2
        plane = cv2.resize(plane[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
        factor //= 2
    return plane


def _differs(before: Thumbnail, after: Thumbnail, inside: np.ndarray) -> bool:
    return any(_channel_differs(old, new, inside) for old, new in zip(before, after))


def _channel_differs(before: np.ndarray, after: np.ndarray, inside: np.ndarray) -> bool:
    if cv2.norm(before, after, cv2.NORM_INF, inside) <= _FAINTEST_CHANGE:  # the usual case, and a quick one
        return False
    change = cv2.subtract(after, before, dtype=cv2.CV_32F)
    sample = np.flatnonzero(inside.ravel()[::_SAMPLE_STEP]) * _SAMPLE_STEP
    if not len(sample):
        return True
    gain, offset = _fitted_line(before.take(sample), change.take(sample))
    if np.abs(gain * before.take(sample) + offset).mean() > _SUDDEN_LIGHT:
        return True
    change = cv2.addWeighted(change, 1, before, -gain, -offset, dtype=cv2.CV_32F) * inside
    # A cloud's shadow is wide and faint. An object is narrow, or has edges.
    change -= np.clip(cv2.blur(change, _SHADOW_CELLS), -_SHADOW, _SHADOW)
    change = cv2.blur(change, (2, 2))  # so that it matters little where an object lies among the cells
    noise, change = _noise(change, sample), np.abs(change)
    limit = min(max(_NOISE_DEVIATIONS * noise, _FAINTEST_CHANGE), _CERTAIN_CHANGE)
    if change.max() <= limit:
        return False
    # A camera sways, and compression rings, so an edge that is in both frames may change by a share of its height.
    edges = np.minimum(*(cv2.morphologyEx(each, cv2.MORPH_GRADIENT, _NEIGHBOURS) for each in (before, after)))
    return bool(cv2.addWeighted(change, 1, edges, -_SWAY, 0, dtype=cv2.CV_32F).max() > limit)


def _noise(change: np.ndarray, sample: np.ndarray) -> float:
    """Its deviation, from the differences between nearby cells, which even a large object hardly affects."""
    differences = change.take(sample) - change.take(sample + _NOISE_DISTANCE, mode="wrap")
    return _MEDIAN_TO_DEVIATION * float(np.median(np.abs(differences))) / math.sqrt(2)


def _fitted_line(levels: np.ndarray, changes: np.ndarray) -> Tuple[float, float]:
    """The gain and the offset that best explain the changes, as a new exposure or light would cause them."""
    centred = levels - levels.mean()
    gain = centred.dot(changes) / (centred.dot(centred) + len(levels))  # the addend keeps a plain image at gain 0
    return float(gain), float(changes.mean() - gain * levels.mean())
