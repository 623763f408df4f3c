"""A detector's accuracy on a dataset."""

import collections
import logging
from pathlib import Path
from typing import Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
from tqdm import tqdm

from yolo_edge.base import tables
from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.evaluation.average_precision import Verdicts, average_precision, judge
from yolo_edge.evaluation.dataset import Dataset, Label, match_classes
from yolo_edge.evaluation.read_ahead import read_ahead
from yolo_edge.model.spec import Model
from yolo_edge.runtime.detections import Detections
from yolo_edge.video.sources import read_image

log = logging.getLogger(__name__)


class ClassAccuracy(NamedTuple):
    class_id: int
    name: str
    objects: int
    ap: float
    ap50: float
    category: int  # the dataset's number for it


class Accuracy(NamedTuple):
    """In percent, over the classes that the model scores and the dataset has objects of."""

    ap: float
    ap50: float
    images: int
    classes: List[ClassAccuracy]
    labelled_classes: int  # that the dataset has objects of, scored or not


def evaluate(detect: Callable[[np.ndarray], Detections], model: Model, dataset: Dataset) -> Accuracy:
    classes = match_classes(dataset, model.names)
    accuracy = score(*_collect(detect, classes, dataset), model)
    categories = {class_id: category for category, class_id in sorted(classes.items(), reverse=True)}
    labelled = {label.category for sample in dataset.samples for label in sample.labels if not label.crowd}
    return accuracy._replace(
        classes=[own._replace(category=categories[own.class_id]) for own in accuracy.classes],
        labelled_classes=accuracy.labelled_classes + len(labelled - classes.keys()),
    )


def collect(
    detect: Callable[[np.ndarray], Detections], model: Model, dataset: Dataset
) -> Tuple[List[List[Label]], List[Detections]]:
    """Each image's labels and detections."""
    return _collect(detect, match_classes(dataset, model.names), dataset)


def _collect(
    detect: Callable[[np.ndarray], Detections], classes: Dict[int, int], dataset: Dataset
) -> Tuple[List[List[Label]], List[Detections]]:
    truths, results = [], []
    quiet = None if log.isEnabledFor(logging.INFO) else True
    images = read_ahead(_labelled_images(dataset), 2)
    for image, labels in tqdm(images, total=len(dataset.samples), unit=" images", leave=False, disable=quiet):
        truths.append(
            [label._replace(category=classes[label.category]) for label in labels if label.category in classes]
        )
        results.append(detect(image))
    return truths, results


def _labelled_images(dataset: Dataset) -> Iterator[Tuple[np.ndarray, List[Label]]]:
    """Labels in pixels. Their size comes from the same decode as the pixels, since EXIF data can turn an image."""
    for sample in dataset.samples:
        image = _read_or_skip(sample.image, bool(sample.labels))
        if image is None:
            continue
        size = image.shape[1], image.shape[0]
        if sample.size not in (None, size):
            raise YoloEdgeError(
                f"{sample.image} is {size} once turned upright, but {dataset.origin} labels it as {sample.size}; "
                "it was resized, or labelled without its EXIF rotation"
            )
        scale = size * 2 if dataset.normalized else 1
        yield image, [label._replace(box=tuple(np.multiply(label.box, scale).tolist())) for label in sample.labels]


def _read_or_skip(path: Path, labelled: bool) -> Optional[np.ndarray]:
    """Leaving out a labelled image would change the result."""
    try:
        return read_image(path)
    except YoloEdgeError as error:
        if labelled:
            raise
        log.warning("skipped: %s", error)
        return None


def score(truths: Sequence[Sequence[Label]], results: Sequence[Detections], model: Model) -> Accuracy:
    """`truths` are in pixels, with the model's class numbers."""
    objects = collections.Counter(label.category for labels in truths for label in labels if not label.crowd)
    class_ids = [class_id for class_id in model.class_ids if objects[class_id]]
    if not class_ids:
        raise YoloEdgeError("the dataset has no object of a class that the model scores")
    verdicts: Dict[int, List[Verdicts]] = {class_id: [] for class_id in class_ids}
    for labels, found in zip(truths, results):
        for class_id in verdicts.keys() & set(found.class_ids.tolist()):
            own, own_labels = found.class_ids == class_id, [label for label in labels if label.category == class_id]
            corners = _corners(own_labels, crowd=False), _corners(own_labels, crowd=True)
            verdicts[class_id].append(judge(found.xyxy[own], found.scores[own], *corners))
    # A row for each class, and a column for each IoU threshold.
    precision = 100 * np.array([average_precision(verdicts[class_id], objects[class_id]) for class_id in class_ids])
    classes = [
        ClassAccuracy(class_id, model.names[class_id], objects[class_id], float(own.mean()), float(own[0]), class_id)
        for class_id, own in zip(class_ids, precision)
    ]
    return Accuracy(float(precision.mean()), float(precision[:, 0].mean()), len(truths), classes, len(objects))


def _corners(labels: Sequence[Label], crowd: bool) -> np.ndarray:
    boxes = (label.box for label in labels if label.crowd == crowd)
    return np.array([(left, top, left + width, top + height) for left, top, width, height in boxes])


def as_table(accuracies: Sequence[Tuple[str, Accuracy]]) -> str:
    """The models side by side. A row is a class of the dataset, whatever number each model has for it."""
    by_category = [{own.category: own for own in accuracy.classes} for _, accuracy in accuracies]
    rows = [["", "", *(title for title, _ in accuracies)], ["class", "objects", *["AP   AP50"] * len(accuracies)]]
    known = {category: own for table in reversed(by_category) for category, own in table.items()}
    for category in sorted(known):
        cells = [_mean_cell([table[category]]) if category in table else "-" for table in by_category]
        rows.append([known[category].name, str(known[category].objects), *cells])
    shared = [category for category in known if all(category in table for table in by_category)]
    if 0 < len(shared) < len(known):
        rows.append(["in common", "", *(_mean_cell([table[key] for key in shared]) for table in by_category)])
    rows.append(["all", "", *(_mean_cell(accuracy.classes) for _, accuracy in accuracies)])
    counts = [(len(accuracy.classes), accuracy.labelled_classes) for _, accuracy in accuracies]
    if any(scored < labelled for scored, labelled in counts):
        rows.append(["over", "", *(f"{scored} of {labelled} classes" for scored, labelled in counts)])
    return tables.aligned(rows, figures=True)


def _mean_cell(classes: Sequence[ClassAccuracy]) -> str:
    return f"{np.mean([own.ap for own in classes]):5.1f}  {np.mean([own.ap50 for own in classes]):5.1f}"
