"""Proving on the GPU that a new engine gives the original model's boxes."""

from typing import Dict

import numpy as np

from yolo_edge.errors import YoloEdgeError
from yolo_edge.plugins.structs import MAX_DETECTIONS, NOT_FINITE, Settings
from yolo_edge.runtime.backend import Backend
from yolo_edge.runtime.description import Check
from yolo_edge.runtime.frames import as_frame
from yolo_edge.runtime.model import Model
from yolo_edge.runtime.postprocess import greedy_nms

# Of a score's logarithm, and of a corner as a share of the box's longer side.
TOLERANCES: Dict[str, float] = {"fp32": 0.01, "fp16": 0.1, "int8": 0.4}
_REQUIRED_SHARE = 0.9


def candidate_settings(conf: float, count: int) -> Settings:
    """Settings under which NMS removes nothing, so that rounding cannot change which boxes there are."""
    return Settings(conf=conf, iou=1, multi_label=True, max_detections=count)


def check_engine(backend: Backend, model: Model, check: Check, precision: str) -> None:
    frames = [as_frame(check.picture)] * model.batch
    tolerance = TOLERANCES[precision]
    unsuppressed = candidate_settings(check.rows[:, 4].min() * np.exp(-2 * tolerance), MAX_DETECTIONS)
    suppressing = unsuppressed._replace(iou=0.45, beta=0.6)
    for candidates, survivors in zip(backend.detect(frames, unsuppressed), backend.detect(frames, suppressing)):
        if candidates.status & NOT_FINITE:
            raise YoloEdgeError("the engine gives NaN or infinity for the test picture")
        share = _matched_share(check.rows, candidates.rows(), tolerance)
        if share < _REQUIRED_SHARE:
            raise YoloEdgeError(f"the engine finds only {share:.0%} of the original model's boxes in the test picture")
        with np.errstate(all="ignore"):
            expected = candidates.rows()[greedy_nms(candidates.boxes, candidates.classes, suppressing)]
        if _matched_share(expected, survivors.rows(), tolerance) < 1 or _surplus(expected, survivors.rows()):
            raise YoloEdgeError("the engine's NMS keeps other boxes than exact NMS does")


def _surplus(expected: np.ndarray, rows: np.ndarray) -> bool:
    return bool((rows[:, 4] > expected[-1, 4]).sum() > len(expected))


def _matched_share(expected: np.ndarray, rows: np.ndarray, tolerance: float) -> float:
    if not len(rows):
        return 0.0
    with np.errstate(all="ignore"):
        errors = np.abs(expected[:, None, :4] - rows[:, :4]).max(axis=2)
        sides = np.maximum((expected[:, 2:4] - expected[:, :2]).max(axis=1, keepdims=True), 8)
        close = (errors <= tolerance * sides) & (np.abs(np.log(expected[:, 4:5] / rows[:, 4])) <= tolerance)
    matched = (close & (expected[:, 5:] == rows[:, 5])).any(axis=1)
    # Where scores are nearly equal, a full output may have no room for a box that is right.
    crowded_out = ~matched & (len(rows) == MAX_DETECTIONS) & (expected[:, 4] <= rows[-1, 4] * np.exp(tolerance))
    return float(matched.sum() / max((~crowded_out).sum(), 1))
