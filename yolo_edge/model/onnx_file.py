"""Editing an export without the onnx package, which boards lack.

The few fields of ONNX's schema that matter here are declared below. Protobuf keeps all others as they are.
"""

import functools
from pathlib import Path
from typing import Any, Callable, Dict, List, Sequence

from google.protobuf import descriptor_pb2, message_factory

from yolo_edge.model.spec import Model

PRODUCER = "yolo-edge"
DECODE_PREFIX = "decode/"  # of the name of every node and constant in an export's decode
FLOAT, INT64 = 1, 7  # tensor types

_SCHEMA = {
    "Model": {"graph": (7, "Graph")},
    "Graph": {
        "node": (1, "Node*"),
        "initializer": (5, "Tensor*"),
        "input": (11, "Value*"),
        "output": (12, "Value*"),
        "value_info": (13, "Value*"),
    },
    "Node": {
        "input": (1, "string*"),
        "output": (2, "string*"),
        "name": (3, "string"),
        "op_type": (4, "string"),
        "attribute": (5, "Attribute*"),
    },
    "Attribute": {"name": (1, "string"), "i": (3, "int64"), "ints": (8, "int64*"), "type": (20, "int32")},
    "Tensor": {"dims": (1, "int64*"), "data_type": (2, "int32"), "name": (8, "string"), "raw_data": (9, "bytes")},
    "Value": {"name": (1, "string"), "type": (2, "Type")},
    "Type": {"tensor_type": (1, "TensorType")},
    "TensorType": {"elem_type": (1, "int32"), "shape": (2, "Shape")},
    "Shape": {"dim": (1, "Dimension*")},
    "Dimension": {"dim_value": (1, "int64")},
}


@functools.lru_cache(maxsize=None)
def _message_classes() -> Dict[str, Any]:
    schema = descriptor_pb2.FileDescriptorProto(name="yolo_edge_onnx.proto", package="yolo_edge")
    for message_name, fields in _SCHEMA.items():
        message = schema.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if kind.endswith("*") else field.LABEL_OPTIONAL
            kind = kind.rstrip("*")
            if kind in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, ".yolo_edge." + kind
            else:
                field.type = getattr(field, "TYPE_" + kind.upper())
    return message_factory.GetMessages([schema])


def is_own(path: Path) -> bool:
    """Whether a file names this project as its producer, which protobuf writes after two bytes of IR version."""
    producer_field = bytes([0x12, len(PRODUCER)]) + PRODUCER.encode()
    with path.open("rb") as file:
        return file.read(2 + len(producer_field))[2:] == producer_field


def remove_where(entries: Any, unwanted: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(entries))):
        if unwanted(entries[index]):
            del entries[index]


def drop_unused(graph: Any) -> None:
    """Remove the nodes and constants that no output needs."""
    makers = {name: node for node in graph.node for name in node.output}
    needed, pending = set(), [output.name for output in graph.output]
    while pending:
        name = pending.pop()
        if name not in needed and name in makers:
            pending += makers[name].input
        needed.add(name)
    remove_where(graph.node, lambda node: needed.isdisjoint(node.output))
    remove_where(graph.initializer, lambda tensor: tensor.name not in needed)


def attribute(node: Any, name: str, default: Sequence[int] = ()) -> List[int]:
    """An integer attribute, or a list of them, as a list."""
    return list(next((a.ints or [a.i] for a in node.attribute if a.name == name), default))


def with_empty_graph(message: Any) -> Any:
    """A new model with the versions and the operator sets of that one."""
    empty = type(message)()
    empty.CopyFrom(message)
    empty.ClearField("graph")
    return empty


def without_decode(content: bytes, model: Model, keep_shapes: bool = False) -> Any:
    """An export, as a protobuf message, whose outputs are the raw heads.

    The graph's decode is for other consumers. It works on every cell, where both backends decode only
    the few that pass the threshold.
    """
    message = _message_classes()["yolo_edge.Model"].FromString(content)
    graph = message.graph
    for entries in (graph.node, graph.initializer):
        remove_where(entries, lambda entry: entry.name.startswith(DECODE_PREFIX))
    values = {value.name: value for value in graph.value_info}
    del graph.output[:]
    graph.output.extend([values[head.tensor] for head in model.heads])
    if not keep_shapes:
        del graph.value_info[:]
    return message
