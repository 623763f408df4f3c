"""An anchor-free head as ONNX nodes."""

import numpy as np
import onnx_ir as ir

from yolo_edge.export.passes import editing as edit
from yolo_edge.model.heads.anchor_free import SIDES, AnchorFreeLayout
from yolo_edge.model.spec import Model


def decode(graph: ir.Graph, logits: ir.Value, model: Model) -> ir.Value:
    """For a model of that one head."""
    layout = model.layout
    assert isinstance(layout, AnchorFreeLayout)
    points, strides = (pairs.T[None] for pairs in layout.constants(np.arange(layout.cell_count)))
    stride = strides[:, :1]

    # A 0 keeps the batch as it comes; a constant there would fix a batched engine at one image.
    planes = edit.add(graph, "Reshape", [logits, np.array([0, layout.cell_channels, -1])])
    rows = edit.add(graph, "Transpose", [planes], perm=[0, 2, 1])
    distances = edit.part(graph, rows, slice(0, layout.first_class), axis=2)
    if layout.bins > 1:
        by_side = edit.add(graph, "Reshape", [distances, np.array([0, 0, SIDES, layout.bins])])
        shares = edit.add(graph, "Softmax", [by_side], axis=3)
        moments = edit.add(graph, "Mul", [shares, np.arange(layout.bins, dtype=np.float32)])
        distances = edit.add(graph, "ReduceSum", [moments, np.array([3])], keepdims=0)
    before, after = (edit.part(graph, distances, pair, axis=2) for pair in (slice(0, 2), slice(2, 4)))
    shifts = edit.add(graph, "Mul", [edit.add(graph, "Sub", [after, before]), stride / 2])
    centres = edit.add(graph, "Add", [shifts, points * stride])
    sizes = edit.add(graph, "Mul", [edit.add(graph, "Add", [before, after]), stride])
    scores = edit.add(graph, "Sigmoid", [edit.part(graph, rows, layout.gate_channels, axis=2)])
    return edit.add(graph, "Concat", [centres, sizes, scores], axis=2)
