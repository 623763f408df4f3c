"""An export's graph run by PyTorch, which can say how much each tensor matters to the boxes."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.export import operators
from yolo_edge.export.passes import editing as edit

Options = dict[str, Any]


def padded_input(x: Tensor, options: Options, value: float = 0) -> Tensor:
    top, left, bottom, right = options.get("pads", (0, 0, 0, 0))
    return functional.pad(x, [left, right, top, bottom], value=value)


def _conv(options: Options, x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    pads = options.get("pads", (0, 0, 0, 0))
    x, padding = (x, pads[:2]) if pads[:2] == pads[2:] else (padded_input(x, options), (0, 0))
    steps = options.get("strides", 1), padding, options.get("dilations", 1)
    return functional.conv2d(x, kernel, bias, *steps, options.get("group", 1))


def _transposed_conv(options: Options, x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    steps = options["strides"], options["pads"][:2], options.get("output_padding", 0)
    return functional.conv_transpose2d(x, kernel, bias, *steps, options["group"], options["dilations"])


def _average_pool(options: Options, x: Tensor) -> Tensor:
    ones = padded_input(torch.ones_like(x), options, options.get("count_include_pad", 0))
    window = options["kernel_shape"], options.get("strides", 1)
    return functional.avg_pool2d(padded_input(x, options), *window) / functional.avg_pool2d(ones, *window)


def _slice(_: Options, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor, steps: Tensor | None = None) -> Tensor:
    for index, axis in enumerate(axes.tolist()):
        step = 1 if steps is None else int(steps[index])
        x = x[(slice(None),) * (axis % x.ndim) + (slice(int(starts[index]), int(ends[index]), step),)]
    return x


def _resize(options: Options, x: Tensor, _: Any, scales: Tensor) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(options.get("mode", ""), "nearest")
    return functional.interpolate(x, scale_factor=scales[2:].tolist(), mode=mode)


_PLAIN: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Max": torch.maximum,
    "MatMul": torch.matmul,
    "Sigmoid": torch.sigmoid,
    "Softplus": functional.softplus,
    "Tanh": torch.tanh,
    "Erf": torch.erf,
    "Relu": torch.relu,
    "Elu": functional.elu,
    "Clip": torch.clamp,
    "Identity": torch.clone,
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "Reshape": lambda x, shape: x.reshape([size or x.shape[axis] for axis, size in enumerate(shape.tolist())]),
}
_WITH_OPTIONS: dict[str, Callable[..., Any]] = {
    "Conv": _conv,
    "ConvTranspose": _transposed_conv,
    "AveragePool": _average_pool,
    "Slice": _slice,
    "Resize": _resize,
    "MaxPool": lambda o, x: functional.max_pool2d(
        padded_input(x, o, -torch.inf), o["kernel_shape"], o.get("strides", 1)
    ),
    "LeakyRelu": lambda o, x: functional.leaky_relu(x, o.get("alpha", 0.01)),
    "HardSigmoid": lambda o, x: (x * o.get("alpha", 0.2) + o.get("beta", 0.5)).clamp(0, 1),
    "Softmax": lambda o, x: x.softmax(o.get("axis", -1)),
    "Transpose": lambda o, x: x.permute(o["perm"]),
    "Concat": lambda o, *parts: torch.cat(parts, o["axis"]),
    "Split": lambda o, x, widths: x.split(widths.tolist(), o["axis"]),
    "Gather": lambda o, x, indices: x.index_select(o.get("axis", 0), indices),
    "ReduceMean": lambda o, x: x.mean(o["axes"], keepdim=bool(o.get("keepdims", 1))),
    "SpaceToDepth": lambda o, x: operators.stack_phases(x, o["blocksize"]),
    "DepthToSpace": lambda o, x: operators.unstack_phases(x, o["blocksize"]),
    "BatchNormalization": lambda o, x, g, b, m, v: functional.batch_norm(x, m, v, g, b, eps=o.get("epsilon", 1e-5)),
}


class TorchGraph:
    def __init__(self, graph: ir.Graph) -> None:
        for node in graph:
            if node.op_type not in _PLAIN and node.op_type not in _WITH_OPTIONS:
                raise YoloEdgeError(f"INT8 calibration does not know the operator {node.op_type}; use --fp16")
        self.graph = graph
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.constants = {
            value: torch.tensor(value.const_value.numpy(), device=self.device)
            for value in graph.initializers.values()
            if value.const_value is not None
        }

    def __call__(self, images: Tensor, visit: Callable[[ir.Value, Tensor], Tensor]) -> list[Tensor]:
        """The heads. `visit` sees the input and each node's output, and returns what the graph goes on with."""
        source = self.graph.inputs[0]
        live = {source: visit(source, images.to(self.device).contiguous(memory_format=torch.channels_last))}
        readers_left: dict[ir.Value, int] = {}
        for node in self.graph:
            inputs = [None if value is None else live.get(value, self.constants.get(value)) for value in node.inputs]
            if node.op_type in _PLAIN:
                result = _PLAIN[node.op_type](*inputs)
            else:
                result = _WITH_OPTIONS[node.op_type](edit.attributes(node), *inputs)
            for value, tensor in zip(node.outputs, result if isinstance(result, tuple) else [result]):
                live[value] = visit(value, tensor)
            for used in node.inputs:
                if used is not None and used in live and not used.is_graph_output():
                    readers_left[used] = readers_left.get(used, len(used.uses())) - 1
                    if not readers_left[used]:
                        del live[used]
        return [live[value] for value in self.graph.outputs]
