"""Reading from a head only the cells whose objectness can pass the threshold."""

import math
from typing import Tuple

import numpy as np

from yolo_edge.runtime.cpu_graph import Predictor

# A larger product wakes OpenBLAS's threads, which then spin through the next frame and halve the network's speed.
_SINGLE_THREADED_WORK = 1 << 18


def objectness_floor(conf: float) -> float:
    """A logit safely below every one whose sigmoid exceeds `conf`."""
    conf = min(max(conf, 1e-45), 0.999)
    return math.log(conf / (1 - conf)) - 0.01


def _worth_reading(objectness: np.ndarray, floor: float) -> np.ndarray:
    """Flat indices of the cells that may pass, and of those whose NaN or infinity must be reported."""
    values = objectness.ravel()
    return ((values > floor) | ~np.isfinite(values)).nonzero()[0]


def read_whole(head: np.ndarray, channels: int, floor: float) -> Tuple[np.ndarray, np.ndarray]:
    """The numbers of those cells, and a row of logits for each."""
    planes = head.reshape(-1, channels, head.shape[-2] * head.shape[-1])
    cells = _worth_reading(planes[:, 4], floor)
    anchors, positions = np.divmod(cells, planes.shape[2])
    return cells, planes[anchors, :, positions]


def read_lazily(
    objectness: np.ndarray, features: np.ndarray, predictor: Predictor, floor: float
) -> Tuple[np.ndarray, np.ndarray]:
    """The same, computing the logits that the graph left out."""
    cells = _worth_reading(objectness, floor)
    logits = np.empty((len(cells), predictor.biases.shape[1]), np.float32)
    if len(cells):
        columns = features.reshape(len(features), -1)
        anchors, positions = np.divmod(cells, columns.shape[1])
        bounds = anchors.searchsorted(np.arange(len(objectness) + 1)).tolist()
        chosen = columns.take(positions, axis=1).T
        step = max(_SINGLE_THREADED_WORK // predictor.kernels[0].size, 1)
        for kernel, first, end in zip(predictor.kernels, bounds, bounds[1:]):
            for start in range(first, end, step):
                rows = slice(start, min(start + step, end))
                np.dot(chosen[rows], kernel, out=logits[rows])
        logits += predictor.biases[anchors]
        logits[:, 4] = objectness.take(cells)
    return cells, logits
