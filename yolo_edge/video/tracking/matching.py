"""Which detection continues which track. Boxes are rows of a centre, a width and a height."""

import math
from typing import List, Tuple

import numpy as np

Pairs = List[Tuple[int, int]]

_DEVIATIONS, _FARTHEST_SIZES, _LARGEST_GROWTH = 3.0, 2.5, 2.0


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU of each pair."""
    a, b = first.T[:, :, None], second.T[:, None, :]
    reach = (a[2:] + b[2:]) / 2 - np.abs(a[:2] - b[:2])
    shorter_sides = np.minimum(a[2:], b[2:])
    sides = reach.clip(0, shorter_sides)
    shared = sides[0] * sides[1]
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


def closeness(tracks: np.ndarray, variances: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """For pairs that need not overlap: 1 for equal boxes, and 0 or less beyond what a track's uncertainty allows."""
    a, b = tracks.T[:, :, None], boxes.T[:, None, :]
    distances = np.hypot(*(a[:2] - b[:2])) / np.sqrt(a[2] * a[3])
    spreads, log_ratios = np.sqrt(variances), np.log(b[2:] / a[2:])
    allowed = (_DEVIATIONS * spreads).clip(max=_FARTHEST_SIZES)[:, None]
    growth = abs(log_ratios).max(axis=0) / math.log(_LARGEST_GROWTH)
    return 1 - np.hypot(distances / allowed, growth)


def best_pairs(likeness: np.ndarray, free_rows: np.ndarray, free_columns: np.ndarray) -> Pairs:
    """Takes pairs of positive likeness, the best first, and marks their rows and columns as no longer free."""
    rows, columns = np.nonzero((likeness > 0) & free_rows[:, None] & free_columns)
    order = np.argsort(-likeness[rows, columns], kind="mergesort")
    pairs = []
    for row, column in zip(rows[order].tolist(), columns[order].tolist()):
        if free_rows[row] and free_columns[column]:
            free_rows[row] = free_columns[column] = False
            pairs.append((row, column))
    return pairs
