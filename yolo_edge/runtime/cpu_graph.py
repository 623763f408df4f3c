"""Changes to an export that pay on ONNX Runtime's CPU provider. The results stay the same."""

from typing import Any, Dict, List, NamedTuple, Optional

import numpy as np

from yolo_edge.runtime.model import BOX_CHANNELS, Model
from yolo_edge.runtime.onnx_file import SIBLINGS_PREFIX, remove_where

_FLOAT, _INT64 = 1, 7


class Predictor(NamedTuple):
    """A head's last convolution, left out of the graph so that it can be applied to chosen cells only."""

    kernels: np.ndarray  # [anchors, features, 5 + classes]
    biases: np.ndarray  # [anchors, 5 + classes]


class CpuGraph:
    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._makers = {output: node for node in graph.node for output in node.output}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}

    def separate_siblings(self) -> None:
        """A Split forces ONNX Runtime out of its blocked memory layout and back, which costs more than it saves."""
        for split in [node for node in self._graph.node if node.name.startswith(SIBLINGS_PREFIX)]:
            chain = [self._makers[split.input[0]]]
            while chain[0].op_type != "Conv":
                chain.insert(0, self._makers[chain[0].input[-1]])
            if chain[0].input[1] not in self._constants or not self._is_private(chain[-1].output[0]):
                continue
            ends = np.cumsum(self._array(split.input[1]))
            for output, start, end in zip(split.output, [0, *ends], ends):
                names = {node.output[0]: f"{output}/{node.op_type}" for node in chain}
                names[split.input[0]] = output
                names.update((name, self._add(self._array(name)[start:end])) for name in chain[0].input[1:])
                for node in chain:
                    self._copy(node, names)
            self._remove([*chain, split])

    def keep_only_objectness(self, model: Model) -> List[Optional[Predictor]]:
        """A score cannot exceed its objectness, so only that is computed for every cell.

        A head with a Predictor becomes two outputs: its objectness, and the features that it is made from.
        """
        predictors: List[Optional[Predictor]] = []
        del self._graph.output[:]
        for head in model.heads:
            conv = self._makers[head.tensor]
            if not self._is_pointwise(conv) or any(head.tensor in node.input for node in self._graph.node):
                self._graph.output.add(name=head.tensor)
                predictors.append(None)
                continue
            kernel, bias = (self._array(name) for name in conv.input[1:])
            shape = len(head.anchors), BOX_CHANNELS + len(model.class_ids)
            predictors.append(Predictor(kernel.reshape((*shape, -1)).transpose(0, 2, 1).copy(), bias.reshape(shape)))
            conv.input[1:] = [self._add(values[4 :: shape[1]]) for values in (kernel, bias)]
            features = self._graph.node.add(
                op_type="Identity", input=conv.input[:1], output=[f"{head.tensor}/features"]
            )
            for name in (head.tensor, features.output[0]):
                self._graph.output.add(name=name)
        self._remove([])
        return predictors

    def _is_private(self, name: str) -> bool:
        return sum(name in node.input for node in self._graph.node) == 1

    def _is_pointwise(self, node: Any) -> bool:
        if node.op_type != "Conv" or len(node.input) != 3 or not all(n in self._constants for n in node.input[1:]):
            return False
        plain = {"kernel_shape": {1}, "strides": {1}, "pads": {0}, "group": {1}}
        return all(set(a.ints or [a.i]) == plain[a.name] for a in node.attribute if a.name in plain)

    def _array(self, name: str) -> np.ndarray:
        tensor = self._constants[name]
        return np.frombuffer(tensor.raw_data, {_FLOAT: "<f4", _INT64: "<i8"}[tensor.data_type]).reshape(
            list(tensor.dims)
        )

    def _add(self, values: np.ndarray) -> str:
        name = f"cpu/{len(self._constants)}"
        tensor = self._graph.initializer.add(name=name, dims=values.shape, data_type=_FLOAT, raw_data=values.tobytes())
        self._constants[name] = tensor
        return name

    def _copy(self, node: Any, names: Dict[str, str]) -> None:
        copy = self._graph.node.add()
        copy.CopyFrom(node)
        copy.input[:] = [names.get(name, name) for name in node.input]
        copy.name = copy.output[0] = names[node.output[0]]

    def _remove(self, nodes: List[Any]) -> None:
        """And every constant that nothing reads, of which ONNX Runtime would warn."""
        gone = {node.name for node in nodes}
        remove_where(self._graph.node, lambda node: node.name in gone)
        read = {name for node in self._graph.node for name in node.input}
        remove_where(self._graph.initializer, lambda tensor: tensor.name not in read)
