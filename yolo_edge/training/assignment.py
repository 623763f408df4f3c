"""Which cells of the heads learn which boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolo_edge.data.examples import CERTAINTY, CORNERS
from yolo_edge.model.heads.anchor_based import AnchorHead
from yolo_edge.training.anchors import MAX_RATIO, mismatch

# A cell of a coarser head spans several smaller objects, and would learn a box that lies between them.
_SMALLEST_IN_CELLS = 0.75
_MARGIN = 0.3  # cells: how far outside a box the centre of a neighbouring cell may lie


class Targets(NamedTuple):
    """Of one head for one batch. The first three have a row for each cell that learns a box."""

    cells: Tensor  # image, row, column and anchor; no two are the same
    boxes: Tensor  # as in an Example
    anchors: Tensor
    background: Tensor  # [images, rows, columns]: false where an ignored box lies

    def to(self, device: torch.device) -> Targets:
        return Targets(*(tensor.to(device, non_blocking=True) for tensor in self))


def assign(boxes: Sequence[np.ndarray], heads: Sequence[AnchorHead], size: tuple[int, int]) -> list[Targets]:
    """A box is learnt by every anchor of about its shape, and by the closest anchor if there is none."""
    images = np.repeat(np.arange(len(boxes)), [len(own) for own in boxes])
    rows = np.concatenate(boxes)
    wanted = rows[:, CERTAINTY] > 0
    sides = rows[wanted, 2:4] - rows[wanted, :2]
    finest = min(head.stride for head in heads)
    ratios = [mismatch(sides, np.array(head.anchors)) for head in heads]
    for head, own_ratios in zip(heads, ratios):
        if head.stride != finest:
            own_ratios[(sides < np.multiply(head.stride, _SMALLEST_IN_CELLS)).any(axis=1)] = np.inf
    closest = np.hstack(ratios).min(axis=1, keepdims=True)
    targets = []
    for head, own_ratios in zip(heads, ratios):
        grid = size[0] // head.stride[0], size[1] // head.stride[1]
        box, anchor = np.nonzero((own_ratios < MAX_RATIO) | (own_ratios == closest))
        cells, chosen = _cells(head, grid, images[wanted][box], rows[wanted][box], anchor)
        background = _background(head, (len(boxes), grid[1], grid[0]), images[~wanted], rows[~wanted])
        anchors = np.array(head.anchors, np.float32)[cells[:, 3]]
        targets.append(Targets(*map(torch.from_numpy, (cells, chosen, anchors, background))))
    return targets


def _cells(
    head: AnchorHead, grid: tuple[int, int], images: np.ndarray, boxes: np.ndarray, anchors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The cell of each centre, and its two nearest neighbours if they lie at the box and the decode reaches it."""
    centres = (boxes[:, :2] + boxes[:, 2:4]) / 2 / head.stride
    own = np.floor(centres).astype(np.int64)
    toward = np.where(centres - own < 0.5, -1, 1)
    positions = np.concatenate([own, own + toward * (1, 0), own + toward * (0, 1)])
    pairs = np.tile(np.arange(len(own)), 3)
    offsets = np.abs(centres[pairs] - positions - 0.5)
    halves = (boxes[pairs, 2:4] - boxes[pairs, :2]) / 2 / head.stride
    reach = np.minimum(halves + _MARGIN, head.scale_xy / 2).clip(min=0.5)
    usable = ((offsets <= reach) & (positions >= 0) & (positions < grid)).all(axis=1)
    # Where two boxes want one cell, the nearer has it.
    nearest_first = np.flatnonzero(usable)[np.argsort(np.hypot(*offsets[usable].T), kind="stable")]
    cells = np.column_stack([images[pairs], positions[:, ::-1], anchors[pairs]])[nearest_first]
    numbers = np.ravel_multi_index(tuple(cells.T), (images.max(initial=0) + 1, *grid[::-1], len(head.anchors)))
    first = np.unique(numbers, return_index=True)[1]
    return cells[first], boxes[pairs[nearest_first[first]]]


def _background(head: AnchorHead, shape: tuple[int, int, int], images: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    background = np.ones(shape, bool)
    spans = ignored[:, CORNERS] / (head.stride * 2)
    for image, (left, top), (right, bottom) in zip(images, spans[:, :2].astype(int), np.ceil(spans[:, 2:]).astype(int)):
        background[image, top:bottom, left:right] = False
    return background
