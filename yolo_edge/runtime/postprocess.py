"""Decode and NMS on the CPU, by the rules of the CUDA kernels in plugins/csrc."""

from typing import Sequence, Tuple

import numpy as np

from yolo_edge.plugins.structs import CANDIDATES_CAPPED, DETECTIONS_CAPPED, MAX_CANDIDATES, NOT_FINITE, Settings
from yolo_edge.runtime.cpu_graph.objectness import Predictor
from yolo_edge.runtime.detections import Found
from yolo_edge.runtime.heads import LazyHeads, WholeHeads
from yolo_edge.runtime.model import BOX_CHANNELS, Model
from yolo_edge.runtime.nms import greedy_nms


def sigmoid(logits: np.ndarray) -> np.ndarray:
    values = np.negative(logits)
    np.exp(values, values)
    values += 1
    return np.divide(1, values, values)


def cell_table(model: Model) -> np.ndarray:
    """The constants that decode each cell, in the order head, anchor, row, column.

    Columns: the offset of x and y in cells, their strides, the anchor's sides, scale_xy, whether sizes are squared.
    """
    tables = []
    for head in model.heads:
        columns, rows = model.grid(head)
        table = np.empty((len(head.anchors), rows, columns, 8), np.float32)
        shift = (head.scale_xy - 1) / 2
        table[..., 0], table[..., 1] = np.arange(columns) - shift, np.arange(rows)[:, None] - shift
        table[..., 2:4] = head.stride
        table[..., 4:6] = np.reshape(head.anchors, (-1, 1, 1, 2))
        table[..., 6:] = head.scale_xy, head.decode == "squared"
        tables.append(table.reshape(-1, 8))
    return np.concatenate(tables)


class Postprocessor:
    def __init__(self, model: Model, predictors: Sequence[Predictor] = ()) -> None:
        self._cells = cell_table(model)
        self._read = LazyHeads(model, predictors) if predictors else WholeHeads(model)

    def __call__(self, outputs: Sequence[np.ndarray], settings: Settings) -> Found:
        """The boxes in one picture's outputs."""
        with np.errstate(all="ignore"):  # e^t may overflow, and an endless box is clipped later
            cells, logits = self._read(outputs, settings.conf)
            if not len(cells):
                return Found(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.intp), 0)
            return self._from_cells(cells, logits, settings)

    def _from_cells(self, cells: np.ndarray, logits: np.ndarray, settings: Settings) -> Found:
        status = 0 if np.isfinite(logits).all() else NOT_FINITE
        units = sigmoid(logits)
        scores = units[:, BOX_CHANNELS:] * units[:, 4:5]
        candidates = _passing(scores, settings)
        if len(candidates) > MAX_CANDIDATES:
            status |= CANDIDATES_CAPPED
        candidates = _best_first(candidates, scores.take(candidates))
        rows, classes = np.divmod(candidates, scores.shape[1])
        centres, sizes = decode_boxes(logits[:, :4].T.copy(), self._cells.take(cells, 0).T.copy())
        sizes /= 2
        boxes = np.concatenate([centres - sizes, centres + sizes]).take(rows, 1).T
        kept = greedy_nms(boxes, classes, settings)
        if len(kept) == settings.max_detections:
            status |= DETECTIONS_CAPPED
        return Found(boxes[kept], scores.take(candidates[kept]), classes[kept], status)


def _passing(scores: np.ndarray, settings: Settings) -> np.ndarray:
    """Flat indices of the scores above the threshold: all of them, or each row's best."""
    conf = np.float32(settings.conf)
    if settings.multi_label:
        return (scores.ravel() > conf).nonzero()[0]
    best = scores.argmax(1) + np.arange(0, scores.size, scores.shape[1])
    return best[scores.take(best) > conf]


def _best_first(indices: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """By the kernels' key: positive floats order as their bits do, and ties go by cell, then class."""
    keys = indices - (scores.view(np.int32).astype(np.int64) << 32)
    if len(keys) > MAX_CANDIDATES:
        keys = np.partition(keys, MAX_CANDIDATES)[:MAX_CANDIDATES]
    keys.sort()
    return keys & 0xFFFFFFFF


def decode_boxes(logits: np.ndarray, cells: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """Centres and sizes in network pixels, [2, n] each, for box logits [4, n] and the cell table's columns [8, n]."""
    units = sigmoid(logits)
    centres = (units[:2] * cells[6] + cells[:2]) * cells[2:4]
    return centres, np.where(cells[7], 4 * units[2:] ** 2, np.exp(logits[2:])) * cells[4:6]
