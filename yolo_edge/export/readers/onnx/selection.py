"""Cutting off the steps that choose among the decoded boxes: thresholds, NMS and top-k."""

from typing import NamedTuple

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from yolo_edge.base.errors import YoloEdgeError

_CHOOSING = {"NonMaxSuppression", "TopK", "NonZero", "Compress", "If", "Loop", "Scan"}
_FILLS = {"Constant", "ConstantOfShape"}


class Selection(NamedTuple):
    has_nms: bool
    has_top_k: bool


def cut_selection(model: ir.Model) -> Selection:
    """Leave as outputs the file's own that come before any choice, and the tensors that its choices are made from."""
    graph = model.graph
    graph.sort()
    cut: dict[ir.Node, ir.Node] = {}  # each with the node that began its cut
    for node in graph:
        makers = [maker for maker in node.predecessors() if maker in cut]
        if makers or _chooses(node) or not _is_standard(node):
            cut[node] = cut[makers[0]] if makers else node
            if node.op_type == "Conv":
                raise YoloEdgeError(f"its network uses the operator {cut[node].op_type!r}, which an export cannot hold")
    op_types = {inner.op_type for inner in ir.traversal.RecursiveGraphIterator(graph)}

    kept = dict.fromkeys(node for node in graph if node not in cut)
    ends = [
        value
        for node in kept
        for value in node.outputs
        if value.is_graph_output() or any(reader not in kept for reader in value.consumers())
    ]
    graph.outputs.clear()
    graph.outputs.extend(ends)
    graph.remove(list(cut))
    RemoveUnusedNodesPass()(model)
    for domain in set(model.opset_imports) - {""}:
        del model.opset_imports[domain]
    has_nms = any(op_type == "NonMaxSuppression" or "NMS" in op_type for op_type in op_types)
    return Selection(has_nms, "TopK" in op_types)


def _chooses(node: ir.Node) -> bool:
    if node.op_type == "NonZero" and all(maker.op_type in _FILLS for maker in node.predecessors()):
        return False  # before opset 11 had Range, a grid was counted out as the positions of a row of ones
    return node.op_type in _CHOOSING


def _is_standard(node: ir.Node) -> bool:
    return node.domain == "" and onnx.defs.has(node.op_type)
