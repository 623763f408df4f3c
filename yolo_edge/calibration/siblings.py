"""Parting the sibling convolutions that exports of 0.1 merged, so that each gets a scale of its own."""

import itertools

import onnx_ir as ir

from yolo_edge.export.passes import editing as edit

_PREFIX = "siblings/"  # of the Split after each merged convolution and its activation


def part_siblings(graph: ir.Graph) -> None:
    for split in edit.nodes(graph, "Split"):
        if not str(split.name).startswith(_PREFIX):
            continue
        conv = _convolution_before(split)
        weights, widths = edit.convolution_weights(conv), edit.array(split, 1)
        assert weights is not None and widths is not None
        activation = edit.activation_after(conv.outputs[0])
        bounds = itertools.pairwise([0, *widths.cumsum()])
        for part, (start, end) in zip(split.outputs, bounds):
            own = [values[start:end] for values in weights]
            raw = edit.add(graph, "Conv", [edit.operand(conv), *own], **edit.attributes(conv))
            edit.substitute(part, edit.activate(graph, raw, activation))


def _convolution_before(node: ir.Node) -> ir.Node:
    while node.op_type != "Conv":
        maker = edit.operand(node).producer()
        assert maker is not None
        node = maker
    return node
