"""The blocks that YOLOv7 adds to YOLOv5's."""

import torch
from torch import Tensor, nn

from yolo_edge.export import operators
from yolo_edge.export.readers.pytorch.blocks.base import Block, InOrder, from_function
from yolo_edge.export.readers.pytorch.blocks.yolov5 import pyramid


class SppCspC(Block):
    def forward(self, x: Tensor) -> Tensor:
        pooled = pyramid(self.cv4(self.cv3(self.cv1(x))), self.m)
        return self.cv7(torch.cat([self.cv6(self.cv5(pooled)), self.cv2(x)], 1))


class SamePool(InOrder):
    steps = ("m",)


class DownC(Block):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.cv2(self.cv1(x)), self.cv3(self.mp(x))], 1)


class Shortcut(Block):
    def forward(self, inputs: list[Tensor]) -> Tensor:
        return inputs[0] + inputs[1]


BLOCKS: dict[str, type[nn.Module]] = {
    **dict.fromkeys(["SPPCSPC", "GhostSPPCSPC"], SppCspC),
    "SP": SamePool,
    "DownC": DownC,
    "Shortcut": Shortcut,
    "ReOrg": from_function(operators.interleave),
}
