"""Giving a network other ends: fewer outputs, another size or a free batch."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from yolo_edge.export import passes
from yolo_edge.export.passes import editing as edit
from yolo_edge.export.readers.onnx.branches import constant_operands, is_uniform

# These treat a map of any size alike. Attention and channel shuffles do not: their Reshapes hold the size.
_ANY_SIZE = {
    *("Conv", "ConvTranspose", "BatchNormalization", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"),
    *("Sigmoid", "HardSigmoid", "Relu", "LeakyRelu", "PRelu", "Elu", "Softplus", "Tanh", "Clip", "Erf", "Exp"),
    *("Concat", "Identity", "Cast", "Pad", "SpaceToDepth", "DepthToSpace", "ReduceMean", "ReduceMax"),
}
_ROW_AXIS = 2
_FAR_END = 1 << 30  # exporters write an open end as the largest integer


def size_holder(graph: ir.Graph) -> ir.Node | None:
    """A node that would be wrong at another input size, if there is one."""
    return next((node for node in graph if not _takes_any_size(node)), None)


def _takes_any_size(node: ir.Node) -> bool:
    match node.op_type:
        case "Add" | "Sub" | "Mul" | "Div":
            return all(map(is_uniform, constant_operands(node)))
        case "Split":
            return bool(edit.attributes(node).get("axis") == 1)
        case "Slice":
            ends, axes = edit.array(node, 2), edit.array(node, 3)
            return ends is not None and axes is not None and bool(((axes == 1) | (ends >= _FAR_END)).all())
        case "Resize":
            sizes = edit.array(node, 3)
            return sizes is None or not sizes.size
        case "AveragePool":  # an adaptive pool is written with the map's size as its kernel
            return bool(edit.attributes(node)["kernel_shape"][0] != edit.size(edit.operand(node), _ROW_AXIS))
    return node.op_type in _ANY_SIZE


def free_batch(graph: ir.Graph) -> None:
    """The batch is a factor of each Reshape's first axis, so that axis is left to take what remains."""
    for node in edit.nodes(graph, "Reshape"):
        shape = node.outputs[0].shape
        if shape is not None and shape.is_static():
            node.replace_input_with(1, edit.constant(graph, np.array([-1, *shape.numpy()[1:]], np.int64)))


def with_input_shape(model: ir.Model, shape: tuple[int | str, ...]) -> ir.Model:
    """A copy in which every other shape follows from this one."""
    passes.tidy(model)
    model.graph.inputs[0].shape = ir.Shape(shape)
    forget_shapes(model.graph)
    proto = onnx.shape_inference.infer_shapes(ir.to_proto(model), strict_mode=True)
    onnx.checker.check_model(proto)
    return ir.from_proto(proto)


def end_at(model: ir.Model, maps: Sequence[ir.Value]) -> None:
    """Make these the only outputs, and drop what they do not need."""
    for value in maps:
        value.dtype, value.shape = ir.DataType.FLOAT, value.shape or ir.Shape([None] * 4)
    model.graph.outputs.clear()
    model.graph.outputs.extend(maps)
    passes.tidy(model)


def forget_shapes(graph: ir.Graph) -> None:
    for node in graph:
        for value in node.outputs:
            value.shape = None
