"""Batch normalisation becomes part of the convolution before it."""

import numpy as np
import onnx_ir as ir

from yolo_edge.export.passes import editing as edit


def _statistics(norm: ir.Node) -> list[np.ndarray] | None:
    arrays = [values for index in range(1, 5) if (values := edit.array(norm, index)) is not None]
    return arrays if len(arrays) == 4 else None


def split_batch_norms(graph: ir.Graph) -> int:
    """Move a batch-norm and its activation from after a concatenation into each branch, where they can fuse."""
    changes = 0
    for norm in edit.nodes(graph, "BatchNormalization"):
        concat, statistics = edit.private_maker(edit.operand(norm), "Concat"), _statistics(norm)
        if concat is None or statistics is None or edit.attributes(concat)["axis"] != 1:
            continue
        branches = [edit.operand(concat, index) for index in range(len(concat.inputs))]
        widths = [edit.size(branch, 1) or 0 for branch in branches]
        if not all(widths):
            continue
        activation = edit.activation_after(norm.outputs[0])
        parts = []
        for branch, width, end in zip(branches, widths, np.cumsum(widths)):
            share = [values[end - width : end] for values in statistics]
            normalised = edit.add(graph, norm.op_type, [branch, *share], **edit.attributes(norm))
            parts.append(edit.activate(graph, normalised, activation))
        edit.substitute([norm, *activation][-1].outputs[0], edit.add(graph, "Concat", parts, axis=1))
        changes += 1
    return changes


def fold_batch_norms(graph: ir.Graph) -> int:
    changes = 0
    for norm in edit.nodes(graph, "BatchNormalization"):
        conv, statistics = edit.private_maker(edit.operand(norm), "Conv"), _statistics(norm)
        weights = None if conv is None else edit.convolution_weights(conv)
        if conv is None or weights is None or statistics is None:
            continue
        kernel, bias = weights
        gamma, beta, mean, variance = (values.astype(np.float64) for values in statistics)
        scale = gamma / np.sqrt(variance + edit.attributes(norm).get("epsilon", 1e-5))
        kernel = (kernel * scale.reshape(-1, *[1] * (kernel.ndim - 1))).astype(np.float32)
        bias = ((bias - mean) * scale + beta).astype(np.float32)
        folded = edit.add(graph, "Conv", [edit.operand(conv), kernel, bias], **edit.attributes(conv))
        edit.substitute(norm.outputs[0], folded)
        edit.discard(graph, norm, conv)
        changes += 1
    return changes
