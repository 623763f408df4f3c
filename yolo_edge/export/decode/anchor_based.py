"""An anchor-based head as ONNX nodes."""

import numpy as np
import onnx_ir as ir

from yolo_edge.export.passes import editing as edit
from yolo_edge.model.heads.anchor_based import CENTRE, OBJECTNESS, SIZE, AnchorLayout
from yolo_edge.model.spec import Model


def decode(graph: ir.Graph, logits: ir.Value, model: Model) -> ir.Value:
    """For a model of that one head."""
    layout = model.layout
    assert isinstance(layout, AnchorLayout)
    (head,), channels, cell = layout.heads, layout.cell_channels, layout.constants(np.arange(layout.cell_count))
    origins, anchors, stride = cell.origin.T[None], cell.anchor.T[None], cell.stride.T[None, :1]

    # A 0 keeps the batch as it comes; a constant there would fix a batched engine at one image.
    planes = edit.add(graph, "Reshape", [logits, np.array([0, layout.slots(head), channels, -1])])
    rows = edit.add(graph, "Transpose", [planes], perm=[0, 1, 3, 2])
    rows = edit.add(graph, "Reshape", [rows, np.array([0, -1, channels])])
    units = edit.add(graph, "Sigmoid", [rows])
    centres = edit.add(graph, "Mul", [edit.part(graph, units, CENTRE, axis=2), stride * np.float32(head.scale_xy)])
    centres = edit.add(graph, "Add", [centres, origins * stride])
    if head.decode == "squared":
        roots = edit.part(graph, units, SIZE, axis=2)
        sizes = edit.add(graph, "Mul", [edit.add(graph, "Mul", [roots, roots]), 4 * anchors])
    else:
        sizes = edit.add(graph, "Mul", [edit.add(graph, "Exp", [edit.part(graph, rows, SIZE, axis=2)]), anchors])
    probabilities = edit.part(graph, units, slice(OBJECTNESS, channels), axis=2)
    return edit.add(graph, "Concat", [centres, sizes, probabilities], axis=2)
