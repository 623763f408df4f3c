"""The images of a run and their boxes. Only the boxes are kept in memory."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.data.examples import CERTAINTY, CLASS, Example
from yolo_edge.model.geometry import place
from yolo_edge.model.spec import Model
from yolo_edge.video.sources import read_image

log = logging.getLogger(__name__)

SURE = 0.5  # the certainty from which a box counts as an object
FEW_EXAMPLES = 50
VALIDATION_SHARE = 0.1  # of data that has no such split
_TINY_SIDE = 3  # network pixels


class Entry(NamedTuple):
    path: Path
    size: tuple[int, int]
    boxes: np.ndarray

    @property
    def objects(self) -> np.ndarray:
        return self.boxes[self.boxes[:, CERTAINTY] >= SURE]

    def read(self) -> Example:
        image = read_image(self.path)
        if image.shape[1::-1] != self.size:
            raise YoloEdgeError(f"{self.path} has changed its size since the run began; start it again with --restart")
        return Example(image, self.boxes)


class Data(NamedTuple):
    names: list[str]
    train: list[Entry]
    validation: list[Entry]

    def with_classes(self, class_ids: Sequence[int]) -> Data:
        """Only those classes, numbered from 0. The others become background."""
        numbers = np.full(len(self.names), -1)
        numbers[list(class_ids)] = np.arange(len(class_ids))

        def narrowed(entry: Entry) -> Entry:
            boxes = entry.boxes.copy()
            boxes[:, CLASS] = numbers[boxes[:, CLASS].astype(int)]
            return entry._replace(boxes=boxes[boxes[:, CLASS] >= 0])

        return Data([self.names[i] for i in class_ids], [*map(narrowed, self.train)], [*map(narrowed, self.validation)])

    def counts(self) -> dict[str, int]:
        """Each class's objects in the training images."""
        classes = np.concatenate([entry.objects[:, CLASS] for entry in self.train]).astype(int)
        return dict(zip(self.names, np.bincount(classes, minlength=len(self.names)).tolist()))

    def scarce_classes(self) -> list[str]:
        return [name for name, count in self.counts().items() if count < FEW_EXAMPLES]


def fitted_size(entry: Entry, model: Model) -> tuple[int, int]:
    """That of the image inside the network's input."""
    spot = place(model.resize, (model.width, model.height), entry.size)
    return spot.width, spot.height


def object_sides(entries: Sequence[Entry], model: Model) -> np.ndarray:
    """Widths and heights in network pixels."""
    scales = (np.divide(fitted_size(entry, model), entry.size) for entry in entries)
    return np.concatenate([(e.objects[:, 2:4] - e.objects[:, :2]) * scale for e, scale in zip(entries, scales)])


def inspect(data: Data, model: Model) -> None:
    """Refuse data that cannot be learnt or measured, and name what will be learnt badly."""
    for part, entries in (("training", data.train), ("validation", data.validation)):
        objects = sum(len(entry.objects) for entry in entries)
        if not objects:
            raise YoloEdgeError(f"the {len(entries)} {part} images show no object of these classes; add some that do")
        log.info("%s: %d images with %d objects", part, len(entries), objects)
    if scarce := data.scarce_classes():
        log.warning("these classes have under %d objects to learn from: %s", FEW_EXAMPLES, ", ".join(scarce))
    tiny = (object_sides(data.train, model).min(axis=1) < _TINY_SIDE).mean()
    if tiny > 0.02:
        log.warning("%.0f%% of the objects are under %d pixels across; try a larger --size", 100 * tiny, _TINY_SIDE)
