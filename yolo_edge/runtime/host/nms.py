"""Greedy IoU and DIoU suppression on the CPU, by the rule of csrc/nms.cuh.

Boxes are the columns of one table, so that every operation runs along contiguous rows.
"""

from typing import Tuple

import numpy as np

from yolo_edge.model.settings import Settings

_CHUNK = 256
_GROUP, _RANK = 4, 5  # the table's rows after x1, y1, x2, y2. Only boxes of one group suppress each other.


def greedy_nms(boxes: np.ndarray, classes: np.ndarray, settings: Settings) -> np.ndarray:
    """Indices of the survivors among boxes given best first. Works in chunks, and stops once the output is full."""
    table = np.empty((6, len(boxes)), np.float32)
    table[:4], table[_GROUP], table[_RANK] = boxes.T, 0 if settings.agnostic else classes, np.arange(len(boxes))
    kept = _survivors(table[:, :_CHUNK], settings)
    for start in range(_CHUNK, len(boxes), _CHUNK):
        if kept.shape[1] >= settings.max_detections:
            break
        chunk = table[:, start : start + _CHUNK]
        chunk = chunk.compress(_all_but(_conflicts(kept, chunk, settings)[1], chunk.shape[1]), 1)
        kept = np.concatenate([kept, _survivors(chunk, settings)], 1)
    return kept[_RANK, : settings.max_detections].astype(np.intp)


def _survivors(chunk: np.ndarray, settings: Settings) -> np.ndarray:
    """Box n is final after n rounds at the latest, and the only fixed point is the greedy answer."""
    winners, losers = _conflicts(chunk, chunk, settings)
    standing = _all_but(losers, chunk.shape[1])
    while True:
        before, standing = standing, _all_but(losers[standing[winners]], len(standing))
        if standing.tobytes() == before.tobytes():
            return chunk.compress(standing, 1)


def _all_but(indices: np.ndarray, count: int) -> np.ndarray:
    mask = np.ones(count, bool)
    mask[indices] = False
    return mask


def _conflicts(better: np.ndarray, worse: np.ndarray, settings: Settings) -> Tuple[np.ndarray, np.ndarray]:
    """Positions in `better` and in `worse` of each pair in which the first would suppress the second."""
    a, b = better[:, :, None], worse
    pairs = (a[_RANK] < b[_RANK]) & (a[_GROUP] == b[_GROUP])
    pairs &= (a[0] < b[2]) & (b[0] < a[2]) & (a[1] < b[3]) & (b[1] < a[3])
    first, second = np.divmod(pairs.ravel().nonzero()[0], max(pairs.shape[1], 1))
    hits = _suppresses(better[:4].take(first, 1), worse[:4].take(second, 1), settings)
    return first[hits], second[hits]


def _suppresses(a: np.ndarray, b: np.ndarray, settings: Settings) -> np.ndarray:
    """For overlapping boxes as [4, pairs]. The order of the operations is the kernel's."""
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    np.maximum(sides, 0, out=sides)  # plain distances can turn a box inside out, and it then overlaps nothing
    shared = sides[0] * sides[1]
    overlap = shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
    if settings.beta:
        distance = ((a[:2] + a[2:]) - (b[:2] + b[2:])) / 2
        hull = np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])
        ratio = (distance * distance).sum(axis=0) / (hull * hull).sum(axis=0)
        overlap -= (ratio.astype(np.float64) ** float(np.float32(settings.beta))).astype(np.float32)
    return overlap > np.float32(settings.iou)
