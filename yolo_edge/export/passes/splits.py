"""A convolution whose result is only used in parts, as in C2f and C3k2, becomes one convolution for each part.

TensorRT lets a convolution write straight into a Concat's result, but copies each part of a Split there.
"""

import itertools

import onnx_ir as ir

from yolo_edge.export.passes import editing as edit

Parts = dict[ir.Value, range]  # each with its channels of the whole


def dissolve_splits(graph: ir.Graph) -> int:
    changes = 0
    for conv in edit.nodes(graph, "Conv"):
        weights, options = edit.convolution_weights(conv), edit.attributes(conv)
        if weights is None or options.get("group", 1) != 1:
            continue
        activation = edit.activation_after(conv.outputs[0])
        parts = _parts_of([conv, *activation][-1].outputs[0], len(weights[0]), weights[0].ndim)
        for part, channels in parts.items():
            filters = [values[channels.start : channels.stop] for values in weights]
            raw = edit.add(graph, "Conv", [edit.operand(conv), *filters], **options)
            raw.shape, raw.type = part.shape, part.type
            edit.substitute(part, edit.activate(graph, raw, activation))
        changes += bool(parts)
    return changes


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
