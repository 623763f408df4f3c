"""Removing unwanted classes from the heads."""

import numpy as np
import onnx_ir as ir

from yolo_edge.export.passes import editing as edit


def keep_channels(graph: ir.Graph, head: ir.Value, channels: np.ndarray) -> None:
    """Cut the other filters out of the head's convolution. A head that ends otherwise is cut after it."""
    conv = head.producer()
    plain = conv is not None and conv.op_type == "Conv" and edit.attributes(conv).get("group", 1) == 1
    weights = edit.convolution_weights(conv) if conv is not None and plain else None
    if conv is not None and weights is not None:
        inputs = [edit.operand(conv), weights[0][channels], weights[1][channels]]
        narrow = edit.add(graph, "Conv", inputs, **edit.attributes(conv))
    else:
        narrow = edit.add(graph, "Gather", [head, channels], axis=1)
    narrow.name, head.name = head.name, f"{head.name}/all_classes"
    graph.outputs[list(graph.outputs).index(head)] = narrow
