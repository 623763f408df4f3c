"""The heads of YOLOv3 to YOLOv7. csrc/head_anchor_based.cuh is their twin."""

import math
from typing import Dict, NamedTuple, Optional, Tuple

import numpy as np

from yolo_edge.model.heads.layout import Layout, sigmoid

DECODES = ("exponential", "squared")  # a side is its anchor's times e^t, or times (2 sigmoid(t))^2
MAX_ANCHORS = 128

# A cell's channels.
CENTRE, SIZE, OBJECTNESS, FIRST_CLASS = slice(0, 2), slice(2, 4), 4, 5


class AnchorHead(NamedTuple):
    tensor: str
    stride: Tuple[int, int]
    anchors: Tuple[Tuple[float, float], ...]  # network pixels
    decode: str
    scale_xy: float


def channel_count(anchor_count: int, class_count: int) -> int:
    return anchor_count * (FIRST_CLASS + class_count)


def class_count(anchor_count: int, channels: int) -> int:
    return channels // anchor_count - FIRST_CLASS


class CellConstants(NamedTuple):
    """For each of n cells: the first three are [2, n], across and down, and the others [n]."""

    origin: np.ndarray  # in cells; where the centre is for a logit of minus infinity
    stride: np.ndarray
    anchor: np.ndarray
    scale_xy: np.ndarray
    is_squared: np.ndarray


class AnchorLayout(Layout):
    kind = "anchor-based"
    first_class = FIRST_CLASS
    gate_channels = slice(OBJECTNESS, OBJECTNESS + 1)
    _table: Optional[np.ndarray] = None

    def slots(self, head: AnchorHead) -> int:
        return len(head.anchors)

    def scores(self, logits: np.ndarray) -> np.ndarray:
        units = sigmoid(logits)
        return units[:, FIRST_CLASS:] * units[:, self.gate_channels]

    def boxes(self, logits: np.ndarray, cells: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        box_logits, cell = logits[:, :OBJECTNESS].T.copy(), self.constants(cells)
        units = sigmoid(box_logits)
        centres = (units[CENTRE] * cell.scale_xy + cell.origin) * cell.stride
        factors = np.where(cell.is_squared, 4 * units[SIZE] ** 2, np.exp(box_logits[SIZE]))
        return centres, factors * cell.anchor

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(logits[:, OBJECTNESS:])

    def curvature(self, logits: np.ndarray) -> np.ndarray:
        """That of the training loss: a box and its classes matter as far as an object is there."""
        units = sigmoid(logits)
        present, weights = units[:, self.gate_channels], units * (1 - units)
        weights[:, :OBJECTNESS] = present
        weights[:, FIRST_CLASS:] *= present
        return weights

    def rules(self) -> Dict[str, bool]:
        anchors = [anchor for head in self.heads for anchor in head.anchors]
        return {
            f"at most {MAX_ANCHORS} anchors": len(anchors) <= MAX_ANCHORS,
            "anchors in every head": all(head.anchors for head in self.heads),
            "anchors with a width and a height": all(len(pair) == 2 for pair in anchors),
            "anchors of 0 or more": all(0 <= side < math.inf for pair in anchors for side in pair),
            "a finite scale_xy": all(math.isfinite(head.scale_xy) for head in self.heads),
            f"a decode among {', '.join(DECODES)}": all(head.decode in DECODES for head in self.heads),
        }

    def summary(self, head: AnchorHead) -> str:
        return f"{len(head.anchors)} anchors, {head.decode} decode, scale_x_y {head.scale_xy:g}"

    def constants(self, cells: np.ndarray) -> CellConstants:
        """From one table, since a frame's time is that of the NumPy calls and not of their few cells."""
        if self._table is None:
            self._table = np.concatenate([self._table_of(head) for head in self.heads])
        columns = self._table.take(cells, 0).T.copy()
        return CellConstants(columns[0:2], columns[2:4], columns[4:6], columns[6], columns[7])

    def _table_of(self, head: AnchorHead) -> np.ndarray:
        columns, rows = self.grid(head)
        anchor, row, column = (index.ravel() for index in np.indices((len(head.anchors), rows, columns)))
        shift = (head.scale_xy - 1) / 2
        anchor_width, anchor_height = np.array(head.anchors)[anchor].T
        origin, is_squared = (column - shift, row - shift), head.decode == "squared"
        fields = np.broadcast_arrays(*origin, *head.stride, anchor_width, anchor_height, head.scale_xy, is_squared)
        return np.column_stack(fields).astype(np.float32)
