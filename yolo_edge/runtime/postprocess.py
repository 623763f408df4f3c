"""Decode and NMS on the CPU, by the rules of the CUDA kernels in plugins/csrc."""

from typing import Optional, Sequence, Tuple

import numpy as np

from yolo_edge.plugins.structs import CANDIDATES_CAPPED, DETECTIONS_CAPPED, MAX_CANDIDATES, NOT_FINITE, Settings
from yolo_edge.runtime.cpu_graph import Predictor
from yolo_edge.runtime.detections import Found
from yolo_edge.runtime.heads import objectness_floor, read_lazily, read_whole
from yolo_edge.runtime.model import BOX_CHANNELS, Model

_CHUNK = 256


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))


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
    def __init__(self, model: Model, predictors: Sequence[Optional[Predictor]] = ()) -> None:
        self._cells = cell_table(model)
        self._channels = BOX_CHANNELS + len(model.class_ids)
        counts = [len(head.anchors) * int(np.prod(model.grid(head))) for head in model.heads]
        self._heads = list(zip(np.cumsum([0, *counts]).tolist(), predictors or [None] * len(counts)))

    def __call__(self, outputs: Sequence[np.ndarray], settings: Settings) -> Found:
        """The boxes in one picture's outputs: one for each head, or two for a head with a predictor."""
        floor, remaining = objectness_floor(settings.conf), iter(outputs)
        cells, logits = [], []
        for first_cell, predictor in self._heads:
            if predictor is None:
                numbers, rows = read_whole(next(remaining), self._channels, floor)
            else:
                numbers, rows = read_lazily(next(remaining), next(remaining), predictor, floor)
            if len(numbers):
                cells.append(numbers + first_cell)
                logits.append(rows)
        if not cells:
            return Found(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.intp), 0)
        return self._from_cells(np.concatenate(cells), np.concatenate(logits), settings)

    def _from_cells(self, cells: np.ndarray, logits: np.ndarray, settings: Settings) -> Found:
        status = 0 if np.isfinite(logits).all() else NOT_FINITE
        with np.errstate(all="ignore"):  # e^t may overflow, and an endless box is clipped later
            logits = logits.astype(np.float32, copy=False)
            rows, classes, scores = _score(logits, settings)
            if len(scores) > MAX_CANDIDATES:
                status |= CANDIDATES_CAPPED
            order = _best_first(scores)
            centres, sizes = decode_boxes(logits, self._cells[cells])
            boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1)[rows[order]]
            kept = greedy_nms(boxes, classes[order], settings)
        if len(kept) == settings.max_detections:
            status |= DETECTIONS_CAPPED
        return Found(boxes[kept], scores[order[kept]], classes[order[kept]], status)


def _score(logits: np.ndarray, settings: Settings) -> Tuple[np.ndarray, np.ndarray, np.ndarray]:
    probabilities = sigmoid(logits[:, 4:])
    scores = probabilities[:, :1] * probabilities[:, 1:]
    conf = np.float32(settings.conf)
    if settings.multi_label:
        rows, classes = np.nonzero(scores > conf)
    else:
        rows = np.flatnonzero(scores.max(axis=1) > conf)
        classes = scores[rows].argmax(axis=1)
    return rows, classes, scores[rows, classes]


def _best_first(scores: np.ndarray) -> np.ndarray:
    """A stable sort, so that ties stay in the order of cell, then class."""
    if len(scores) <= MAX_CANDIDATES:
        return np.argsort(-scores, kind="mergesort")
    best = np.flatnonzero(scores >= np.partition(scores, -MAX_CANDIDATES)[-MAX_CANDIDATES])
    return best[np.argsort(-scores[best], kind="mergesort")[:MAX_CANDIDATES]]


def decode_boxes(logits: np.ndarray, cells: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """Centres and sizes in network pixels, for rows of logits and their rows of the cell table."""
    units = sigmoid(logits[:, :4])
    centres = (units[:, :2] * cells[:, 6:7] + cells[:, :2]) * cells[:, 2:4]
    return centres, np.where(cells[:, 7:], 4 * units[:, 2:] ** 2, np.exp(logits[:, 2:4])) * cells[:, 4:6]


def greedy_nms(boxes: np.ndarray, classes: np.ndarray, settings: Settings) -> np.ndarray:
    """Indices of the survivors among boxes given best first. Works in chunks, and stops once the output is full."""
    kept = np.empty(0, np.intp)
    for start in range(0, len(boxes), _CHUNK):
        chunk = np.arange(start, min(start + _CHUNK, len(boxes)))
        if len(kept):
            chunk = np.delete(chunk, _conflicts(boxes, classes, kept, chunk, settings)[1])
        winners, losers = _conflicts(boxes, classes, chunk, chunk, settings)
        # Box n is final after n rounds at the latest, and the only fixed point is the greedy answer.
        standing = np.ones(len(chunk), bool)
        while True:
            before, standing = standing, np.ones(len(chunk), bool)
            standing[losers[before[winners]]] = False
            if (standing == before).all():
                break
        kept = np.concatenate([kept, chunk[standing]])
        if len(kept) >= settings.max_detections:
            break
    return kept[: settings.max_detections]


def _conflicts(
    boxes: np.ndarray, classes: np.ndarray, better: np.ndarray, worse: np.ndarray, settings: Settings
) -> Tuple[np.ndarray, np.ndarray]:
    """Positions in `better` and in `worse` of each pair in which the first would suppress the second."""
    a, b = boxes[better].T[:, :, None], boxes[worse].T
    pairs = (better[:, None] < worse) & (a[0] < b[2]) & (b[0] < a[2]) & (a[1] < b[3]) & (b[1] < a[3])
    if not settings.agnostic:
        pairs &= classes[better][:, None] == classes[worse]
    first, second = np.divmod(np.flatnonzero(pairs), max(len(worse), 1))
    hits = _suppresses(a[:, first, 0], b[:, second], settings)
    return first[hits], second[hits]


def _suppresses(a: np.ndarray, b: np.ndarray, settings: Settings) -> np.ndarray:
    """For overlapping boxes as [4, pairs]. The order of the operations is the kernel's."""
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    shared = sides[0] * sides[1]
    overlap = shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
    if settings.beta:
        distance = ((a[:2] + a[2:]) - (b[:2] + b[2:])) / 2
        hull = np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])
        ratio = (distance * distance).sum(axis=0) / (hull * hull).sum(axis=0)
        overlap -= (ratio.astype(np.float64) ** float(np.float32(settings.beta))).astype(np.float32)
    return overlap > np.float32(settings.iou)
