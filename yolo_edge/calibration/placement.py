"""Which tensors are INT8, and which of them must share a scale, so that TensorRT keeps whole chains in INT8."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import onnx_ir as ir

from yolo_edge.export.passes import editing as edit

# These only move or pick values, so they run on INT8 as it is if their two sides have one scale.
_MOVERS = {"Concat", "MaxPool", "Resize", "Split", "Slice"}


@dataclass(eq=False)
class Group:
    """Tensors with one scale."""

    sources: list[ir.Value] = field(default_factory=list)  # where the rounding happens
    convs: list[ir.Node] = field(default_factory=list)  # that read one of the tensors


def _data_inputs(node: ir.Node) -> list[ir.Value]:
    return [edit.operand(node, index) for index in range(len(node.inputs) if node.op_type == "Concat" else 1)]


def _sources(value: ir.Value) -> list[ir.Value]:
    """The computed tensors whose values `value` holds."""
    found: dict[ir.Value, None] = {}
    pending = [value]
    while pending:
        value = pending.pop()
        node = value.producer()
        if node is not None and node.op_type in _MOVERS and edit.attributes(node).get("mode", "nearest") == "nearest":
            pending += _data_inputs(node)
        else:
            found[value] = None
    return list(found)


def find_groups(graph: ir.Graph) -> list[Group]:
    order = {value: index for index, node in enumerate(graph) for value in node.outputs}
    group_of: dict[ir.Value, Group] = {}

    def join(values: Iterable[ir.Value]) -> Group:
        joined = Group()
        for value in values:
            group = group_of.get(value) or Group([value])
            if group is not joined:
                joined.sources += group.sources
                joined.convs += group.convs
                group_of.update(dict.fromkeys(group.sources, joined))
        return joined

    for node in graph:
        if node.op_type == "Conv" and edit.convolution_weights(node) is not None:
            join(_sources(edit.operand(node))).convs.append(node)
        elif node.op_type == "Add" and not any(edit.operand(node, index).is_initializer() for index in (0, 1)):
            # With its skip input in INT8, a residual Add fuses into the convolution of the other.
            join(_sources(min(edit.operand(node, 0), edit.operand(node, 1), key=lambda value: order.get(value, -1))))
    return list(dict.fromkeys(group_of.values()))
