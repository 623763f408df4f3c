"""Recovering how the heads are decoded. A reading counts only if it gives every box and score that the file gives."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.export import verify
from yolo_edge.export.network import AnchorFreeSpec, AnyHeadSpec, HeadSpec
from yolo_edge.export.readers.onnx.branches import Level
from yolo_edge.model.heads import anchor_based
from yolo_edge.model.heads.anchor_based import CENTRE, DECODES, OBJECTNESS, SIZE
from yolo_edge.model.heads.anchor_free import SIDES
from yolo_edge.model.heads.layout import sigmoid
from yolo_edge.model.spec import MAX_HEADS, Model

_DECIMALS = 3  # of an anchor or a scale, which a fit gives with the noise of float32


class Reading(NamedTuple):
    levels: Sequence[Level]  # each with its branches in the order of the head's channels
    heads: Sequence[AnyHeadSpec]
    class_count: int
    scores_by_objectness: bool = False  # the class channel is ignored, as YOLOv7 does with a single class


def prove(levels: Sequence[Level], results: Sequence[np.ndarray], frame: Model) -> Reading:
    """`results` are the file's own for the image that gave the levels' logits. `frame` has the input's size."""
    if len(levels) > MAX_HEADS or {len(level) for level in levels} not in ({1}, {2}):
        shapes = [branch.logits.shape for level in levels for branch in level]
        raise YoloEdgeError(f"its last convolutions give {shapes[:12]}, which are not the heads of a YOLO")
    tables = list(_tables(results, positions=sum(level[0].logits[0].size for level in levels)))
    if not tables:
        raise YoloEdgeError(
            "no output holds a decoded box for each cell, so its strides and anchors cannot be proved; "
            "export it with its decode (in YOLOv7, --grid)"
        )
    differing = "boxes"
    for boxes, order in itertools.product(_box_columns(tables), (levels, levels[::-1])):
        readings = _with_anchors(order, boxes, frame) if len(order[0]) == 1 else _without_anchors(order, frame)
        for reading in readings:
            model, logits = _as_model(reading, frame), [_logits(level) for level in reading.levels]
            if len(boxes) != model.layout.cell_count or not _boxes_agree(boxes, model, logits):
                continue
            differing, rows = "scores", model.layout.rows(logits)
            if any(_holds(tables, scores, logits) for scores in _score_forms(model, rows)):
                return reading
            has_one_class = isinstance(reading.heads[0], HeadSpec) and reading.class_count == 1
            if has_one_class and _holds(tables, sigmoid(rows[:, [OBJECTNESS]]), logits):
                return reading._replace(scores_by_objectness=True)
    raise YoloEdgeError(
        f"its {differing} do not follow from its heads by the decode of YOLOv3 to YOLOv7 or that of YOLOv8 onwards, "
        "so an export could not be proved to give the same"
    )


def _tables(results: Sequence[np.ndarray], positions: int) -> Iterator[np.ndarray]:
    """Each way to see a result as a row for each cell. Any other axis but the columns is the batch."""
    for result in results:
        if not isinstance(result, np.ndarray) or result.dtype != np.float32 or not result.size or result.ndim > 3:
            continue
        table = result[0] if result.ndim == 3 else np.atleast_2d(result)
        yield from (rows for rows in (table, table.T) if len(rows) % positions == 0)


