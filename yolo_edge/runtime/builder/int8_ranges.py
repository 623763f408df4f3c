"""INT8 for Volta GPUs, as in Xavier, where TensorRT fuses a convolution with no activation but ReLU.

Under Q/DQ nodes, each convolution there writes FP32 for a second kernel to read. Given the same scales as the tensors'
ranges, TensorRT 8 may keep both kernels in INT8, and chooses each layer's precision by its time.
"""

import logging
from typing import Any, Dict, Optional, Sequence

import numpy as np

from yolo_edge.model.onnx_file import attribute, drop_unused, remove_where
from yolo_edge.runtime.trt.api import TensorRt
from yolo_edge.runtime.trt.cuda import Gpu

log = logging.getLogger(__name__)

_VOLTA = ("70", "72")
_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_ACTIVATIONS = ("LeakyRelu", "Sigmoid", "Softplus", "HardSigmoid")  # by their first operator
_MOVERS = ("Concat", "MaxPool", "Resize", "Split", "Slice")
_LEVELS = 127


def for_gpu(message: Any, gpu: Optional[Gpu], tensorrt: TensorRt, float_layers: Sequence[str] = ()) -> Dict[str, float]:
    """If ranges suit this GPU and this export, take the Q/DQ nodes out of `message`, and return each tensor's range.

    The layers that `float_layers` names get none on either side, which keeps them out of INT8.
    """
    is_volta, is_unfused = gpu is not None and gpu.architecture in _VOLTA, _rounds_before_activations(message.graph)
    if is_volta and is_unfused and tensorrt.is_version_8:
        ranges = _take_ranges(message.graph)
        spared = [node for node in message.graph.node if node.name in float_layers]
        unranged = {name for node in spared for name in (node.input[0], node.output[0])}
        return {name: limit for name, limit in ranges.items() if name not in unranged}
    if is_volta and not is_unfused and any(node.op_type in _ACTIVATIONS for node in message.graph.node):
        log.warning("this GPU does not fuse INT8 activations; an export with --board xavier may run faster")
    elif is_unfused and gpu is not None and not is_volta:
        log.warning("this GPU fuses INT8 activations; an export without --board xavier is faster and more accurate")
    return {}


def apply(ranges: Dict[str, float], network: Any) -> None:
    if not ranges:
        return
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    outputs = [layer.get_output(index) for layer in layers for index in range(layer.num_outputs)]
    for tensor in [network.get_input(0), *outputs]:
        if tensor.name in ranges:
            tensor.set_dynamic_range(-ranges[tensor.name], ranges[tensor.name])


def _rounds_before_activations(graph: Any) -> bool:
    """After dense convolutions, that is. Every export does so after depthwise ones."""
    rounded = {node.output[0] for node in graph.node if node.op_type == "Conv" and attribute(node, "group", [1]) == [1]}
    for step in (_QUANTIZE, _DEQUANTIZE):
        rounded = {node.output[0] for node in graph.node if node.op_type == step and node.input[0] in rounded}
    return any(node.op_type in _ACTIVATIONS and node.input[0] in rounded for node in graph.node)


def _take_ranges(graph: Any) -> Dict[str, float]:
    """The weights are rounded already, so TensorRT's own rounding of them changes next to nothing."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    originals: Dict[str, str] = {}  # what each result of a Q or a DQ stands for
    ranges: Dict[str, float] = {}
    for node in graph.node:
        node.input[:] = [originals.get(name, name) for name in node.input]
        source = node.input[0]
        if node.op_type in (_QUANTIZE, _DEQUANTIZE):
            originals[node.output[0]] = source
            if source not in constants:
                ranges[source] = _LEVELS * float(np.frombuffer(constants[node.input[1]].raw_data, "<f4")[0])
        elif node.op_type in _MOVERS and source in ranges:
            ranges.update(dict.fromkeys(node.output, ranges[source]))
    remove_where(graph.node, lambda node: node.op_type in (_QUANTIZE, _DEQUANTIZE))
    drop_unused(graph)
    return ranges
