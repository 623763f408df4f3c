"""Anchors for a dataset's boxes: k-means, and then a genetic search."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from yolo_edge.export.network import HeadSpec

MAX_RATIO = 4  # between a side of a box and that of an anchor which learns it: the squared decode's reach
_MOST_BOXES = 2000
_STARTS, _ROUNDS, _GENERATIONS, _OFFSPRING = 4, 15, 100, 8


def mismatch(sides: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """[boxes, anchors]: the larger of the factors by which the widths and the heights differ."""
    ratios = sides[:, None] / anchors.clip(min=1e-3)
    worst = np.maximum(ratios, 1 / ratios)
    return np.maximum(worst[..., 0], worst[..., 1])


def share_covered(sides: np.ndarray, heads: Sequence[HeadSpec]) -> float:
    anchors = np.concatenate([head.anchors for head in heads])
    return float((mismatch(sides, anchors).min(axis=1) < MAX_RATIO).mean())


def with_fitted_anchors(heads: Sequence[HeadSpec], sides: np.ndarray, random: np.random.Generator) -> list[HeadSpec]:
    """The smallest anchors go to the finest head. They are whole pixels, as in a cfg."""
    sides = random.permutation(sides)[:_MOST_BOXES].clip(min=1)
    count, fitness = sum(len(head.anchors) for head in heads), partial(_fitness, sides)
    anchors = max((_k_means(sides, count, random) for _ in range(_STARTS)), key=fitness)
    for _ in range(_GENERATIONS):
        anchors = max([anchors, *_mutations(anchors, random)], key=fitness)
    remaining = sorted(anchors.round().clip(min=1).tolist(), key=np.prod)
    fitted = list(heads)
    for index in sorted(range(len(heads)), key=lambda index: heads[index].strides):
        own = len(heads[index].anchors)
        fitted[index], remaining = replace(heads[index], anchors=remaining[:own]), remaining[own:]
    return fitted


def _k_means(sides: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """On logarithms, so that small boxes count as much as large ones. It starts as k-means++ does."""
    anchors = sides[:1].astype(np.float64)
    while len(anchors) < count:
        distances = np.log(mismatch(sides, anchors).min(axis=1)) ** 2 + 1e-9
        anchors = np.vstack([anchors, random.choice(sides, p=distances / distances.sum())])
    for _ in range(_ROUNDS):
        nearest = mismatch(sides, anchors).argmin(axis=1)
        for cluster in np.unique(nearest):
            log_sides = np.log(sides[nearest == cluster])
            anchors[cluster] = np.exp(log_sides.mean(axis=0))
    return anchors


def _fitness(sides: np.ndarray, anchors: np.ndarray) -> float:
    best = mismatch(sides, anchors).min(axis=1)
    return float(((best < MAX_RATIO) / best).mean())


def _mutations(anchors: np.ndarray, random: np.random.Generator) -> np.ndarray:
    shape = _OFFSPRING, *anchors.shape
    return anchors * np.exp(random.normal(0, 0.15, shape) * (random.random(shape) < 0.25))
