"""The blocks of YOLOv5 and ScaledYOLOv4, many of which the later families keep."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_edge.export import operators
from yolo_edge.export.readers.pytorch.blocks.base import Block, chain, from_function, in_order


class Bottleneck(Block):
    def forward(self, x: Tensor) -> Tensor:
        branch = self.cv2(self.cv1(x))
        return x + branch if self.add else branch


class _Joined(Block):
    """Blocks that normalise and activate two branches after concatenating them."""

    def join(self, deep: Tensor, direct: Tensor) -> Tensor:
        return self.act(self.bn(torch.cat([deep, direct], 1)))


class BottleneckCsp(_Joined):
    def forward(self, x: Tensor) -> Tensor:
        return self.cv4(self.join(self.cv3(self.m(self.cv1(x))), self.cv2(x)))


class BottleneckCsp2(_Joined):
    def forward(self, x: Tensor) -> Tensor:
        reduced = self.cv1(x)
        return self.cv3(self.join(self.m(reduced), self.cv2(reduced)))


class SppCsp(_Joined):
    def forward(self, x: Tensor) -> Tensor:
        pooled = pyramid(self.cv4(self.cv3(self.cv1(x))), self.m)
        return self.cv7(self.join(self.cv6(self.cv5(pooled)), self.cv2(x)))


class C3(Block):
    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(torch.cat([self.m(self.cv1(x)), self.cv2(x)], 1))


class VovCsp(Block):
    def forward(self, x: Tensor) -> Tensor:
        first = self.cv1(x[:, (operators.channels_of(x) + 1) // 2 :])
        return self.cv3(torch.cat([first, self.cv2(first)], 1))


class Spp(Block):
    def forward(self, x: Tensor) -> Tensor:
        return self.cv2(pyramid(self.cv1(x), self.m))


def pyramid(x: Tensor, pools: nn.ModuleList) -> Tensor:
    return torch.cat([x, *(pool(x) for pool in pools)], 1)


class Sppf(Block):
    def forward(self, x: Tensor) -> Tensor:
        count = min(getattr(self, "n", 3), operators.channels_of(self.cv2.conv.weight))  # more could not fit
        branch = self.cv2(torch.cat(chain(self.cv1(x), [self.m] * count), 1))
        return x + branch if self.optional("add") else branch


class Focus(Block):
    def forward(self, x: Tensor) -> Tensor:
        return self.conv(operators.interleave(x))


class GhostConv(Block):
    def forward(self, x: Tensor) -> Tensor:
        primary = self.cv1(x)
        return torch.cat([primary, self.cv2(primary)], 1)


class GhostBottleneck(Block):
    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x) + self.shortcut(x)


class MixConv(Block):
    def forward(self, x: Tensor) -> Tensor:
        mixed = self.act(self.bn(torch.cat([conv(x) for conv in self.m], 1)))
        # v6.1 dropped the residual in the release that changed this block's activation to SiLU.
        return x + mixed if hasattr(self.act, "negative_slope") else mixed


class HardBlock(Block):
    def forward(self, x: Tensor) -> Tensor:
        outputs = [x]
        for layer, links in zip(self.layers, self.links):
            outputs.append(layer(operators.concatenate([outputs[link] for link in links])))
        last = len(outputs) - 1
        return torch.cat([y for i, y in enumerate(outputs) if i % 2 or i == last or (i == 0 and self.keepBase)], 1)


class HardBlock2(Block):
    """HardBlock turned around: each convolution makes at once its terms of all the later layers that read it."""

    def forward(self, x: Tensor) -> Tensor:
        terms, outputs = [], []
        for index, (conv, finish) in enumerate(zip(self.conv_layers, self.bnrelu_layers)):
            terms.append(conv(x).split(self.out_partition[index], 1))
            width = self.out_partition[index][0]
            x = terms[index][0]
            for link in self.links[index][:-1]:
                x = x + terms[link][self.out_partition[link].index(width)]
            x = finish(x)
            if index % 2 == 0 or index == len(self.conv_layers) - 1:
                outputs.append(x)
        return torch.cat(outputs, 1)


class Sum(Block):
    own_weights = ("w",)

    def forward(self, inputs: list[Tensor]) -> Tensor:
        total = inputs[0]
        for index, x in enumerate(inputs[1:]):
            total = total + (x * (2 * self.w[index].sigmoid()) if self.weight else x)
        return total


class Concat(Block):
    def forward(self, inputs: list[Tensor]) -> Tensor:
        return torch.cat(inputs, self.d)


class Contract(Block):
    def forward(self, x: Tensor) -> Tensor:
        return operators.space_to_depth(x, self.gain)


class Expand(Block):
    def forward(self, x: Tensor) -> Tensor:
        return operators.depth_to_space(x, self.gain)


class Upsample(Block):
    """Older checkpoints lack attributes that today's nn.Upsample reads."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)


class FunnelRelu(Block):
    def forward(self, x: Tensor) -> Tensor:
        return torch.maximum(x, self.bn(self.conv(x)))


class Acon(Block):
    own_weights = "p1", "p2", "beta"

    def forward(self, x: Tensor) -> Tensor:
        beta = self.fc2(self.fc1(x.mean((2, 3), keepdim=True))).sigmoid() if hasattr(self, "fc1") else self.beta
        gap = (self.p1 - self.p2) * x
        return gap * (beta * gap).sigmoid() + self.p2 * x


BLOCKS: dict[str, type[nn.Module]] = {
    **dict.fromkeys(["Conv", "DWConv", "ConvSig", "ConvSqu"], in_order("conv", "bn?", "act?")),
    **dict.fromkeys(["Bottleneck", "CrossConv"], Bottleneck),
    **dict.fromkeys(["C3", "C3x", "C3SPP", "C3Ghost"], C3),
    **dict.fromkeys(["ConvLayer", "DWConvLayer", "CombConvLayer", "BRLayer"], nn.Sequential),
    **dict.fromkeys(["Mish", "MishCuda", "MemoryEfficientMish"], from_function(functional.mish)),
    **dict.fromkeys(["SiLU", "Swish", "MemoryEfficientSwish"], from_function(functional.silu)),
    **dict.fromkeys(["Hardswish", "HardSwish"], from_function(operators.hardswish)),
    **dict.fromkeys(["AconC", "MetaAconC"], Acon),
    "BottleneckCSP": BottleneckCsp,
    "BottleneckCSP2": BottleneckCsp2,
    "SPPCSP": SppCsp,
    "VoVCSP": VovCsp,
    "SPP": Spp,
    "SPPF": Sppf,
    "Focus": Focus,
    "GhostConv": GhostConv,
    "GhostBottleneck": GhostBottleneck,
    "MixConv2d": MixConv,
    "HarDBlock": HardBlock,
    "HarDBlock2": HardBlock2,
    "Sum": Sum,
    "Concat": Concat,
    "Contract": Contract,
    "Expand": Expand,
    "MP": in_order("m"),
    "Upsample": Upsample,
    "FReLU": FunnelRelu,
    "DWConvTranspose2d": nn.ConvTranspose2d,
    "SyncBatchNorm": nn.BatchNorm2d,
}
