"""Tracker beside the `trackers` package's ByteTrack: tracking.py EXPORT.onnx PETS_FOLDER

The folder holds s2l1.avi, and gt.txt with its people in MOT format. Needs SciPy, supervision and trackers.
"""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import supervision
from scipy.optimize import linear_sum_assignment
from trackers import ByteTrackTracker

from yolo_edge import Detections, Detector, Pipeline, Tracker
from yolo_edge.video.tracking.tracker import WEAKEST_SCORE

PERSON, CONF, RATE = 0, 0.25, 10
Labelled = tuple[np.ndarray, np.ndarray]  # a frame's boxes and their ids


class Scores(NamedTuple):
    idf1: float
    ids: int

    def __str__(self) -> str:
        return f"IDF1 {self.idf1:.1f}, {self.ids} ids"


def read_truth(path: Path) -> list[Labelled]:
    rows = np.loadtxt(path, delimiter=",")
    frames = (rows[rows[:, 0] == number] for number in range(1, int(rows[:, 0].max()) + 1))
    return [(np.hstack([own[:, 2:4], own[:, 2:4] + own[:, 4:6]]), own[:, 1].astype(int)) for own in frames]


def score(truth: Sequence[Labelled], tracked: Sequence[Labelled]) -> Scores:
    """IDF1 by Ristani et al. (2016), at an IoU of 0.5: each true identity gets one id for the whole video."""
    true_ids, own_ids = (np.concatenate([ids for _, ids in frames]) for frames in (truth, tracked))
    shared_frames = np.zeros((true_ids.max() + 1, own_ids.max() + 1))
    for (true_boxes, people), (boxes, ids) in zip(truth, tracked):
        if len(ids):
            shared_frames[np.ix_(people, ids)] += supervision.box_iou_batch(true_boxes, boxes) >= 0.5
    matched = shared_frames[linear_sum_assignment(-shared_frames)].sum()
    return Scores(200 * matched / (len(true_ids) + len(own_ids)), len(set(own_ids)))


def confirmed_people(found: Detections) -> Labelled:
    people = found[(found.class_ids == PERSON) & (found.track_ids > 0)]
    return people.xyxy, people.track_ids


def ours(frames: Iterable[Detections], step: int) -> list[Labelled]:
    """As Pipeline calls it."""
    tracker = Tracker()
    return [
        confirmed_people(tracker.update(found[found.scores > CONF], index * step / RATE, found[found.scores <= CONF]))
        for index, found in enumerate(frames)
    ]


def theirs(frames: Iterable[Detections], conf: float, **settings: float) -> list[Labelled]:
    tracker, labelled = ByteTrackTracker(**settings), []
    for found in frames:
        tracked = tracker.update(as_supervision(found[(found.class_ids == PERSON) & (found.scores > conf)]))
        tracked = tracked[tracked.tracker_id >= 0]
        labelled.append((tracked.xyxy, tracked.tracker_id))
    return labelled


def as_supervision(found: Detections) -> supervision.Detections:
    return supervision.Detections(found.xyxy, confidence=found.scores, class_id=found.class_ids)


def compare(frames: Sequence[Detections], truth: Sequence[Labelled]) -> None:
    for step in (1, 2, 3, 5):
        taken, labels = frames[::step], truth[::step]
        print(f"one frame in {step}: Tracker {score(labels, ours(taken, step))}")
        for conf in (CONF, WEAKEST_SCORE):
            default, told = theirs(taken, conf), theirs(taken, conf, frame_rate=RATE / step)
            print(f"  ByteTrack above {conf}: {score(labels, default)}; told the rate: {score(labels, told)}")


def walkers(count: int = 20, frames: int = 500) -> list[Detections]:
    """Each is missed in one frame of twenty."""
    random = np.random.RandomState(0)
    starts, speeds = random.uniform(0, 1000, (count, 2)), random.uniform(-3, 3, (count, 2))
    made = []
    for number in range(frames):
        corners = np.tile(starts + number * speeds, 2) + random.normal((0, 0, 40, 100), 1.5, (count, 4))
        found = Detections(corners.astype(np.float32), np.full(count, 0.8), np.zeros(count, int), ["person"], False)
        made.append(found[random.uniform(size=count) > 0.05])
    return made


def milliseconds(update: Callable, arguments: Sequence[tuple]) -> float:
    started = time.thread_time()
    for each in arguments:
        update(*each)
    return 1e3 * (time.thread_time() - started) / len(arguments)


def cost() -> None:
    frames = walkers()
    own = [(found, number / 30) for number, found in enumerate(frames)]
    other = [(as_supervision(found),) for found in frames]
    runs = [(milliseconds(Tracker().update, own), milliseconds(ByteTrackTracker().update, other)) for _ in range(3)]
    print("CPU time a frame for 20 objects: Tracker {:.2f} ms, ByteTrack {:.2f} ms".format(*np.median(runs, axis=0)))


if __name__ == "__main__":
    export, pets = map(Path, sys.argv[1:])
    people = read_truth(pets / "gt.txt")
    with Detector(export) as detector:
        with Pipeline(detector, [pets / "s2l1.avi"], track=True) as pipeline:
            print("Pipeline, with default settings:", score(people, [confirmed_people(r.found) for r in pipeline]))
        detector.conf = WEAKEST_SCORE
        with Pipeline(detector, [pets / "s2l1.avi"]) as pipeline:
            compare([result.found for result in pipeline], people)
    cost()
