"""The convolutional blocks of YOLOv8 onwards, under Ultralytics' names and those of the YOLOv9 authors."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_edge.export.operators import halves, sides_of
from yolo_edge.export.readers.pytorch.blocks.base import Block, chain, in_order
from yolo_edge.export.readers.pytorch.blocks.yolov5 import C3, Bottleneck


class C1(Block):
    def forward(self, x: Tensor) -> Tensor:
        reduced = self.cv1(x)
        return self.m(reduced) + reduced


class C2(Block):
    def forward(self, x: Tensor) -> Tensor:
        deep, direct = halves(self.cv1(x))
        return self.cv2(torch.cat([self.m(deep), direct], 1))


class C2f(Block):
    def forward(self, x: Tensor) -> Tensor:
        direct, deep = halves(self.cv1(x))
        return self.cv2(torch.cat([direct, *chain(deep, self.m)], 1))


class C3f(Block):
    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(torch.cat([self.cv2(x), *chain(self.cv1(x), self.m)], 1))


class C3Sum(Block):
    """C3 with a sum in place of its concatenation."""

    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(self.m(self.cv1(x)) + self.cv2(x))


class Cib(Block):
    def forward(self, x: Tensor) -> Tensor:
        return x + self.cv1(x) if self.add else self.cv1(x)


class Elan(Block):
    def forward(self, x: Tensor) -> Tensor:
        direct, deep = halves(self.cv1(x))
        return self.cv4(torch.cat([direct, *chain(deep, [self.cv2, self.cv3])], 1))


class SppElan(Block):
    def forward(self, x: Tensor) -> Tensor:
        return self.cv5(torch.cat(chain(self.cv1(x), [self.cv2, self.cv3, self.cv4]), 1))


def _smoothed(x: Tensor) -> Tensor:
    return functional.avg_pool2d(x, 2, stride=1, count_include_pad=False)  # counting it would export an idle Pad


class AConv(Block):
    def forward(self, x: Tensor) -> Tensor:
        return self.cv1(_smoothed(x))


class ADown(Block):
    def forward(self, x: Tensor) -> Tensor:
        strided, pooled = halves(_smoothed(x))
        return torch.cat([self.cv1(strided), self.cv2(functional.max_pool2d(pooled, 3, stride=2, padding=1))], 1)


class CbLinear(Block):
    """A term for each level of YOLOv9e's second backbone."""

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.conv(x).split(list(self.c2s), 1)


class CbFuse(Block):
    """Adds to its last input one term of each CbLinear before it, enlarged to fit."""

    def forward(self, inputs: list[Tensor]) -> Tensor:
        *offers, total = inputs
        for terms, index in zip(offers, self.idx):
            # By factors, since a target size would bring the batch size into the graph.
            factors = [wanted / own for wanted, own in zip(sides_of(total), sides_of(terms[index]))]
            total = total + (terms[index] if factors == [1, 1] else functional.interpolate(terms[index], None, factors))
        return total


BLOCKS: dict[str, type[nn.Module]] = {
    **dict.fromkeys(["C2f", "C3k2", "C2fCIB", "C2fPSA"], C2f),
    **dict.fromkeys(["C3k", "RepCSP", "RepNCSP"], C3),
    **dict.fromkeys(["RepBottleneck", "RepNBottleneck"], Bottleneck),
    **dict.fromkeys(["RepNCSPELAN4", "ELAN1"], Elan),
    "C1": C1,
    "C2": C2,
    "C3f": C3f,
    "RepC3": C3Sum,
    "CIB": Cib,
    "SPPELAN": SppElan,
    "AConv": AConv,
    "ADown": ADown,
    "CBLinear": CbLinear,
    "CBFuse": CbFuse,
    "SCDown": in_order("cv1", "cv2"),
    "LightConv": in_order("conv1", "conv2"),
    "ConvTranspose": in_order("conv_transpose", "bn?", "act"),
    "Silence": in_order(),
}
