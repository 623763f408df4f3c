"""A PyTorch module as a simplified ONNX graph whose outputs are the raw heads."""

import io
import warnings

import onnx
import onnx_ir as ir
import onnxsim
import torch
from onnx_ir.passes.common import LiftConstantsToInitializersPass
from torch import Tensor, nn

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.model.onnx_file import PRODUCER
from yolo_edge.model.spec import INPUT_NAME, Model

OPSET, IR_VERSION = 13, 7  # the newest that TensorRT 8.2 reads
_FOLDED_SIZE = 1 << 13  # smaller weights may take part in constant arithmetic


def trace(module: nn.Module, model: Model, example: Tensor) -> ir.Model:
    """The large weights stay out of the graph until it is simplified, which would copy them several times."""
    outputs = [head.tensor for head in model.heads]
    stream = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        try:
            torch.onnx.export(
                module,
                (example,),
                stream,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=OPSET,
                export_params=False,
                do_constant_folding=False,
                input_names=[INPUT_NAME],
                output_names=outputs,
                dynamic_axes={name: {0: "batch"} for name in [INPUT_NAME, *outputs]} if model.batch > 1 else None,
            )
        except RuntimeError as error:
            reason = str(error).partition("\n")[0][:200]
            raise YoloEdgeError(f"the model cannot be written in ONNX opset {OPSET}: {reason}") from error

    proto = onnx.load_from_string(stream.getvalue())
    weights = {name: tensor.detach().numpy() for name, tensor in module.state_dict().items()}
    for value in list(proto.graph.input)[1:]:
        if weights[value.name].size <= _FOLDED_SIZE:
            proto.graph.initializer.append(onnx.numpy_helper.from_array(weights[value.name], value.name))
            proto.graph.input.remove(value)
    proto, _ = onnxsim.simplify(proto, skip_fuse_bn=True)

    traced = ir.from_proto(proto)
    traced.ir_version, traced.producer_name, traced.producer_version = IR_VERSION, PRODUCER, None
    for weight in list(traced.graph.inputs)[1:]:
        traced.graph.inputs.remove(weight)
        weight.const_value = ir.tensor(weights[str(weight.name)], name=weight.name)
        traced.graph.register_initializer(weight)
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(traced)
    domains = {node.domain for node in traced.graph}
    if traced.opset_imports.get("") != OPSET or domains - {""}:
        raise YoloEdgeError(f"the model needs more than ONNX opset {OPSET}: {dict(traced.opset_imports)}")
    return traced
