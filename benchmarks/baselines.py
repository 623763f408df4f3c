"""What the comparisons share: the usual code around a 640x640 network, and a fair way to time it."""

import time
from typing import Any, Callable, Sequence

import cv2
import numpy as np

CONF, IOU = 0.25, 0.45
FULL_HD = 1920, 1080
_SCALE, _PADDING = 3, 140  # from 1080p to 640x640
_WARM_UP = 2

Detect = Callable[[np.ndarray], Any]


def usual_input(frame: np.ndarray) -> np.ndarray:
    small = cv2.resize(frame, None, fx=1 / _SCALE, fy=1 / _SCALE)
    padded = cv2.copyMakeBorder(small, _PADDING, _PADDING, 0, 0, cv2.BORDER_CONSTANT, value=[114] * 3)
    return cv2.dnn.blobFromImage(padded, 1 / 255, swapRB=True)


def usual_boxes(rows: np.ndarray) -> np.ndarray:
    """From YOLOv5's output: a row of centre, size, objectness and classes for each cell."""
    rows = rows[rows[:, 4] > CONF].astype(np.float32)
    return _suppressed(rows[:, :2], rows[:, 2:4], rows[:, 4:5] * rows[:, 5:])


def usual_anchor_free_boxes(columns: np.ndarray) -> np.ndarray:
    """From Ultralytics' output: a column of centre, size and classes for each cell."""
    rows = columns[:, columns[4:].max(axis=0) > CONF].T
    return _suppressed(rows[:, :2], rows[:, 2:4], rows[:, 4:])


def _suppressed(centres: np.ndarray, sizes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    boxes = np.hstack([centres - sizes / 2 - (0, _PADDING), sizes]) * _SCALE
    return boxes[list(cv2.dnn.NMSBoxesBatched(boxes, scores.max(axis=1), scores.argmax(axis=1), CONF, IOU))]


def compare(baseline: Detect, ours: Detect, frames: Sequence[np.ndarray], calls: int, rounds: int = 9) -> None:
    """The two alternate, so that their ratio holds on a machine whose speed drifts."""
    print("objects found:", [len(baseline(frame)) for frame in frames], "and", [len(ours(frame)) for frame in frames])
    times = np.array([[_median_ms(detect, frames, calls) for detect in (baseline, ours)] for _ in range(rounds)])
    ratio = np.median(times[:, 0] / times[:, 1])
    print("baseline {:.2f} ms, Detector {:.2f} ms, ratio {:.2f}".format(*np.median(times, axis=0), ratio))


def _median_ms(detect: Detect, frames: Sequence[np.ndarray], calls: int) -> float:
    time.sleep(0.2)  # the other's threads spin for a while
    times = []
    for call in range(_WARM_UP + calls):
        started = time.perf_counter()
        detect(frames[call % len(frames)])
        times.append(time.perf_counter() - started)
    return 1e3 * float(np.median(times[_WARM_UP:]))
