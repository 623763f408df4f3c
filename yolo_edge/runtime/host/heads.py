"""Reading from the heads only the cells whose gate channels can pass the threshold.

A reader takes one image's outputs. It gives the numbers of those cells, and a row of logits for each.
"""

import math
from typing import Callable, List, NamedTuple, Sequence, Tuple

import numpy as np

from yolo_edge.model.heads.layout import Layout

Reader = Callable[[Sequence[np.ndarray], float], Tuple[np.ndarray, np.ndarray]]

# A larger product wakes OpenBLAS's threads, which then spin through the next frame and halve the network's speed.
_SINGLE_THREADED_WORK = 1 << 18


def worth_reading(gates: np.ndarray, conf: float) -> np.ndarray:
    """Flat indices of the cells that may pass, and of those whose NaN or infinity must be reported."""
    conf = min(max(conf, 1e-45), 0.999)
    floor = math.log(conf / (1 - conf)) - 0.01  # safely below every logit whose sigmoid exceeds conf
    values = gates.ravel()
    return ((values > floor) | ~np.isfinite(values)).nonzero()[0]


class Predictor(NamedTuple):
    """A head's last convolution, left out of the graph so that it can be applied to chosen cells only."""

    kernels: np.ndarray  # [slots, features, cell channels]
    biases: np.ndarray  # [slots, cell channels]


class WholeHeads:
    """For outputs that hold every logit."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def __call__(self, heads: Sequence[np.ndarray], conf: float) -> Tuple[np.ndarray, np.ndarray]:
        cells, logits, first_cell = [], [], 0
        for planes in map(self._layout.planes, heads):
            gates = planes[:, self._layout.gate_channels].max(axis=1)
            chosen = worth_reading(gates, conf)
            slots, positions = np.divmod(chosen, planes.shape[2])
            cells.append(chosen + first_cell)
            logits.append(planes[slots, :, positions])
            first_cell += gates.size
        return np.concatenate(cells), np.concatenate(logits).astype(np.float32, copy=False)


class LazyHeads:
    """For the outputs of `keep_only_objectness`. Computes the logits that the graph left out."""

    def __init__(self, layout: Layout, predictors: Sequence[Predictor]) -> None:
        self._planes: List[Tuple[int, np.ndarray, int]] = []  # for each slot: its head, kernel, and rows a product
        self._gate = layout.gate_channels.start
        positions = []
        for number, (head, predictor) in enumerate(zip(layout.heads, predictors)):
            for kernel in predictor.kernels:
                self._planes.append((number, kernel, max(_SINGLE_THREADED_WORK // kernel.size, 1)))
                positions.append(np.arange(np.prod(layout.grid(head))))
        self._positions = np.concatenate(positions)
        self._starts = np.cumsum([0, *map(len, positions)])
        self._biases = np.concatenate([predictor.biases for predictor in predictors])

    def __call__(self, outputs: Sequence[np.ndarray], conf: float) -> Tuple[np.ndarray, np.ndarray]:
        objectness, *features = outputs
        cells = worth_reading(objectness, conf)
        logits = np.empty((len(cells), self._biases.shape[1]), np.float32)
        if len(cells):
            positions, bounds = self._positions[cells], cells.searchsorted(self._starts)
            rows = [grid.reshape(-1, grid.shape[2]) for grid in features]
            for (head, kernel, step), first, end in zip(self._planes, bounds.tolist(), bounds[1:].tolist()):
                for start in range(first, end, step):
                    part = slice(start, min(start + step, end))
                    rows[head].take(positions[part], 0).dot(kernel, logits[part])
            logits += self._biases.repeat(bounds[1:] - bounds[:-1], 0)
            logits[:, self._gate] = objectness[cells]
        return cells, logits