def _box_columns(tables: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Centres and sizes, if a table starts with those and if it starts with corners."""
    for table in tables:
        if table.shape[1] >= SIDES:
            first, second = table[:, :2], table[:, 2:4]
            yield table[:, :4]
            yield np.hstack([(first + second) / 2, second - first])


def _logits(level: Level) -> np.ndarray:
    return np.concatenate([branch.logits for branch in level])


def _stride(level: Level, frame: Model) -> tuple[int, int]:
    _, rows, columns = level[0].logits.shape
    if frame.width % columns or frame.height % rows:
        raise YoloEdgeError(f"its grid of {columns}x{rows} does not divide its input of {frame.width}x{frame.height}")
    return frame.width // columns, frame.height // rows


def _without_anchors(levels: Sequence[Level], frame: Model) -> Iterator[Reading]:
    """Either branch of a level may be the box's."""
    for pairs in itertools.product(*(itertools.permutations(level) for level in levels)):
        (box_channels, class_count), *others = {(len(box.logits), len(classes.logits)) for box, classes in pairs}
        if not others and box_channels % SIDES == 0:
            heads = [AnchorFreeSpec(_stride(level, frame), box_channels // SIDES) for level in pairs]
            yield Reading(pairs, heads, class_count)


def _with_anchors(levels: Sequence[Level], boxes: np.ndarray, frame: Model) -> Iterator[Reading]:
    positions = [level[0].logits[0].size for level in levels]
    anchor_count = len(boxes) // sum(positions)
    channels, *others = {len(level[0].logits) for level in levels}
    class_count = anchor_based.class_count(anchor_count, channels)
    if others or class_count < 1 or channels % anchor_count:
        return
    shares = np.split(boxes, np.cumsum(positions)[:-1] * anchor_count)
    for decode in DECODES:
        heads = [_fitted(level, share, anchor_count, decode, frame) for level, share in zip(levels, shares)]
        yield Reading(levels, heads, class_count)


def _fitted(level: Level, boxes: np.ndarray, anchor_count: int, decode: str, frame: Model) -> HeadSpec:
    """The anchors and the scale that come nearest to a level's boxes, by their ratio to those of a unit head."""
    logits, stride = _logits(level), _stride(level, frame)
    unit = HeadSpec(stride, [(1, 1)] * anchor_count, decode, scale_xy=1)
    layout = _as_model(Reading([level], [unit], anchor_based.class_count(anchor_count, len(logits))), frame).layout
    with np.errstate(all="ignore"):
        unit_boxes = layout.predictions([logits])
        ratios = (boxes[:, SIZE] / unit_boxes[:, SIZE]).reshape(anchor_count, -1, 2)
        anchors = np.median(np.nan_to_num(ratios), axis=1).astype(np.float64)
        # Each unit of scale_xy above 1 moves a centre by its offset from the middle of its cell.
        offsets = sigmoid(layout.rows([logits])[:, CENTRE]).astype(np.float64) - 0.5
        moves = (boxes[:, CENTRE] - unit_boxes[:, CENTRE]) / stride
        scale_xy = 1 + np.sum(moves * offsets) / np.sum(offsets**2)
    return HeadSpec(stride, anchors.round(_DECIMALS).tolist(), decode, round(float(scale_xy), _DECIMALS))


def _as_model(reading: Reading, frame: Model) -> Model:
    heads = tuple(spec.as_head("") for spec in reading.heads)
    return frame._replace(heads=heads, class_ids=tuple(range(reading.class_count)))


def _boxes_agree(boxes: np.ndarray, model: Model, logits: Sequence[np.ndarray]) -> bool:
    with np.errstate(over="ignore"):
        probabilities = model.layout.probabilities(model.layout.rows(logits))
    return verify.disagreement(np.hstack([boxes, probabilities]), model, logits) is None


def _score_forms(model: Model, rows: np.ndarray) -> list[np.ndarray]:
    """What exporters give after the box, or hand to their NMS."""
    with np.errstate(over="ignore"):
        probabilities, scores = model.layout.probabilities(rows), model.layout.scores(rows)
    certain_object = np.ones((len(rows), 1), np.float32)  # YOLOv6 keeps a column for the objectness that it lacks
    return [probabilities, scores, scores.max(axis=1, keepdims=True), np.hstack([certain_object, scores])]


def _holds(tables: Sequence[np.ndarray], scores: np.ndarray, logits: Sequence[np.ndarray]) -> bool:
    """Whether some table is these scores, alone or after a box."""
    candidates = [part for table in tables for part in (table, table[:, SIDES:]) if part.shape == scores.shape]
    return any(verify.scores_agree(candidate, scores, logits) for candidate in candidates)
