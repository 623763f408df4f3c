"""Moving pixel phases into channels and then convolving is one strided convolution with a larger kernel."""

import numpy as np
import onnx_ir as ir

from yolo_edge.export.passes import editing as edit

Phase = tuple[int, int]  # row and column


def merge_focus(graph: ir.Graph) -> int:
    changes = 0
    for conv in edit.nodes(graph, "Conv"):
        found, weights, options = _phases(edit.operand(conv)), edit.convolution_weights(conv), edit.attributes(conv)
        if found is None or weights is None or options.get("group", 1) != 1 or max(options.get("dilations", [1])) > 1:
            continue
        (source, phases), (kernel, bias) = found, weights
        filters, channels, height, width = kernel.shape
        merged = np.zeros((filters, channels // 4, 2 * height, 2 * width), kernel.dtype)
        for (row, column), part in zip(phases, np.split(kernel, 4, axis=1)):
            merged[:, :, row::2, column::2] = part
        strides = [2 * stride for stride in options.get("strides", (1, 1))]
        pads = [2 * pad for pad in options.get("pads", (0, 0, 0, 0))]
        inputs = source, merged, bias
        direct = edit.add(graph, "Conv", inputs, kernel_shape=merged.shape[2:], strides=strides, pads=pads)
        edit.substitute(conv.outputs[0], direct)
        changes += 1
    return changes


def _phases(value: ir.Value) -> tuple[ir.Value, list[Phase]] | None:
    """The tensor whose four phases `value` stacks, and their order."""
    every_phase = [(0, 0), (0, 1), (1, 0), (1, 1)]
    mover, concat = edit.private_maker(value, "SpaceToDepth"), edit.private_maker(value, "Concat")
    if mover is not None and edit.attributes(mover)["blocksize"] == 2:
        return edit.operand(mover), every_phase
    if concat is None or len(concat.inputs) != 4 or edit.attributes(concat)["axis"] != 1:
        return None
    parts = [part for index in range(4) if (part := _every_second_pixel(edit.operand(concat, index)))]
    if len({source for source, _ in parts}) != 1 or sorted(phase for _, phase in parts) != every_phase:
        return None
    return parts[0][0], [phase for _, phase in parts]


def _every_second_pixel(value: ir.Value) -> tuple[ir.Value, Phase] | None:
    starts: dict[int, int] = {}
    while len(starts) < 2 and (node := value.producer()) is not None and node.op_type == "Slice":
        value = edit.operand(node)
        bounds = [values.tolist() for index in range(1, 5) if (values := edit.array(node, index)) is not None]
        if len(bounds) < 4:
            return None
        for start, end, axis, step in zip(*bounds):
            length = edit.size(value, axis)
            if axis not in (2, 3) or axis in starts or step != 2 or length is None or length % 2 or end < length:
                return None
            starts[axis] = start
    return (value, (starts[2], starts[3])) if len(starts) == 2 else None
