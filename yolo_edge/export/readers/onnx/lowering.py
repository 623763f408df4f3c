"""A graph of any opset as one of the export's opset, with its shapes fixed and its constants folded."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxsim
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.export import passes
from yolo_edge.export.passes import editing as edit
from yolo_edge.export.readers.onnx.loading import explained
from yolo_edge.export.tracing import IR_VERSION, OPSET
from yolo_edge.model.onnx_file import PRODUCER

_ADVICE = f"export it again with opset {OPSET}"


def lift_constants(model: ir.Model) -> None:
    """The passes know a constant only as an initializer."""
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)


def lowered(content: bytes, input_shape: tuple[int, ...]) -> ir.Model:
    model = _simplified(content, input_shape)
    _lower(model)
    return model


def _simplified(content: bytes, input_shape: tuple[int, ...]) -> ir.Model:
    """Raised to OPSET if it is older. ONNX's converter lacks most of the steps down, so those are taken here."""
    model = onnx.load_from_string(content)
    for dimension, length in zip(model.graph.input[0].type.tensor_type.shape.dim, input_shape):
        dimension.dim_value = length
    with explained("its graph cannot be simplified"):
        model = onnx.shape_inference.infer_shapes(model)
        if model.opset_import[0].version < OPSET:
            model = onnx.version_converter.convert_version(model, OPSET)
        result = ir.from_proto(onnxsim.simplify(model)[0])
    lift_constants(result)
    return result


def _lower(model: ir.Model) -> None:
    graph, opset = model.graph, model.opset_imports[""]
    for node in list(graph):
        if node.op_type in _REWRITES:
            _REWRITES[node.op_type](graph, node)
        elif node.op_type.startswith("Reduce") and node.op_type != "ReduceSum":
            _axes_as_attribute(node)
    passes.tidy(model)
    for node in graph:
        _drop_later_attributes(node, opset)
        node.version = None
    model.opset_imports.clear()
    model.opset_imports[""] = OPSET
    model.ir_version, model.producer_name, model.producer_version = IR_VERSION, PRODUCER, None
    # IR 7 has metadata for the model alone, and the model's describes the outputs that are gone.
    values = [*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    annotated: list[ir.Model | ir.Graph | ir.Node | ir.Value] = [model, graph, *graph, *values]
    for part in annotated:
        part.metadata_props.clear()


def _drop_later_attributes(node: ir.Node, opset: int) -> None:
    """Those that came after OPSET change nothing at their defaults."""
    try:
        known = onnx.defs.get_schema(node.op_type, OPSET, node.domain).attributes
    except onnx.defs.SchemaError:
        raise YoloEdgeError(f"its operator {node.op_type!r} is newer than TensorRT 8.2 reads; {_ADVICE}") from None
    for name in node.attributes.keys() - known.keys():
        default = onnx.defs.get_schema(node.op_type, opset).attributes[name].default_value
        value = node.attributes.pop(name).value
        value = value.encode() if isinstance(value, str) else value
        if not default.type or value != onnx.helper.get_attribute_value(default):
            raise YoloEdgeError(f"its {node.op_type} sets {name}, which is newer than TensorRT 8.2 reads; {_ADVICE}")


def _axes_as_attribute(node: ir.Node) -> None:
    axes = edit.array(node, 1)
    if axes is not None:
        node.attributes["axes"] = ir.AttrInt64s("axes", axes.tolist())
        node.resize_inputs(1)


def _split(graph: ir.Graph, node: ir.Node) -> None:
    """`num_outputs` allows a shorter last part, so the sizes are spelt out."""
    sizes = [edit.size(part, edit.attributes(node).get("axis", 0)) for part in node.outputs]
    if "num_outputs" in node.attributes and all(sizes):
        del node.attributes["num_outputs"]
        node.resize_inputs(2)
        node.replace_input_with(1, edit.constant(graph, np.array(sizes, np.int64)))


def _reshape(_: ir.Graph, node: ir.Node) -> None:
    target = edit.array(node, 1)
    if target is not None and target.all():
        node.attributes.pop("allowzero", None)


def _resize(graph: ir.Graph, node: ir.Node) -> None:
    """Whole scales hold at any batch and size, where a target size holds at one."""
    before, after = edit.operand(node).shape, node.outputs[0].shape
    sizes = edit.array(node, 3)
    if sizes is None or before is None or after is None or not (before.is_static() and after.is_static()):
        return
    scales = np.divide(after.numpy(), before.numpy()).astype(np.float32)
    if (scales == scales.round()).all():
        node.attributes.pop("axes", None)
        node.resize_inputs(3)
        node.replace_input_with(2, edit.constant(graph, scales))


def _hard_swish(graph: ir.Graph, node: ir.Node) -> None:
    _gate(graph, node, edit.add(graph, "HardSigmoid", [edit.operand(node)], alpha=1 / 6, beta=0.5))


def _mish(graph: ir.Graph, node: ir.Node) -> None:
    _gate(graph, node, edit.add(graph, "Tanh", [edit.add(graph, "Softplus", [edit.operand(node)])]))


def _swish(graph: ir.Graph, node: ir.Node) -> None:
    if edit.attributes(node).get("alpha", 1) == 1:
        _gate(graph, node, edit.add(graph, "Sigmoid", [edit.operand(node)]))


def _gate(graph: ir.Graph, activation: ir.Node, gate: ir.Value) -> None:
    edit.substitute(activation.outputs[0], edit.add(graph, "Mul", [edit.operand(activation), gate]))


_REWRITES = {
    "Split": _split,
    "Reshape": _reshape,
    "Resize": _resize,
    "HardSwish": _hard_swish,
    "Mish": _mish,
    "Swish": _swish,
}
