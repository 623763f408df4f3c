"""Routes that move nothing are dropped."""

import onnx_ir as ir

from yolo_edge.export.passes import editing as edit


def drop_idle_routes(graph: ir.Graph) -> int:
    changes = 0
    for node in list(graph):
        if _is_idle(node) and not node.outputs[0].is_graph_output():
            node.outputs[0].replace_all_uses_with(edit.operand(node))
            changes += 1
    return changes


def _is_idle(node: ir.Node) -> bool:
    if node.op_type != "Slice":
        return node.op_type in ("Identity", "Concat") and len(node.inputs) == 1
    source, steps = edit.operand(node), edit.array(node, 4)
    forwards = len(node.inputs) < 5 or (steps is not None and bool((steps == 1).all()))
    return forwards and source.shape is not None and source.shape == node.outputs[0].shape
