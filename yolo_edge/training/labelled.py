"""A labelled dataset as training data. Every image is decoded once here, so that a bad one is named at the start."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo_edge.base.errors import NoLabelsError, YoloEdgeError
from yolo_edge.base.progress import progress
from yolo_edge.base.text_files import read_names
from yolo_edge.data.examples import COLUMNS, CORNERS
from yolo_edge.evaluation.accuracy import labelled_images
from yolo_edge.evaluation.dataset import Dataset, Label
from yolo_edge.evaluation.footage import split_by_time
from yolo_edge.evaluation.splits import read_splits
from yolo_edge.model.classes import ClassKey, find_classes
from yolo_edge.model.spec import MAX_CLASSES
from yolo_edge.training.examples import VALIDATION_SHARE, Data, Entry
from yolo_edge.training.folder import digest
from yolo_edge.video.sources import VIDEO_SUFFIXES

log = logging.getLogger(__name__)

_TEACHER_HINT = "to learn from footage that has no labels, give an export as --teacher"


class Labelled:
    def __init__(
        self,
        path: Path,
        images: Path | None,
        names: Path | None,
        classes: Sequence[ClassKey] | None,
        model_names: Sequence[str],
    ) -> None:
        data = _read(path, images, names, model_names)
        self._data = data if classes is None else data.with_classes(find_classes(data.names, classes))
        entries = (f"{e.path.name} {e.size} {e.boxes.tolist()}" for e in (*self._data.train, *self._data.validation))
        self.settings = {"dataset": digest(map(os.fsencode, entries)), "classes": self._data.names}

    def read(self) -> Data:
        return self._data


def _read(path: Path, images: Path | None, names: Path | None, model_names: Sequence[str]) -> Data:
    if path.suffix.lower() in VIDEO_SUFFIXES:
        raise YoloEdgeError(f"{path} is a video; {_TEACHER_HINT}")
    try:
        train, validation = read_splits(path, images)
    except NoLabelsError as error:
        raise YoloEdgeError(f"{error}; or, {_TEACHER_HINT}") from None
    parts = [train] if validation is None else [train, validation]
    class_names = _class_names(parts, names, model_names)
    entries = _entries(train)
    if validation is not None:
        return Data(class_names, entries, _entries(validation))
    log.info("%s has no validation split, so stretches of its images are held out", path)
    kept, held_out = ([entries[i] for i in part] for part in split_by_time(len(entries), VALIDATION_SHARE))
    return Data(class_names, kept, held_out)


def _class_names(parts: Sequence[Dataset], given: Path | None, model_names: Sequence[str]) -> list[str]:
    origin, own = parts[0].origin, parts[0].names
    categories = (label.category for part in parts for sample in part.samples for label in sample.labels)
    count = max(categories, default=0) + 1
    if max(count, len(own or ())) > MAX_CLASSES:
        raise YoloEdgeError(f"{origin} has class numbers past {MAX_CLASSES:,}, the limit for a model; check its labels")
    if given is not None:
        if own is not None:
            raise YoloEdgeError(f"{origin} names its own classes, so {given} would be ignored; leave out --names")
        own = read_names(given)
        if len(own) < count:
            raise YoloEdgeError(
                f"{origin} uses class {count - 1}, but {given} has {len(own)} names; labels count from 0"
            )
    if own is not None:
        return own
    if len(model_names) == count:
        log.info("%s has no class names, so its %d classes are taken as the model's", origin, count)
        return list(model_names)
    log.warning("%s has no class names; using numbers (see --names)", origin)
    return [str(number) for number in range(count)]


def _entries(dataset: Dataset) -> list[Entry]:
    unchanged = {label.category: label.category for sample in dataset.samples for label in sample.labels}
    return [
        _entry(sample.image, (image.shape[1], image.shape[0]), labels)
        for sample in progress(dataset.samples, "checking images", len(dataset.samples))
        for image, labels in labelled_images(dataset._replace(samples=[sample]), unchanged)
    ]


def _entry(path: Path, size: tuple[int, int], labels: Sequence[Label]) -> Entry:
    boxes = np.array([(*label.box, label.category, not label.crowd) for label in labels], np.float32)
    boxes = boxes.reshape(-1, COLUMNS)
    boxes[:, 2:4] += boxes[:, :2]
    has_area = (boxes[:, 2:4] > boxes[:, :2]).all(axis=1)
    boxes[:, CORNERS] = boxes[:, CORNERS].clip(0, size * 2)
    if (boxes[has_area, 2:4] <= boxes[has_area, :2]).any():
        raise YoloEdgeError(f"{path} is {size[0]}x{size[1]}, and has a box that lies outside that; correct its label")
    return Entry(path, size, boxes[has_area])
