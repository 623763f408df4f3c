"""The words of export/passes/editing.py on plain protobuf, since a board's Python has no onnx-ir.

New nodes go last, because ONNX Runtime sorts a graph itself.
"""

import collections
import itertools
from typing import Any, Dict, List, Optional, Sequence, Tuple, Union

import numpy as np

from yolo_edge.model.onnx_file import FLOAT, INT64, attribute, drop_unused

Operand = Union[str, np.ndarray, List[int]]  # a tensor's name, or a new constant

_DTYPES = {FLOAT: "<f4", INT64: "<i8"}
_INT, _INTS = 2, 7  # attribute types
_ELEMENTWISE = ("HardSigmoid", "LeakyRelu", "Mul", "Relu", "Sigmoid", "Softplus", "Tanh")  # the parts of activations


class Editor:
    """A rewrite adds nodes and substitutes their results. What it leaves unused goes at the next `tidy`."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in graph.value_info}
        del graph.value_info[:]
        self._names = map("cpu/{}".format, itertools.count())
        self._index()

    def nodes(self, op_type: str) -> List[Any]:
        return [node for node in self.graph.node if node.op_type == op_type]

    def maker(self, name: str, *op_types: str) -> Any:
        """The node that makes a tensor, or None if there is none or it is not of one of the types given."""
        node = self._makers.get(name)
        return node if node is not None and (not op_types or node.op_type in op_types) else None

    def readers(self, name: str) -> List[Any]:
        """As of the last `tidy`."""
        return self._readers.get(name, [])

    def array(self, name: str) -> Optional[np.ndarray]:
        """A constant's values. None for any other tensor, or for a constant that is not stored as plain bytes."""
        tensor = self._constants.get(name)
        if tensor is None or not tensor.HasField("raw_data"):
            return None
        return np.frombuffer(tensor.raw_data, _DTYPES[tensor.data_type]).reshape([*tensor.dims])

    def convolution_weights(self, conv: Any) -> List[np.ndarray]:
        """A convolution's kernel and any bias, or nothing if they are not constants."""
        arrays = [values for values in map(self.array, conv.input[1:]) if values is not None]
        return arrays if len(arrays) == len(conv.input) - 1 else []

    def activated_convolution(self, name: str) -> Tuple[Any, List[Any]]:
        """The convolution behind a tensor, or None, and in order the nodes of any activation between the two."""
        node = self.maker(name)
        if node is None or node.op_type == "Conv":
            return node, []
        if node.op_type not in _ELEMENTWISE:
            return None, []
        convs, chains = zip(*map(self.activated_convolution, node.input))
        if any(conv is None or conv.output[0] != convs[0].output[0] for conv in convs):
            return None, []
        in_order = collections.OrderedDict((step.output[0], step) for chain in chains for step in chain)
        return convs[0], [*in_order.values(), node]

    def add_input(self, name: str, data_type: int) -> str:
        self.graph.input.add(name=name).type.tensor_type.elem_type = data_type
        return name

    def set_outputs(self, names: Sequence[str]) -> None:
        del self.graph.output[:]
        for name in names:
            self.graph.output.add(name=name)

    def add(self, op_type: str, *operands: Operand, **attributes: Union[int, List[int]]) -> str:
        node = self.graph.node.add(op_type=op_type)
        for name, value in attributes.items():
            fields = {"type": _INT, "i": value} if isinstance(value, int) else {"type": _INTS, "ints": value}
            node.attribute.add(name=name, **fields)
        return self._connect(node, operands)

    def copy(self, node: Any, operands: Sequence[Operand]) -> str:
        copy = self.graph.node.add()
        copy.CopyFrom(node)
        return self._connect(copy, operands)

    def copy_activation(self, activation: Sequence[Any], name: str) -> str:
        """Apply the nodes that `activated_convolution` gave, in any editor, to another tensor."""
        copies: Dict[str, str] = {}
        result = name
        for node in activation:  # whatever they read but each other is the convolution's result
            result = copies[node.output[0]] = self.copy(node, [copies.get(read, name) for read in node.input])
        return result

    def substitute(self, old: str, new: str) -> None:
        """Whatever reads `old` gets `new`, which nothing may read yet."""
        replaced, maker = self._makers[old], self._makers.pop(new)
        replaced.output[list(replaced.output).index(old)] = next(self._names)
        maker.output[0], self._makers[old] = old, maker

    def tidy(self) -> None:
        """Remove what no output needs. ONNX Runtime would run such nodes, and warn of such constants."""
        drop_unused(self.graph)
        self._index()

    def _index(self) -> None:
        self._makers = {output: node for node in self.graph.node for output in node.output}
        self._constants = {tensor.name: tensor for tensor in self.graph.initializer}
        self._readers: Dict[str, List[Any]] = collections.defaultdict(list)
        for node in self.graph.node:
            for name in set(node.input):
                self._readers[name].append(node)

    def _connect(self, node: Any, operands: Sequence[Operand]) -> str:
        node.name = next(self._names)
        node.input[:] = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        node.output[:] = [node.name]
        self._makers[node.name] = node
        return node.name

    def _constant(self, operand: Union[np.ndarray, List[int]]) -> str:
        name, data_type = next(self._names), INT64 if isinstance(operand, list) else FLOAT
        values = np.asarray(operand, _DTYPES[data_type])
        self._constants[name] = self.graph.initializer.add(
            name=name, dims=values.shape, data_type=data_type, raw_data=values.tobytes()
        )
        return name


def is_plain_conv(node: Any, side: int) -> bool:
    """A square convolution of all channels, with no stride or gaps, padded so that the size stays."""
    steps = attribute(node, "strides") + attribute(node, "group") + (attribute(node, "dilations") if side > 1 else [])
    square = node.op_type == "Conv" and attribute(node, "kernel_shape") == [side, side]
    return square and set(steps) <= {1} and set(attribute(node, "pads", [0])) == {side // 2}
