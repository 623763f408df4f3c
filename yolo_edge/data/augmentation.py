"""Mosaic, mixup, and affine and colour changes. Each pixel of a sample is resampled once, from the decoded image."""

import math
from typing import List, NamedTuple, Optional, Sequence, Tuple

import cv2
import numpy as np

from yolo_edge.data.examples import CERTAINTY, CORNERS, Example
from yolo_edge.model.geometry import place
from yolo_edge.model.spec import RESIZE_FILLS, Model

_STRETCH = 1.1  # the largest change of an image's aspect ratio
_OBJECT_FOCUS = 0.7  # the share of panes that are placed on an object; the others show mostly background
_SHRINK_TO_FIT = 0.6  # the most that an image is shrunk for such an object to fit its pane
_SLACK = 0.1  # how much of a pane an image may leave bare although it could cover it
_LEAST_VISIBLE, _LEAST_SIDE = 0.3, 2  # a box with less of its area or fewer pixels is ignored
_HUE_DEGREES, _SATURATION, _BRIGHTNESS = 20, 2.0, 1.8  # at a colour strength of 1


class Strengths(NamedTuple):
    """How much of each change there is. `yolo_edge.training.Recipe` explains them."""

    mosaic: float
    mixup: float
    zoom: float
    rotation: float
    flip: float
    colour: float


class View(NamedTuple):
    """How a batch's samples are made."""

    width: int
    height: int
    zoom: float = 1.0  # of all images, relative to their size at inference
    composite: bool = True  # whether mosaic and mixup apply


class Augmenter:
    def __init__(self, model: Model, strengths: Strengths, random: "np.random.Generator") -> None:
        self._model, self._strengths, self._random = model, strengths, random

    def samples(self, sources: Sequence[Example], view: View) -> List[Example]:
        """One for each source. Their other panes come from the same sources, so each is decoded only once."""
        return [self._sample(source, sources, view) for source in sources]

    def _sample(self, first: Example, others: Sequence[Example], view: View) -> Example:
        sample = self._collage(first, others, view)
        if not (view.composite and self._happens(self._strengths.mixup)):
            return sample
        second = self._collage(self._any(others), others, view)
        share = self._random.uniform(0.4, 0.6)
        blend = cv2.addWeighted(sample.image, share, second.image, 1 - share, 0)
        return Example(blend, np.concatenate([sample.boxes, second.boxes]))

    def _collage(self, first: Example, others: Sequence[Example], view: View) -> Example:
        columns, rows = [0, view.width], [0, view.height]
        if view.composite and self._happens(self._strengths.mosaic):
            for edges in (columns, rows):
                edges.insert(1, round(edges[1] * self._random.uniform(0.3, 0.7)))
        image = np.empty((view.height, view.width, 3), np.uint8)
        boxes: List[np.ndarray] = []
        for top, bottom in zip(rows, rows[1:]):
            for left, right in zip(columns, columns[1:]):
                pane = self._pane(self._any(others) if boxes else first, (right - left, bottom - top), view.zoom)
                image[top:bottom, left:right] = pane.image
                pane.boxes[:, CORNERS] += left, top, left, top
                boxes.append(pane.boxes)
        return Example(image, np.concatenate(boxes))

    def _pane(self, source: Example, size: Tuple[int, int], zoom: float) -> Example:
        linear = self._linear_map(source, zoom)
        focus = self._focus(source)
        if focus is not None:
            extent = _bounds(focus[None], linear)[0]
            linear *= np.clip((size / (extent[2:] - extent[:2])).min(), _SHRINK_TO_FIT, 1)
        shift = self._shift(source, linear, np.array(size), focus)
        # OpenCV counts from the first pixel's centre, and boxes from its corner.
        warp = np.column_stack([linear, shift + linear @ (0.5, 0.5) - 0.5])
        fill = (round(255 * RESIZE_FILLS[self._model.resize]),) * 3
        image = cv2.warpAffine(source.image, warp, size, borderValue=fill)
        if self._strengths.colour:
            image = cv2.transform(image, self._colour_map())
        return Example(image, _moved_boxes(source.boxes, linear, shift, size))

    def _linear_map(self, source: Example, zoom: float) -> np.ndarray:
        height, width = source.image.shape[:2]
        spot = place(self._model.resize, (self._model.width, self._model.height), (width, height))
        zoom *= self._factor(self._strengths.zoom)
        across = spot.width / width * zoom * self._factor(min(_STRETCH, self._strengths.zoom))
        down = spot.height / height * zoom
        if self._happens(self._strengths.flip):
            across = -across
        turn = math.radians(self._random.uniform(-self._strengths.rotation, self._strengths.rotation))
        return np.diag([across, down]) @ [[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]]

    def _focus(self, source: Example) -> Optional[np.ndarray]:
        """The corners of an object that the pane is to show."""
        objects = source.boxes[source.boxes[:, CERTAINTY] > 0]
        if len(objects) and self._happens(_OBJECT_FOCUS):
            return objects[self._random.integers(len(objects)), CORNERS]
        return None

    def _shift(self, source: Example, linear: np.ndarray, size: np.ndarray, focus: Optional[np.ndarray]) -> np.ndarray:
        """Where the image's origin lands, so that it covers as much of the pane as it can."""
        height, width = source.image.shape[:2]
        extent = _bounds(np.array([[0, 0, width, height]]), linear)[0]
        flush_with_start, flush_with_end = -extent[:2], size - extent[2:]
        lowest = np.minimum(flush_with_start, flush_with_end) - _SLACK * size
        highest = np.maximum(flush_with_start, flush_with_end) + _SLACK * size
        if focus is None:
            return self._random.uniform(lowest, highest)
        centre = linear @ (focus[:2] + focus[2:]) / 2
        return (size * self._random.uniform(0.2, 0.8, 2) - centre).clip(lowest, highest)

    def _colour_map(self) -> np.ndarray:
        """Hue turns about the grey axis, and saturation scales the distance from it."""
        strength = self._strengths.colour
        turn = math.radians(_HUE_DEGREES * strength) * self._random.uniform(-1, 1)
        hue, grey = cv2.Rodrigues(np.full(3, turn / math.sqrt(3)))[0], np.full((3, 3), 1 / 3)
        return self._factor(_BRIGHTNESS**strength) * (grey + self._factor(_SATURATION**strength) * (hue - grey))

    def _factor(self, limit: float) -> float:
        return limit ** self._random.uniform(-1, 1)

    def _happens(self, chance: float) -> bool:
        return self._random.random() < chance

    def _any(self, sources: Sequence[Example]) -> Example:
        return sources[int(self._random.integers(len(sources)))]


def _bounds(boxes: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """The upright boxes around the mapped ones."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 @ linear.T
    halves = (boxes[:, 2:] - boxes[:, :2]) / 2 @ np.abs(linear).T
    return np.hstack([centres - halves, centres + halves])


def _moved_boxes(boxes: np.ndarray, linear: np.ndarray, shift: np.ndarray, size: Tuple[int, int]) -> np.ndarray:
    """What is left of an object that is mostly cut off counts as neither object nor background."""
    whole = _bounds(boxes[:, CORNERS], linear) + np.tile(shift, 2)
    visible = whole.clip(0, size * 2)
    whole_sides, sides = (corners[:, 2:] - corners[:, :2] for corners in (whole, visible))
    moved = boxes.copy()
    moved[:, CORNERS] = visible
    moved[(sides.prod(1) < _LEAST_VISIBLE * whole_sides.prod(1)) | (sides.min(1) < _LEAST_SIDE), CERTAINTY] = 0
    return moved[sides.min(1) > 0]
