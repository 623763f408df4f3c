"""The decode inside the ONNX graph, which gives any consumer boxes."""

import numpy as np
import onnx_ir as ir

from yolo_edge.export.passes import editing as edit
from yolo_edge.runtime.model import BOX_CHANNELS, Head, Model
from yolo_edge.runtime.onnx_file import DECODE_PREFIX
from yolo_edge.runtime.postprocess import cell_table

OUTPUT_NAME = "predictions"


def add_decode(graph: ir.Graph, model: Model) -> None:
    """Make the one output [batch, cells, 5 + classes]: centre and size in network pixels, then probabilities."""
    batch: int | str = "batch" if model.batch > 1 else 1
    network_nodes, network_constants = set(graph), set(graph.initializers)
    rows = []
    for logits, head in zip(graph.outputs, model.heads):
        logits.shape, logits.dtype = ir.Shape([batch, *model.head_shape(head)]), ir.DataType.FLOAT
        rows.append(_decode_head(graph, logits, head, model))
    predictions = edit.add(graph, "Concat", rows, axis=1)

    for index, node in enumerate(node for node in graph if node not in network_nodes):
        node.name = f"{DECODE_PREFIX}{node.op_type}_{index}"
    for name in set(graph.initializers) - network_constants:
        graph.initializers[name].name = DECODE_PREFIX + name
    predictions.name, predictions.dtype = OUTPUT_NAME, ir.DataType.FLOAT
    predictions.shape = ir.Shape([batch, len(cell_table(model)), BOX_CHANNELS + len(model.class_ids)])
    graph.outputs.clear()
    graph.outputs.append(predictions)


def _decode_head(graph: ir.Graph, logits: ir.Value, head: Head, model: Model) -> ir.Value:
    channels = BOX_CHANNELS + len(model.class_ids)
    cells = cell_table(model._replace(heads=(head,)))[None]
    offsets, strides, anchors = cells[..., :2], cells[:, :1, 2:4], cells[..., 4:6]

    def columns(rows: ir.Value, start: int, end: int) -> ir.Value:
        return edit.add(graph, "Slice", [rows, np.array([start]), np.array([end]), np.array([2])])

    # A 0 keeps the batch as it comes; a constant there would fix a batched engine at one picture.
    planes = edit.add(graph, "Reshape", [logits, np.array([0, len(head.anchors), channels, -1])])
    rows = edit.add(graph, "Transpose", [planes], perm=[0, 1, 3, 2])
    rows = edit.add(graph, "Reshape", [rows, np.array([0, -1, channels])])
    units = edit.add(graph, "Sigmoid", [rows])
    centres = edit.add(graph, "Mul", [columns(units, 0, 2), strides * np.float32(head.scale_xy)])
    centres = edit.add(graph, "Add", [centres, offsets * strides])
    if head.decode == "squared":
        roots = columns(units, 2, 4)
        sizes = edit.add(graph, "Mul", [edit.add(graph, "Mul", [roots, roots]), 4 * anchors])
    else:
        sizes = edit.add(graph, "Mul", [edit.add(graph, "Exp", [columns(rows, 2, 4)]), anchors])
    return edit.add(graph, "Concat", [centres, sizes, columns(units, 4, channels)], axis=2)
