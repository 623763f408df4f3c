"""Removing unwanted classes from the heads."""

import numpy as np
import onnx_ir as ir

from yolo_edge.export.passes import editing as edit


def keep_channels(graph: ir.Graph, head: ir.Value, channels: np.ndarray) -> None:
    """Cut the other filters out of the head's convolutions. A head that ends otherwise is cut after it."""
    narrow = _narrowed(graph, head, channels)
    narrow.name, head.name = head.name, f"{head.name}/all_classes"
    graph.outputs[list(graph.outputs).index(head)] = narrow


def _narrowed(graph: ir.Graph, value: ir.Value, channels: np.ndarray) -> ir.Value:
    """`channels` are in rising order."""
    concat, conv = edit.maker(value, "Concat"), edit.maker(value, "Conv")
    if conv is not None and edit.attributes(conv).get("group", 1) == 1 and (weights := edit.convolution_weights(conv)):
        inputs = [edit.operand(conv), weights[0][channels], weights[1][channels]]
        return edit.add(graph, "Conv", inputs, **edit.attributes(conv))
    if concat is not None and edit.attributes(concat)["axis"] == 1:
        branches = [edit.operand(concat, index) for index in range(len(concat.inputs))]
        widths = [edit.size(branch, axis=1) or 0 for branch in branches]
        if all(widths):
            starts = np.cumsum([0, *widths[:-1]])
            shares = np.split(channels, channels.searchsorted(starts[1:]))
            parts = [_narrowed(graph, b, own - start) for b, own, start in zip(branches, shares, starts) if len(own)]
            return edit.add(graph, "Concat", parts, axis=1)
    return edit.add(graph, "Gather", [value, channels], axis=1)
