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
    leader: "Group | None" = None  # if it has one, this group is INT8 exactly when that one is


def is_mover(node: ir.Node) -> bool:
    return node.op_type in _MOVERS and edit.attributes(node).get("mode", "nearest") == "nearest"


def is_residual(node: ir.Node) -> bool:
    return node.op_type == "Add" and not any(edit.operand(node, index).is_initializer() for index in (0, 1))


def plain_convolutions(graph: ir.Graph) -> list[ir.Node]:
    """Those with constant weights."""
    return [node for node in edit.nodes(graph, "Conv") if edit.convolution_weights(node) is not None]


def data_inputs(node: ir.Node) -> list[ir.Value]:
    return [edit.operand(node, index) for index in range(len(node.inputs) if node.op_type == "Concat" else 1)]


def sources_of(value: ir.Value) -> list[ir.Value]:
    """The computed tensors whose values `value` holds."""
    found: dict[ir.Value, None] = {}
    pending = [value]
    while pending:
        value = pending.pop()
        node = value.producer()
        if node is not None and is_mover(node):
            pending += data_inputs(node)
        else:
            found[value] = None
    return list(found)


def find_groups(graph: ir.Graph, unfused: bool) -> list[Group]:
    """With `unfused`, each activation is a kernel of its own, and what it reads is INT8 too. Only ReLU always fuses.

    That is always so after a depthwise convolution. TensorRT 8.5 would fuse the two, and then has no kernel for them.
    """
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

    convs, kept_unfused = set(plain_convolutions(graph)), []
    for node in graph:
        if node in convs:
            join(sources_of(edit.operand(node))).convs.append(node)
            always_fuses = [step.op_type for step in edit.activation_after(node.outputs[0])] in ([], ["Relu"])
            if not always_fuses and _is_grouped(node):
                kept_unfused.append((node, join(node.outputs)))
            elif not always_fuses and unfused:
                join(node.outputs)
        elif is_residual(node):
            # With its skip input in INT8, a residual Add fuses into the convolution of the other.
            join(sources_of(min(edit.operand(node, 0), edit.operand(node, 1), key=lambda value: order.get(value, -1))))
    for conv, result in kept_unfused:
        result.leader = group_of[sources_of(edit.operand(conv))[0]]
    return list(dict.fromkeys(group_of.values()))


def _is_grouped(conv: ir.Node) -> bool:
    return edit.attributes(conv).get("group", 1) > 1


def final_readers(group: Group) -> list[ir.Node | None]:
    """All that computes with the group's tensors. None stands for an output of the graph."""
    readers: dict[ir.Node | None, None] = {}
    pending, seen = list(group.sources), set()
    while pending:
        value = pending.pop()
        if value.is_graph_output():
            readers[None] = None
        for node in value.consumers():
            if not is_mover(node):
                readers[node] = None
            elif node not in seen:
                seen.add(node)
                pending += node.outputs
    return list(readers)


def can_shift(group: Group) -> bool:
    """Whether a constant can be taken from its tensors, to use the negative levels that SiLU and Mish leave idle.

    The subtraction must join a pointwise kernel that is there already, and a bias or another constant must undo it.
    No bias can undo it for a padded convolution, whose zeros would be wrong.
    """

    def undoes_it(node: ir.Node | None) -> bool:
        if node in group.convs:
            return not any(edit.attributes(node).get("pads", ()))
        return node is not None and is_residual(node)

    makers = [source.producer() for source in group.sources]
    is_pointwise = all(maker is not None and maker.op_type in ("Mul", "Add") for maker in makers)
    return is_pointwise and all(map(undoes_it, final_readers(group)))
