"""A convolution whose result is only used in parts, as in C2f and C3k2, becomes one convolution for each part.

TensorRT lets a convolution write straight into a Concat's result, but copies each part of a Split there.
"""

import itertools

import onnx_ir as ir

from yolo_edge.export.passes import editing as edit

Parts = dict[ir.Value, range]  # each with its channels of the whole

_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Max", "Clip", "Erf", "Tanh", "Sigmoid", "HardSigmoid", "Softplus"),
    *("Relu", "LeakyRelu", "PRelu", "Elu"),
}


def dissolve_splits(graph: ir.Graph) -> int:
    changes = 0
    for conv in edit.nodes(graph, "Conv"):
        weights, options = edit.convolution_weights(conv), edit.attributes(conv)
        if weights is None or options.get("group", 1) != 1:
            continue
        activation, rank = _activation_of(conv), weights[0].ndim
        parts = _parts_of([conv, *activation][-1].outputs[0], len(weights[0]), rank)
        for part, channels in parts.items():
            filters = [values[channels.start : channels.stop] for values in weights]
            result = edit.add(graph, "Conv", [edit.operand(conv), *filters], **options)
            result.shape, result.type = part.shape, part.type
            copies: dict[ir.Value | None, ir.Value] = {conv.outputs[0]: result}
            for node in activation:
                inputs = [copies.get(value) or _constant_part(graph, value, channels, rank) for value in node.inputs]
                copy = ir.node(node.op_type, inputs, node.attributes, graph=graph)
                result = copies[node.outputs[0]] = copy.outputs[0]
            edit.substitute(part, result)
        changes += bool(parts)
    return changes


def _activation_of(conv: ir.Node) -> list[ir.Node]:
    """In order, the nodes that work value by value on nothing but the convolution's result and constants.

    There are none if any but the last of them is read from outside.
    """
    known, chain = [conv.outputs[0]], []
    for value in known:  # which grows
        for node in value.consumers():
            is_ready = all(own is None or own in known or own.const_value is not None for own in node.inputs)
            if node.op_type in _ELEMENTWISE and is_ready and node not in chain:
                chain.append(node)
                known.append(node.outputs[0])
    is_private = all(set(value.consumers()) <= set(chain) and not value.is_graph_output() for value in known[:-1])
    return chain if is_private else []


def _constant_part(graph: ir.Graph, value: ir.Value | None, channels: range, rank: int) -> ir.Value | None:
    """A constant with a value for each channel, as PReLU's slopes have, is cut too."""
    if value is None or value.const_value is None:
        return value
    values, axis = value.const_value.numpy(), 1 - rank
    if values.ndim < -axis or values.shape[axis] == 1:
        return value
    return edit.constant(graph, values.take(channels, axis))


def _parts_of(whole: ir.Value, width: int, rank: int) -> Parts:
    """Nothing if the whole is read too, or if parts overlap, since those channels would be computed twice."""
    parts: Parts = {}
    for reader in whole.consumers():
        own = _split_parts(reader, width, rank) if reader.op_type == "Split" else _slice_part(reader, width, rank)
        if not own:
            return {}
        parts.update(own)
    channels = list(itertools.chain(*parts.values()))
    are_apart = len(channels) == len(set(channels)) and all(parts.values())
    return parts if are_apart and not whole.is_graph_output() else {}


def _split_parts(split: ir.Node, width: int, rank: int) -> Parts:
    count = len(split.outputs)
    widths = edit.array(split, 1) if len(split.inputs) > 1 else [width // count] * count
    if widths is None or edit.attributes(split).get("axis", 0) % rank != 1:
        return {}
    bounds = itertools.pairwise([0, *itertools.accumulate(map(int, widths))])
    return {part: range(start, end) for part, (start, end) in zip(split.outputs, bounds)}


def _slice_part(node: ir.Node, width: int, rank: int) -> Parts:
    """Some exporters write a chunk as a Slice for each part."""
    starts, ends, axes, steps = (edit.array(node, index) for index in range(1, 5))
    if node.op_type != "Slice" or starts is None or ends is None or axes is None or (axes % rank).tolist() != [1]:
        return {}
    if len(node.inputs) > 4 and (steps is None or steps.tolist() != [1]):
        return {}
    return {node.outputs[0]: range(width)[int(starts[0]) : int(ends[0])]}
