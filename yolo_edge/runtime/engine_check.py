"""Proving on the GPU that a new engine gives the original model's boxes."""

from typing import NamedTuple

import numpy as np

from yolo_edge.errors import YoloEdgeError
from yolo_edge.plugins.structs import MAX_DETECTIONS, NOT_FINITE, Settings
from yolo_edge.runtime.backend import Backend
from yolo_edge.runtime.description import Check
from yolo_edge.runtime.frames import as_frame
from yolo_edge.runtime.model import Model
from yolo_edge.runtime.nms import greedy_nms


class Tolerance(NamedTuple):
    score: float  # of its logarithm
    corner: float  # as a share of the box's longer side


# The test picture's scores are mostly near 0.002, where rounding shows most. Storing each tensor in FP16 moves them
# by up to 0.1, and GPUs that also accumulate in FP16 by more. In INT8, values that round the other way give up to 0.5.
TOLERANCES = {"fp32": Tolerance(0.01, 0.01), "fp16": Tolerance(0.25, 0.1), "int8": Tolerance(0.8, 0.25)}
_REQUIRED_SHARE = 0.9


def candidate_settings(conf: float, count: int) -> Settings:
    """Settings under which NMS removes nothing, so that rounding cannot change which boxes there are."""
    return Settings(conf=conf, iou=1, multi_label=True, max_detections=count)


def check_engine(backend: Backend, model: Model, check: Check, precision: str) -> None:
    # A full batch and then a single frame, since each size has an execution context of its own.
    frames = [as_frame(check.picture)] * (model.batch + 1 if model.batch > 1 else 1)
    tolerance = TOLERANCES[precision]
    unsuppressed = candidate_settings(check.rows[:, 4].min() * np.exp(-2 * tolerance.score), MAX_DETECTIONS)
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


def _matched_share(expected: np.ndarray, rows: np.ndarray, tolerance: Tolerance) -> float:
    if not len(rows):
        return 0.0
    with np.errstate(all="ignore"):
        errors = np.abs(expected[:, None, :4] - rows[:, :4]).max(axis=2)
        sides = np.maximum((expected[:, 2:4] - expected[:, :2]).max(axis=1, keepdims=True), 8)
        close = (errors <= tolerance.corner * sides) & (
            np.abs(np.log(expected[:, 4:5] / rows[:, 4])) <= tolerance.score
        )
    matched = (close & (expected[:, 5:] == rows[:, 5])).any(axis=1)
    # Where scores are nearly equal, a full output may have no room for a box that is right.
    crowded_out = ~matched & (len(rows) == MAX_DETECTIONS) & (expected[:, 4] <= rows[-1, 4] * np.exp(tolerance.score))
    return float(matched.sum() / max((~crowded_out).sum(), 1))
