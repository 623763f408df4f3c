"""What to change when TensorRT has no kernel for a layer, and remembering what helped."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, List, NamedTuple, Optional, Sequence, Tuple

from yolo_edge.base.files import cache_folder, replacing
from yolo_edge.model.onnx_file import attribute, drop_unused

_NAME_START, _NAME_END = r"(?:^|(?<=[\s(\[])|(?<=\.\.\.))", r"(?=$|[\s,)\]]|\.(?:$|[\s).]))"


class Remedies(NamedTuple):
    external_tactics: bool = False  # TensorRT 8 may use cuDNN and cuBLAS
    float_layers: Tuple[str, ...] = ()  # the names of INT8 convolutions that run in FP16

    def summary(self) -> str:
        parts = [f"with {', '.join(self.float_layers)} in FP16"] if self.float_layers else []
        if self.external_tactics:
            parts.append("with cuDNN and cuBLAS, which take some 400 MB more to run")
        return " and ".join(parts)


def layers_named(graph: Any, message: str) -> List[Any]:
    """TensorRT names a fused layer after its parts, as in "weight + Conv_3 + PWN(Sigmoid_4, Mul_5)"."""
    layers = " ".join(reason.partition("implementation for node")[2] for reason in message.split(" | "))
    candidates = [node for node in graph.node if node.name and node.name in layers]
    return [node for node in candidates if re.search(_NAME_START + re.escape(node.name) + _NAME_END, layers)]


def next_remedies(graph: Any, failed: Sequence[Any], tried: Remedies, has_cudnn: bool) -> Optional[Remedies]:
    """Something that gives the failed layers other kernels, or None if all has been tried."""
    names = {node.name for node in failed}
    int8 = [conv for conv in _int8_convolutions(graph) if conv.name not in tried.float_layers]
    chosen = [conv for conv in int8 if conv.name in names]
    if any(_is_fused_depthwise(graph, conv) for conv in chosen):  # each of the others would cost one more build
        chosen = [conv for conv in int8 if conv.name in names or _is_fused_depthwise(graph, conv)]
    if chosen:
        return tried._replace(float_layers=(*tried.float_layers, *(conv.name for conv in chosen)))
    if has_cudnn and not tried.external_tactics:
        return tried._replace(external_tactics=True)
    return None


def leave_in_float(graph: Any, names: Sequence[str]) -> None:
    """TensorRT runs a convolution in INT8 only if its weights have Q/DQ nodes. They are stored already rounded."""
    makers = {node.output[0]: node for node in graph.node}
    for conv in _int8_convolutions(graph):
        if conv.name in names:
            quantize = makers[makers[conv.input[1]].input[0]]
            conv.input[1] = quantize.input[0]
    drop_unused(graph)


def _int8_convolutions(graph: Any) -> List[Any]:
    rounded = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    return [node for node in graph.node if node.op_type == "Conv" and node.input[1] in rounded]


def _is_fused_depthwise(graph: Any, conv: Any) -> bool:
    """With anything but ReLU before its result is rounded."""
    readers = (node.op_type for node in graph.node if conv.output[0] in node.input)
    return attribute(conv, "group", [1]) != [1] and not set(readers) <= {"Relu", "QuantizeLinear"}


class Memory:
    """The remedies of an earlier build of the same thing on the same stack, so that no failure is waited for twice."""

    def __init__(self, *identity: Any) -> None:
        self.path: Path = cache_folder("remedies") / f"{hashlib.sha256(repr(identity).encode()).hexdigest()}.json"

    def recall(self) -> Remedies:
        try:
            external_tactics, float_layers = json.loads(self.path.read_text("utf-8"))
            return Remedies(bool(external_tactics), tuple(map(str, float_layers)))
        except (OSError, ValueError, TypeError):  # none yet, or a damaged cache
            return Remedies()

    def keep(self, remedies: Remedies) -> None:
        with replacing(self.path) as draft:
            draft.write_text(json.dumps(remedies), "utf-8")
