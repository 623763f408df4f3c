"""The heads of YOLOv5u and of YOLOv8 onwards. csrc/head_anchor_free.cuh is their twin.

A cell is a grid position. Its channels are the distances from its centre to the box's left, top, right and bottom
edges, in strides, and then the classes. There is no objectness.
"""

from typing import Dict, NamedTuple, Optional, Tuple

import numpy as np

from yolo_edge.model.heads.layout import Layout, sigmoid

SIDES = 4
MAX_BINS = 64


class AnchorFreeHead(NamedTuple):
    tensor: str
    stride: Tuple[int, int]
    bins: int  # of a side's distribution over the distances 0, 1, 2, ...; with 1, the channel is the distance itself


class AnchorFreeLayout(Layout):
    kind = "anchor-free"
    _table: Optional[np.ndarray] = None

    @property
    def bins(self) -> int:
        return int(self.heads[0].bins)

    @property
    def first_class(self) -> int:
        return SIDES * self.bins

    @property
    def gate_channels(self) -> slice:
        return slice(self.first_class, self.cell_channels)

    def slots(self, head: AnchorFreeHead) -> int:
        return 1

    def scores(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(logits[:, self.first_class :])

    probabilities = scores

    def boxes(self, logits: np.ndarray, cells: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        points, strides = self.constants(cells)
        distances = self._distances(logits).T
        before, after = distances[:2], distances[2:]
        return (points + (after - before) / 2) * strides, (before + after) * strides

    def curvature(self, logits: np.ndarray) -> np.ndarray:
        """That of the training loss: a box matters as far as an object is there."""
        scores = self.scores(logits)
        present = scores.max(axis=1, keepdims=True)
        shares = self._shares(logits).reshape(len(logits), -1) if self.bins > 1 else np.full((1, SIDES), 0.5)
        return np.hstack([present * shares * (1 - shares), scores * (1 - scores)]).astype(np.float32)

    def rules(self) -> Dict[str, bool]:
        return {
            f"1 to {MAX_BINS} bins": 0 < self.bins <= MAX_BINS,
            "as many bins in every head": all(head.bins == self.bins for head in self.heads),
        }

    def summary(self, head: AnchorFreeHead) -> str:
        return f"distributions of {head.bins} bins" if head.bins > 1 else "plain distances"

    def constants(self, cells: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        """The centres of n cells, in cells, and their strides: [2, n] each, across and down."""
        if self._table is None:
            self._table = np.concatenate([self._table_of(head) for head in self.heads])
        columns = self._table.take(cells, 0).T
        return columns[:2], columns[2:]

    def _table_of(self, head: AnchorFreeHead) -> np.ndarray:
        row, column = (index.ravel() for index in np.indices(self.shape(head)[1:]))
        return np.column_stack(np.broadcast_arrays(column + 0.5, row + 0.5, *head.stride)).astype(np.float32)

    def _distances(self, logits: np.ndarray) -> np.ndarray:
        """[n, SIDES]"""
        if self.bins == 1:
            return logits[:, :SIDES]
        return np.einsum("nsb,b->ns", self._shares(logits), np.arange(self.bins, dtype=np.float32))

    def _shares(self, logits: np.ndarray) -> np.ndarray:
        """The softmax over each side's bins, [n, SIDES, bins]."""
        by_side = logits[:, : self.first_class].reshape(-1, SIDES, self.bins)
        weights = np.exp(by_side - by_side.max(axis=2, keepdims=True))
        return weights / weights.sum(axis=2, keepdims=True)
