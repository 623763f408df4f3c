"""What was read, and what the graph costs."""

import math
from typing import NamedTuple

import onnx
import onnx_ir as ir

from yolo_edge.base import tables
from yolo_edge.model.spec import Model

_VIEWS = {"Split", "Slice", "Reshape", "Identity"}


class Cost(NamedTuple):
    parameters: int
    multiply_accumulates: int  # of the convolutions, for one image
    activation_values: int  # written for one image, if no two nodes were fused
    nodes: int


def measure(model: ir.Model) -> Cost:
    shapes = _shapes(model)
    graph = model.graph

    def values(value: ir.Value | None) -> int:
        return 0 if value is None else math.prod(shapes.get(str(value.name), [0, 0])[1:])

    work = sum(values(node.outputs[0]) * values(node.inputs[1]) for node in graph if node.op_type == "Conv")
    written = sum(values(output) for node in graph if node.op_type not in _VIEWS for output in node.outputs)
    parameters = sum(math.prod(shapes[name]) for name in graph.initializers)
    return Cost(parameters, work, written, len(graph))


def _shapes(model: ir.Model) -> dict[str, list[int]]:
    """Inferred with the large weights left out, which would only be copied to and fro."""
    graph = model.graph
    weights = {name: value.const_value for name, value in graph.initializers.items() if value.const_value is not None}
    inputs = [ir.serde.serialize_value(value) for value in graph.inputs]
    large = [name for name, tensor in weights.items() if tensor.size > 64]
    inputs += [onnx.helper.make_tensor_value_info(n, weights[n].dtype, weights[n].shape.numpy()) for n in large]
    # By the value's name, since a tensor that came from a Constant node has none of its own.
    small = [onnx.numpy_helper.from_array(own.numpy(), name) for name, own in weights.items() if own.size <= 64]
    outline = onnx.helper.make_graph([ir.serde.serialize_node(node) for node in graph], "outline", inputs, [], small)
    opsets = [onnx.helper.make_opsetid("", model.opset_imports[""])]
    inferred = onnx.shape_inference.infer_shapes(onnx.helper.make_model(outline, opset_imports=opsets)).graph
    shapes = {value.name: [d.dim_value for d in value.type.tensor_type.shape.dim] for value in inferred.value_info}
    return {**shapes, **{name: list(tensor.shape.numpy()) for name, tensor in weights.items()}}


def summarize(model: Model, cost: Cost, verbose: bool) -> str:
    names = [model.names[class_id] for class_id in model.class_ids]
    rule = {"iou": "IoU", "diou": f"DIoU, beta {model.nms.beta:g}", "none": "none"}[model.nms.kind]
    rows = [
        ("family", model.family),
        ("input", f"width {model.width}, height {model.height}, {model.resize}, batch up to {model.batch}"),
        ("classes", f"{len(names)}: {', '.join(names[:5])}{', ...' if len(names) > 5 else ''}"),
        ("heads", f"{model.layout.kind}, at strides {', '.join(str(max(head.stride)) for head in model.heads)}"),
        ("NMS", f"{rule}, {'multi-label' if model.nms.multi_label else 'best class'}"),
        ("cost", f"{cost.parameters / 1e6:.2f} M parameters, {2 * cost.multiply_accumulates / 1e9:.2f} GFLOPs"),
    ]
    if verbose:
        rows += [(f"stride {max(head.stride)}", model.layout.summary(head)) for head in model.heads]
    return tables.aligned(rows)
