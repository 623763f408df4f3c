"""Proving on the GPU that a new engine gives the original model's boxes."""

import logging
from typing import List, NamedTuple

import numpy as np

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.model.description import Check
from yolo_edge.model.settings import MAX_DETECTIONS, NOT_FINITE, Settings
from yolo_edge.model.spec import Model
from yolo_edge.runtime.backend import Backend
from yolo_edge.runtime.frames import as_frame
from yolo_edge.runtime.host.nms import greedy_nms

log = logging.getLogger(__name__)


class Tolerance(NamedTuple):
    score: float  # of its logarithm
    corner: float  # as a share of the box's longer side


# The plain test image's scores are mostly near 0.002, where rounding shows most. Storing each tensor in FP16 moves
# them by up to 0.1, and GPUs that also accumulate in FP16 by more. An INT8 export has an image with confident objects.
TOLERANCES = {"fp32": Tolerance(0.01, 0.01), "fp16": Tolerance(0.25, 0.1), "int8": Tolerance(0.7, 0.2)}
CONFIDENT_SCORE = 0.5
_REQUIRED_SHARE = 0.9
# Of weak candidates, right INT8 engines find as few as a third, and those with a wrong layout or input range none.
_WEAK_INT8_TOLERANCE, _WEAK_INT8_SHARE = Tolerance(0.8, 0.25), 0.2
_NOTABLE_ERROR = 0.1  # in tolerances, as a mean over the candidates
# The columns of a row.
_CORNERS, _NEAR_CORNER, _FAR_CORNER, _SCORE, _CLASS = slice(0, 4), slice(0, 2), slice(2, 4), 4, 5


def candidate_settings(conf: float, count: int) -> Settings:
    """Settings under which NMS removes nothing, so that rounding cannot change which boxes there are."""
    return Settings(conf=conf, iou=1, multi_label=True, max_detections=count)


def check_engine(backend: Backend, model: Model, check: Check, precision: str) -> None:
    is_rough = precision == "int8" and check.rows[:, _SCORE].min() < CONFIDENT_SCORE
    tolerance, required = (
        (_WEAK_INT8_TOLERANCE, _WEAK_INT8_SHARE) if is_rough else (TOLERANCES[precision], _REQUIRED_SHARE)
    )
    unsuppressed = candidate_settings(check.rows[:, _SCORE].min() * np.exp(-2 * tolerance.score), MAX_DETECTIONS)
    if is_rough:
        log.warning("only gross faults of the engine can show, as the export's test image has no confident objects")
    else:
        _check_channel_order(backend, check, unsuppressed, tolerance)
    # A full batch and then a single frame, since each size has an execution context of its own.
    frames = [as_frame(check.image)] * (model.batch + 1 if model.batch > 1 else 1)
    # Its thresholds go by class, so that an engine which cannot take those fails here and not at its user's.
    suppressing = unsuppressed._replace(iou=0.45, beta=0.6, class_conf=(unsuppressed.conf,) * len(model.class_ids))
    for candidates, survivors in zip(backend.detect(frames, unsuppressed), backend.detect(frames, suppressing)):
        if candidates.status & NOT_FINITE:
            raise YoloEdgeError("the engine gives NaN or infinity for the test image")
        share = _matched_share(check.rows, candidates.rows(), tolerance)
        if share < required:
            raise YoloEdgeError(f"the engine finds only {share:.0%} of the original model's boxes in the test image")
        with np.errstate(all="ignore"):
            expected = candidates.rows()[greedy_nms(candidates.boxes, candidates.classes, suppressing)]
        if _matched_share(expected, survivors.rows(), tolerance) < 1 or _surplus(expected, survivors.rows()):
            raise YoloEdgeError("the engine's NMS keeps other boxes than exact NMS does")
    for slots in _telling_slots(model.batch):
        frames = [as_frame(check.image if slot in slots else np.zeros_like(check.image)) for slot in range(model.batch)]
        answers = backend.detect(frames, unsuppressed)
        if any(_matched_share(check.rows, answers[slot].rows(), tolerance) < required for slot in slots):
            raise YoloEdgeError("the engine mixes up the images of a batch")


def _telling_slots(batch: int) -> List[List[int]]:
    """Sets of a batch's slots. For any two slots, one of the sets has the first and not the second."""
    bits = range((batch - 1).bit_length())
    return [[slot for slot in range(batch) if slot >> bit & 1 == value] for bit in bits for value in (0, 1)]


def _check_channel_order(backend: Backend, check: Check, settings: Settings, tolerance: Tolerance) -> None:
    """Colours can matter less than the tolerance. But an engine that swaps them does better on a swapped image."""
    images = check.image, np.ascontiguousarray(check.image[..., ::-1])
    answers = (backend.detect([as_frame(image)], settings)[0] for image in images)
    as_given, swapped = (np.minimum(_errors(check.rows, answer.rows(), tolerance), 1).mean() for answer in answers)
    if as_given > max(2 * swapped, _NOTABLE_ERROR):
        raise YoloEdgeError("the engine gives the original model's boxes only if red and blue are swapped")


def _surplus(expected: np.ndarray, rows: np.ndarray) -> bool:
    return bool((rows[:, _SCORE] > expected[-1, _SCORE]).sum() > len(expected))


def _errors(expected: np.ndarray, rows: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """For each expected row, how many tolerances away the nearest row is. The comparisons are [expected, found]."""
    if not len(rows):
        return np.full(len(expected), np.inf)
    wanted = expected[:, None]
    with np.errstate(all="ignore"):
        sides = wanted[..., _FAR_CORNER] - wanted[..., _NEAR_CORNER]
        shifts = wanted[..., _CORNERS] - rows[:, _CORNERS]
        ratios = wanted[..., _SCORE] / rows[:, _SCORE]
        of_box = abs(shifts).max(axis=2) / (tolerance.corner * sides.max(axis=2).clip(min=8))
        log_ratios = np.log(ratios)
        of_score = abs(log_ratios) / tolerance.score
        errors = np.maximum(of_box, of_score)
    errors[np.isnan(errors) | (wanted[..., _CLASS] != rows[:, _CLASS])] = np.inf
    return errors.min(axis=1)


def _matched_share(expected: np.ndarray, rows: np.ndarray, tolerance: Tolerance) -> float:
    """Of the expected rows, the share that some row is close to."""
    if not len(rows):
        return 0.0
    matched = _errors(expected, rows, tolerance) <= 1
    # Where scores are nearly equal, a full output may have no room for a box that is right.
    at_the_cut = expected[:, _SCORE] <= rows[-1, _SCORE] * np.exp(tolerance.score)
    crowded_out = ~matched & at_the_cut & (len(rows) == MAX_DETECTIONS)
    return float(matched.sum() / max((~crowded_out).sum(), 1))
