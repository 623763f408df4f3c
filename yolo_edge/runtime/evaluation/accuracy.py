"""COCO's AP, by faster-coco-eval."""

import collections
import logging
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from tqdm import tqdm

from yolo_edge.errors import YoloEdgeError
from yolo_edge.runtime.detections import Detections
from yolo_edge.runtime.evaluation.dataset import Dataset, Label, match_classes
from yolo_edge.runtime.model import Model
from yolo_edge.runtime.read_ahead import read_ahead
from yolo_edge.runtime.sources import read_picture

log = logging.getLogger(__name__)


class ClassAccuracy(NamedTuple):
    class_id: int
    name: str
    objects: int
    ap: float
    ap50: float


class Accuracy(NamedTuple):
    """In percent, over the classes that the model scores and the dataset has objects of."""

    ap: float
    ap50: float
    pictures: int
    classes: List[ClassAccuracy]


def evaluate(detect: Callable[[np.ndarray], Detections], model: Model, dataset: Dataset) -> Accuracy:
    return score(*collect(detect, model, dataset), model)


def collect(
    detect: Callable[[np.ndarray], Detections], model: Model, dataset: Dataset
) -> Tuple[List[List[Label]], List[Detections]]:
    """Each picture's labels and detections."""
    classes = match_classes(dataset, model.names)
    truths, results = [], []
    quiet = None if log.isEnabledFor(logging.INFO) else True
    pictures = read_ahead(_labelled_pictures(dataset), 2)
    for picture, labels in tqdm(pictures, total=len(dataset.samples), unit=" pictures", leave=False, disable=quiet):
        truths.append(
            [label._replace(category=classes[label.category]) for label in labels if label.category in classes]
        )
        results.append(detect(picture))
    return truths, results


def _labelled_pictures(dataset: Dataset) -> Iterator[Tuple[np.ndarray, List[Label]]]:
    """Labels in pixels. Their size comes from the same decode as the pixels, since EXIF data can turn a picture."""
    for sample in dataset.samples:
        picture = _read_or_skip(sample.picture, bool(sample.labels))
        if picture is None:
            continue
        size = picture.shape[1], picture.shape[0]
        if sample.size not in (None, size):
            raise YoloEdgeError(
                f"{sample.picture} is {size} once turned upright, but {dataset.origin} labels it as {sample.size}; "
                "it was resized, or labelled without its EXIF rotation"
            )
        scale = size * 2 if dataset.normalized else 1
        yield picture, [label._replace(box=tuple(np.multiply(label.box, scale).tolist())) for label in sample.labels]


def _read_or_skip(path: Path, labelled: bool) -> Optional[np.ndarray]:
    """Leaving out a labelled picture would change the result."""
    try:
        return read_picture(path)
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
    wanted = [
        {"image_id": number, "category_id": label.category, "bbox": list(label.box), "iscrowd": int(label.crowd)}
        for number, labels in enumerate(truths)
        for label in labels
    ]
    found = [
        {"image_id": number, "category_id": class_id, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": confidence}
        for number, result in enumerate(results)
        for (x1, y1, x2, y2), confidence, class_id in zip(
            result.xyxy.tolist(), result.scores.tolist(), result.class_ids.tolist()
        )
    ]
    evaluator = COCOeval_faster(_coco(wanted, len(truths), class_ids), _coco(found, len(truths), class_ids), "bbox")
    parameters = evaluator.params
    parameters.maxDets, parameters.areaRng, parameters.areaRngLbl = [100], parameters.areaRng[:1], ["all"]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = 100 * evaluator.eval["precision"][..., 0, 0].mean(axis=1)  # [IoU threshold, class]
    classes = [
        ClassAccuracy(class_id, model.names[class_id], objects[class_id], float(own.mean()), float(own[0]))
        for class_id, own in zip(class_ids, precision.T)
    ]
    return Accuracy(float(precision.mean()), float(precision[0].mean()), len(truths), classes)


def _coco(annotations: List[Dict[str, Any]], pictures: int, class_ids: Sequence[int]) -> Any:
    for number, annotation in enumerate(annotations, 1):
        annotation.update(id=number, area=annotation["bbox"][2] * annotation["bbox"][3])
    images, categories = ([{"id": number} for number in numbers] for numbers in (range(pictures), class_ids))
    return COCO({"images": images, "annotations": annotations, "categories": categories})


def as_table(accuracies: Sequence[Tuple[str, Accuracy]]) -> str:
    """The models side by side, a class a row."""
    by_class = [{own.class_id: own for own in accuracy.classes} for _, accuracy in accuracies]
    rows = [["", "", *(title for title, _ in accuracies)], ["class", "objects", *["AP   AP50"] * len(accuracies)]]
    for class_id, known in sorted({key: own for table in by_class for key, own in table.items()}.items()):
        cells = [f"{t[class_id].ap:5.1f}  {t[class_id].ap50:5.1f}" if class_id in t else "-" for t in by_class]
        rows.append([known.name, str(known.objects), *cells])
    rows.append(["all", "", *(f"{accuracy.ap:5.1f}  {accuracy.ap50:5.1f}" for _, accuracy in accuracies)])
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)
