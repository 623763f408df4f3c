"""A file as one FP32 model in memory. Its errors, like all in this package, are clauses that follow the file's name."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, numpy_helper

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.text_files import printable
from yolo_edge.export.network import MAX_WEIGHT_BYTES

_QUANTIZED = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "ConvInteger"}


@contextlib.contextmanager
def explained(failure: str) -> Iterator[None]:
    """For calls into ONNX's tools, whose exceptions have no base class of their own."""
    try:
        yield
    except (YoloEdgeError, MemoryError):
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:300]
        raise YoloEdgeError(f"{failure} ({printable(reason)})") from error


def load(path: Path) -> onnx.ModelProto:
    if path.stat().st_size > MAX_WEIGHT_BYTES:
        raise YoloEdgeError("it is over 2 GB, which is more than an ONNX file holds")
    model = onnx.ModelProto()
    try:
        model.ParseFromString(path.read_bytes())
    except (DecodeError, UnicodeDecodeError):
        model.Clear()
    if not model.graph.node or not model.opset_import:
        raise YoloEdgeError("it is damaged, or is not an ONNX file; copy or download it again")
    with explained("it is damaged"):
        _read_external_data(model, path.parent.resolve())
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        _widen_halves(model)
    if any(node.op_type in _QUANTIZED for node in model.graph.node):
        raise YoloEdgeError("it is quantized already; take the FP32 or FP16 file, and add --int8 --calib PATH")
    _drop_weight_inputs(model.graph)
    return model


def _parts(message: Message, kind: type[Message]) -> Iterator[Any]:
    """Every message of one kind, at any depth."""
    if isinstance(message, kind):
        yield message
    if isinstance(message, TensorProto):
        return  # listing its fields would copy its data
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _parts(child, kind)


def _read_external_data(model: onnx.ModelProto, folder: Path) -> None:
    total = 0
    for tensor in _parts(model, TensorProto):
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        file = (folder / location).resolve()  # through links too
        if not file.is_relative_to(folder):
            raise YoloEdgeError(f"its weights are in {location!r}, outside its own folder; put them beside it")
        if not file.is_file():
            raise YoloEdgeError(f"its weights are in {location!r}, which is missing; copy that along with it")
        size, offset = file.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise YoloEdgeError(f"its weights in {location!r} are cut short; copy that file again")
        total += length
        if total > MAX_WEIGHT_BYTES:
            raise YoloEdgeError("its weights are over 2 GB, which is more than an export holds")
        with file.open("rb") as stream:
            stream.seek(offset)
            tensor.raw_data = stream.read(length)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _widen_halves(model: onnx.ModelProto) -> None:
    """An export is FP32 whatever its engine's precision. Every FP16 number is exact in it."""
    for tensor in _parts(model, TensorProto):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for declared in _parts(model, onnx.TypeProto.Tensor):
        if declared.elem_type == TensorProto.FLOAT16:
            declared.elem_type = TensorProto.FLOAT
    for attribute in _parts(model, onnx.AttributeProto):
        if attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT


def _drop_weight_inputs(graph: onnx.GraphProto) -> None:
    """Older exporters list each weight as an input too, which keeps it from counting as a constant."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    del graph.input[:]
    graph.input.extend(inputs)
