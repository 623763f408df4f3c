"""The blocks of YOLOv5-Lite's e, s and c models. Its g model needs only RepConv."""

import torch
from torch import Tensor, nn

from yolo_edge.export.operators import channels_of, halves, sides_of
from yolo_edge.export.readers.pytorch.blocks.base import Block, InOrder, in_order
from yolo_edge.export.readers.pytorch.blocks.ultralytics import C3Sum


class ShuffleBlock(Block):
    def forward(self, x: Tensor) -> Tensor:
        if self.stride == 1:
            direct, deep = halves(x)
        else:
            direct, deep = self.branch1(x), x
        return _shuffled(torch.cat([direct, self.branch2(deep)], 1))


def _shuffled(x: Tensor) -> Tensor:
    """With the channels of its two halves alternating."""
    channels, (height, width) = channels_of(x), sides_of(x)
    return x.reshape(-1, 2, channels // 2, height * width).transpose(1, 2).reshape(-1, channels, height, width)


class SeparableConv(Block):
    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())).relu()


class Add(Block):
    def forward(self, inputs: list[Tensor]) -> Tensor:
        return inputs[0] + (inputs[1] if self.a == 1 else inputs[1] * self.a)


class LcBlock(InOrder):
    steps = "dw_conv", "se?", "pw_conv"


class SqueezeExcite(InOrder):
    steps = "avg_pool", "conv1", "relu", "conv2", "SiLU?", "hardsigmoid?"  # releases differ in the gate

    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(x)


BLOCKS: dict[str, type[nn.Module]] = {
    **dict.fromkeys(["LC3", "Light_C3"], C3Sum),
    "Shuffle_Block": ShuffleBlock,
    "DWConvblock": SeparableConv,
    "ADD": Add,
    "LC_SEModule": SqueezeExcite,
    "conv_bn_relu_maxpool": in_order("conv", "maxpool"),
    "CBH": in_order("conv", "bn?", "hardswish"),
    "LC_Block": LcBlock,
    "Dense": in_order("dense_conv", "hardswish", "dropout"),
}
