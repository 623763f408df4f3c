"""One pass over the calibration images, in memory that does not depend on their number.

A tensor's values are weighted by how much the detections change with each, so the ranges fit the few
places where there are objects rather than the background. One backward pass gives that for all tensors:
with random signs at the heads, its squared gradient is an unbiased estimate of the squared effect.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from yolo_edge.calibration.placement import Group
from yolo_edge.calibration.torch_graph import TorchGraph, padded_input
from yolo_edge.export.passes import editing as edit
from yolo_edge.model.heads import Head
from yolo_edge.model.heads.layout import Layout

# A magnitude's bin is the top of its float32 bits, so no first pass has to find the range. Bins are 1.6% wide.
_BIN_SHIFT, _BIN_COUNT = 17, 1 << 14
MAGNITUDES = (np.arange(_BIN_COUNT - 64, dtype=np.uint32) << _BIN_SHIFT).view(np.float32).astype(np.float64)
MAX_PATCH = 1152  # wider convolutions are the least sensitive, and their covariance is large
_PATCHES_PER_IMAGE = 512


class ConvStatistics:
    """Of the patches that a convolution reads, and of how much each of its filters matters."""

    def __init__(self, conv: ir.Node, kernel: Tensor) -> None:
        self._options, self._window = edit.attributes(conv), kernel.shape[2:]
        width = kernel[0].numel()
        self._patch_count = 0
        self._sums = kernel.new_zeros(width * self._options.get("group", 1), dtype=torch.float64)
        dense = self._options.get("group", 1) == 1 and width <= MAX_PATCH
        self._products = kernel.new_zeros((width, width) if dense else len(self._sums), dtype=torch.float64)
        self.importance = kernel.new_zeros(len(kernel))
        self.multiply_accumulates = 0

    def see_input(self, x: Tensor, generator: torch.Generator) -> None:
        x = padded_input(x, self._options)[0]
        strides, dilations = (self._options.get(name, (1, 1)) for name in ("strides", "dilations"))
        for axis, (size, stride, dilation) in enumerate(zip(self._window, strides, dilations), 1):
            x = x.unfold(axis, dilation * (size - 1) + 1, stride)[..., ::dilation]
        rows, columns = x.shape[1:3]
        chosen = torch.randperm(rows * columns, generator=generator)[:_PATCHES_PER_IMAGE].to(x.device)
        patches = x[:, chosen // columns, chosen % columns].transpose(0, 1).flatten(1)
        self._patch_count += len(patches)
        self._sums += patches.sum(0)
        self._products += patches.T @ patches if self._products.ndim == 2 else patches.square().sum(0)
        self.multiply_accumulates = (
            rows * columns * len(self.importance) * len(self._sums) // self._options.get("group", 1)
        )

    def see_gradient(self, gradient: Tensor) -> None:
        self.importance += gradient.square().sum((0, 2, 3))

    def mean(self) -> Tensor:
        return (self._sums / self._patch_count).cpu()

    def covariance(self) -> Tensor:
        """The whole matrix, or only its diagonal for a wide or grouped convolution."""
        mean, second = self.mean(), (self._products / self._patch_count).cpu()
        return second - (torch.outer(mean, mean) if second.ndim == 2 else mean.square())


class Statistics:
    def __init__(self, network: TorchGraph, groups: Sequence[Group], layout: Layout) -> None:
        self._network, self._layout = network, layout
        self._generator = torch.Generator().manual_seed(0)
        self._group_of = {source: group for group in groups for source in group.sources}
        self._histograms = {group: torch.zeros(_BIN_COUNT, dtype=torch.float64) for group in groups}
        self.convs = {
            conv: ConvStatistics(conv, network.constants[edit.operand(conv, 1)])
            for group in groups
            for conv in group.convs
        }

    def histogram(self, group: Group) -> np.ndarray:
        """For each of MAGNITUDES, the importance of the values from it to the next."""
        return self._histograms[group].numpy()[: len(MAGNITUDES)]

    def see(self, images: np.ndarray) -> None:
        heads = self._network(torch.from_numpy(images).requires_grad_(), self._visit)
        with np.errstate(over="ignore"):
            gradients = [self._head_gradient(spec, head.detach()) for spec, head in zip(self._layout.heads, heads)]
        torch.autograd.backward(heads, gradients)

    def _visit(self, value: ir.Value, tensor: Tensor) -> Tensor:
        if not tensor.requires_grad:
            return tensor
        values, maker = tensor.detach(), value.producer()
        for reader, position in value.uses():
            if reader in self.convs and position == 0:
                self.convs[reader].see_input(values, self._generator)
        if maker in self.convs:
            tensor.register_hook(self.convs[maker].see_gradient)
        if value in self._group_of:
            tensor.register_hook(lambda gradient: self._count(self._group_of[value], values, gradient))
        return tensor

    def _count(self, group: Group, values: Tensor, gradient: Tensor) -> None:
        values, gradient = (tensor.movedim(1, -1).flatten() for tensor in (values, gradient))
        bins = values.abs().view(torch.int32) >> _BIN_SHIFT
        self._histograms[group] += torch.bincount(bins, gradient.square(), _BIN_COUNT).cpu()

    def _head_gradient(self, spec: Head, head: Tensor) -> Tensor:
        costs = self._layout.curvature(self._layout.rows([head[0].cpu().numpy()]))
        weights = torch.from_numpy(np.sqrt(self._layout.tensor(spec, costs)))
        signs = 2 * torch.randint(2, head.shape, generator=self._generator) - 1
        return (weights * signs).to(head.device)
