"""Model-labelled data: a teacher's boxes on footage that has no labels."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.progress import progress
from yolo_edge.data.examples import CERTAINTY, CLASS, CORNERS
from yolo_edge.evaluation.agreement import Agreement, agreement
from yolo_edge.evaluation.footage import Footage, read_footage, split_by_time
from yolo_edge.evaluation.read_ahead import read_ahead
from yolo_edge.model import description
from yolo_edge.model.classes import ClassKey, as_class_keys, scored_ids
from yolo_edge.runtime.detections import Detections
from yolo_edge.runtime.detector import Detector
from yolo_edge.training.examples import VALIDATION_SHARE, Data, Entry
from yolo_edge.training.folder import RunFolder, digest

log = logging.getLogger(__name__)

DEFAULT_FRAMES, MIN_FRAMES = 2000, 20
# A box's certainty rises from 0 to 1 between these scores, so the student learns the teacher's doubts as doubts.
_DOUBTFUL, _CERTAIN = 0.2, 0.5
_DEPLOYED_CONF = 0.25


class Taught:
    def __init__(
        self, teacher: Path, path: Path, limit: int | None, classes: Sequence[ClassKey] | None, folder: RunFolder
    ) -> None:
        self._teacher, self._folder, self._limit = teacher, folder, DEFAULT_FRAMES if limit is None else limit
        described = description.read(teacher)
        self._class_ids: Sequence[int] = described.model.class_ids
        if classes is not None:
            self._class_ids = sorted({i for key in as_class_keys(classes) for i in scored_ids(described.model, key)})
        self._footage = read_footage(path)
        if (count := min(len(self._footage), self._limit)) < MIN_FRAMES:
            raise YoloEdgeError(f"a student needs at least {MIN_FRAMES} frames of {path}, not {count}")
        clips = digest(os.fsencode(f"{clip.path.name} {clip.length}") for clip in self._footage.clips)
        self.settings = {"teacher": described.sha256, "footage": clips, "frames": limit, "classes": self._class_ids}

    def read(self) -> Data:
        data = self._folder.load_labels()
        if data is None:
            data = label(self._teacher, self._footage, self._limit, self._folder.frames)
            self._folder.save_labels(data)
        log.info("the frames are model-labelled by %s, so the student learns its mistakes too", self._teacher)
        return data.with_classes(self._class_ids)


def label(teacher: Path, footage: Footage, limit: int, folder: Path) -> Data:
    """Up to `limit` frames are stored in `folder`, since training reads them in any order."""
    folder.mkdir(exist_ok=True)
    shares = 1 - VALIDATION_SHARE, VALIDATION_SHARE
    parts = zip(("training", "validation"), split_by_time(len(footage), VALIDATION_SHARE), shares)
    with Detector(teacher, _DOUBTFUL, tiles="1x1") as detector:
        train, validation = (
            _label_part(detector, footage.select(positions).spread(round(share * limit)), folder / name)
            for name, positions, share in parts
        )
        return Data(list(detector.names), train, validation)


def _label_part(teacher: Detector, frames: Footage, stem: Path) -> list[Entry]:
    entries = []
    for number, image in enumerate(progress(read_ahead(frames, 2), f"labelling {stem.name} frames", len(frames))):
        path = stem.with_name(f"{stem.name}-{number}.jpg")
        path.write_bytes(cv2.imencode(".jpg", image)[1].tobytes())
        entries.append(Entry(path, (image.shape[1], image.shape[0]), _as_boxes(teacher(image))))
    return entries


def _as_boxes(found: Detections) -> np.ndarray:
    certainty = np.interp(found.scores, (_DOUBTFUL, _CERTAIN), (0, 1))
    boxes = np.column_stack([found.xyxy, found.class_ids, certainty]).astype(np.float32)
    return boxes[(boxes[:, 2:4] > boxes[:, :2]).all(axis=1)]


def agreement_with_teacher(student: Path, data: Data) -> Agreement:
    """On the validation frames, at the detector's default threshold."""

    def as_detections(boxes: np.ndarray) -> Detections:
        scores = np.interp(boxes[:, CERTAINTY], (0, 1), (_DOUBTFUL, _CERTAIN))
        return Detections(boxes[:, CORNERS], scores, boxes[:, CLASS].astype(int), data.names, False)

    with Detector(student, _DEPLOYED_CONF, tiles="1x1") as detector:
        pairs = ((as_detections(entry.boxes), detector(entry.read().image)) for entry in data.validation)
        return agreement(pairs, _DEPLOYED_CONF, data.names)
