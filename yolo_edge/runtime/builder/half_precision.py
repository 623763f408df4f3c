"""FP16 for strongly typed TensorRT, which takes each tensor's type from the graph.

This is the only board code that needs onnx, and every board with such a TensorRT can install it.
"""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper, version_converter

from yolo_edge.base.errors import YoloEdgeError


def to_half(graph_without_decode: bytes, half_input: bool) -> bytes:
    """The same network in FP16. The kernels decode its FP16 heads in FP32."""
    model = onnx.load_from_string(graph_without_decode)
    if any(node.op_type == "QuantizeLinear" for node in model.graph.node):
        model = version_converter.convert_version(model, 19)  # the first with FP16 scales
        model.ir_version = 9
    graph = model.graph
    del graph.value_info[:]  # they would still say FP32
    resize_scales = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and tensor.name not in resize_scales:
            values = numpy_helper.to_array(tensor)
            if np.abs(values[np.isfinite(values)]).max(initial=0) > np.finfo(np.float16).max:
                raise YoloEdgeError(f"the weights {tensor.name} are too large for FP16; build this model in FP32")
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), tensor.name))

    for node in graph.node:
        if node.op_type == "Cast" and node.attribute[0].i == TensorProto.FLOAT:
            node.attribute[0].i = TensorProto.FLOAT16
    for end in [*graph.output, *graph.input] if half_input else graph.output:
        end.type.tensor_type.elem_type = TensorProto.FLOAT16
    if not half_input:
        _cast_input(graph)
    return model.SerializeToString()


def _cast_input(graph: onnx.GraphProto) -> None:
    source = graph.input[0].name
    for node in graph.node:
        node.input[:] = [f"{source}/half" if name == source else name for name in node.input]
    graph.node.insert(0, onnx.helper.make_node("Cast", [source], [f"{source}/half"], to=TensorProto.FLOAT16))
