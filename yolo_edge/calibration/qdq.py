"""Writing scales into the graph as QuantizeLinear and DequantizeLinear pairs, in the form that TensorRT 8.2 reads."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from yolo_edge.calibration.placement import Group
from yolo_edge.calibration.scales import RoundedWeights
from yolo_edge.export.passes import editing as edit


def quantize_group(graph: ir.Graph, group: Group, scale: np.ndarray, weights: Mapping[ir.Node, RoundedWeights]) -> None:
    parameters = _parameters(graph, scale)
    rounded = {}
    for source in group.sources:
        readers = list(source.uses())
        rounded[source] = _pair(graph, source, parameters)
        for reader, position in readers:
            reader.replace_input_with(position, rounded[source])
    for conv in group.convs:
        # After a Concat or the like, a second pair changes no value, but tells TensorRT that the scale still holds.
        data = edit.operand(conv)
        if data not in rounded.values() and data not in rounded:
            rounded[data] = _pair(graph, data, parameters)
        kernel, bias, scales, _ = weights[conv]
        conv.resize_inputs(3)
        conv.replace_input_with(0, rounded.get(data, data))
        conv.replace_input_with(1, _pair(graph, edit.constant(graph, kernel), _parameters(graph, scales), axis=0))
        conv.replace_input_with(2, edit.constant(graph, bias))


def _parameters(graph: ir.Graph, scales: np.ndarray) -> list[ir.Value]:
    return [edit.constant(graph, scales, "scale"), edit.constant(graph, np.zeros(scales.shape, np.int8), "zero")]


def _pair(graph: ir.Graph, value: ir.Value, parameters: list[ir.Value], **axis: int) -> ir.Value:
    integers = edit.add(graph, "QuantizeLinear", [value, *parameters], **axis)
    return edit.add(graph, "DequantizeLinear", [integers, *parameters], **axis)
