"""The 1x1 convolutions that open the branches of a CSP or C3 block become one, so their input is read once."""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx_ir as ir

from yolo_edge.export.passes import editing as edit
from yolo_edge.runtime.onnx_file import SIBLINGS_PREFIX


def merge_sibling_convolutions(graph: ir.Graph) -> int:
    families: dict[Any, list[tuple[ir.Node, np.ndarray, np.ndarray]]] = defaultdict(list)
    for conv in edit.nodes(graph, "Conv"):
        weights, options = edit.convolution_weights(conv), edit.attributes(conv)
        if weights is None or weights[0].shape[2:] != (1, 1) or options.get("group", 1) != 1:
            continue
        activation = edit.activation_after(conv.outputs[0])
        if not [conv, *activation][-1].outputs[0].is_graph_output():
            kinship = tuple((node.op_type, frozenset(edit.attributes(node).items())) for node in [conv, *activation])
            families[edit.operand(conv), kinship].append((conv, *weights))

    merges = [siblings for siblings in families.values() if len(siblings) > 1]
    for number, siblings in enumerate(merges):
        convs, kernels, biases = zip(*siblings)
        inputs = edit.operand(convs[0]), np.concatenate(kernels), np.concatenate(biases)
        merged = edit.add(graph, "Conv", inputs, **edit.attributes(convs[0]))
        merged = edit.activate(graph, merged, edit.activation_after(convs[0].outputs[0]))
        widths = edit.constant(graph, np.array([len(kernel) for kernel in kernels], np.int64))
        split = ir.node("Split", [merged, widths], {"axis": 1}, num_outputs=len(convs), graph=graph)
        split.name = f"{SIBLINGS_PREFIX}{number}"
        for conv, part in zip(convs, split.outputs):
            edit.substitute([conv, *edit.activation_after(conv.outputs[0])][-1].outputs[0], part)
    return len(merges)
