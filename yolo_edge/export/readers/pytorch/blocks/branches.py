"""Blocks that train as a sum of parallel convolutions, and run as one."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_edge.export.readers.pytorch.blocks.base import InOrder


class Branched(InOrder):
    """It runs only after `fold`. Branches that a fused checkpoint no longer has are passed over."""

    branches: tuple[str, ...]  # the children that are summed, with the largest kernel first
    already_folded: str | None = None  # the child that fusing adds, beside which any branches left are stale

    def fold(self) -> None:
        """Raises ValueError if the branches are not the standard ones."""
        fused = self._modules.pop(self.already_folded or "", None)
        branches = [branch for name in self.branches if (branch := self._modules.pop(name, None)) is not None]
        self.folded = _summed(branches if fused is None else [fused])


class RepConv(Branched):
    """Of any project: Ultralytics and YOLOv9 name its children in one way, and YOLOv7 and YOLOv5-Lite in another."""

    steps = "folded", "se?", "act?", "nonlinearity?"

    def fold(self) -> None:
        if self.optional("rbr_dense") is None and self.optional("rbr_reparam") is None:
            self.branches, self.already_folded = ("conv1", "conv2", "bn"), "conv"
        else:
            self.branches, self.already_folded = ("rbr_dense", "rbr_1x1", "rbr_identity"), "rbr_reparam"
        super().fold()


class RepVggDw(Branched):
    steps = "folded", "act"
    branches = "conv", "conv1"


class Conv2(Branched):
    steps = "folded", "bn?", "act"
    branches = "conv", "cv2"


def _summed(branches: list[nn.Module]) -> nn.Conv2d:
    """The first branch's convolution, with the weights of them all."""
    parts = [_conv_and_norm(branch) for branch in branches]
    main = parts[0][0] if parts else None
    if main is None:
        raise ValueError("it has no convolution")
    weight = torch.zeros_like(main.weight, dtype=torch.float64)
    bias = torch.zeros(len(weight), dtype=torch.float64)
    for conv, norm in parts:
        own_weight = _identity_kernel(main) if conv is None else _centred_kernel(conv, main)
        own_bias = torch.zeros_like(bias) if conv is None or conv.bias is None else conv.bias.double()
        if norm is not None:
            gain = norm.weight.double() / (norm.running_var.double() + norm.eps).sqrt()
            own_weight = own_weight * gain.view(-1, 1, 1, 1)
            own_bias = (own_bias - norm.running_mean) * gain + norm.bias
        weight, bias = weight + own_weight, bias + own_bias
    main.weight, main.bias = nn.Parameter(weight.float()), nn.Parameter(bias.float())
    return main


def _conv_and_norm(branch: nn.Module) -> tuple[nn.Conv2d | None, Any]:
    steps = [layer for layer in list(branch.children()) or [branch] if not isinstance(layer, nn.Identity)]
    convs = [layer for layer in steps if isinstance(layer, nn.Conv2d)]
    norms = [layer for layer in steps if isinstance(layer, nn.BatchNorm2d)]
    if len(convs) > 1 or len(norms) > 1 or len(convs) + len(norms) < len(steps):
        raise ValueError("a branch is more than a convolution and a batch norm")
    return next(iter(convs), None), next(iter(norms), None)


def _centred_kernel(conv: nn.Conv2d, main: nn.Conv2d) -> Tensor:
    """The kernel of `conv`, padded to the size of that of `main`."""
    down, across = ((large - small) // 2 for large, small in zip(main.kernel_size, conv.kernel_size))
    aligned = (int(conv.padding[0]) + down * conv.dilation[0], int(conv.padding[1]) + across * conv.dilation[1])
    if (aligned, conv.stride, conv.dilation, conv.groups) != (main.padding, main.stride, main.dilation, main.groups):
        raise ValueError("its branches differ in padding, stride, dilation or groups")
    return functional.pad(conv.weight.double(), [across, across, down, down])


def _identity_kernel(main: nn.Conv2d) -> Tensor:
    kernel = torch.zeros_like(main.weight, dtype=torch.float64)
    return nn.init.dirac_(kernel, main.groups)


BLOCKS: dict[str, type[nn.Module]] = {
    **dict.fromkeys(["RepConv", "RepConvN", "RepVGGBlock"], RepConv),
    "RepVGGDW": RepVggDw,
    "Conv2": Conv2,
}
