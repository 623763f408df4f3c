"""The attention of YOLOv10, YOLO11, YOLO12 and YOLO26.

Every shape is a constant but for its first axis, which is -1, so that no batch size gets into the graph.
"""

import torch
from torch import Tensor, nn

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.export.operators import channels_of, halves, sides_of
from yolo_edge.export.readers.pytorch.blocks.base import Block, chain


class Attention(Block):
    """Self-attention over a map's positions. YOLO12 cuts them, row by row, into areas that attend to themselves."""

    def forward(self, x: Tensor) -> Tensor:
        height, width = sides_of(x)
        areas = self.optional("area") or 1
        if height * width % areas:
            raise YoloEdgeError(
                f"the model's attention cannot cut a map of {width}x{height} into {areas} equal areas; "
                "choose another --size"
            )
        queries, keys, values = self._project(x)
        scale = self.optional("scale") or self.head_dim**-0.5
        # Scaled before the product, which might otherwise overflow in FP16.
        attended = _attend(queries * scale, keys, values, areas)
        as_map = -1, self.num_heads * self.head_dim, height, width
        return self.proj(attended.reshape(as_map) + self.pe(values.reshape(as_map)))

    def _project(self, x: Tensor) -> tuple[Tensor, ...]:
        """The queries, keys and values, [batch, heads, channels, positions] each."""
        if self.optional("qkv") is None:  # the YOLOv12 authors' form: all the queries, then all the keys
            return tuple(self._by_head(part) for part in (*halves(self.qk(x)), self.v(x)))
        key_channels = self.optional("key_dim") or self.head_dim
        return self._by_head(self.qkv(x)).split([key_channels, key_channels, self.head_dim], 2)

    def _by_head(self, x: Tensor) -> Tensor:
        height, width = sides_of(x)
        return x.reshape(-1, self.num_heads, channels_of(x) // self.num_heads, height * width)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, areas: int) -> Tensor:
    """The result's elements are in the order of those of `values`."""
    if areas > 1:
        queries, keys, values = (_by_area(part, areas) for part in (queries, keys, values))
    weights = (queries.transpose(2, 3) @ keys).softmax(3)
    attended = weights @ values.transpose(2, 3)
    return attended.permute(0, 3, 1, 2) if areas > 1 else attended.transpose(2, 3)


def _by_area(x: Tensor, areas: int) -> Tensor:
    """[batch, heads, channels, positions] as [batch * heads, areas, channels, positions of an area]."""
    channels, positions = sides_of(x)
    return x.reshape(-1, channels, areas, positions // areas).transpose(1, 2)


def _with_residuals(x: Tensor, *steps: nn.Module) -> Tensor:
    for step in steps:
        x = x + step(x)
    return x


class PsaBlock(Block):
    def forward(self, x: Tensor) -> Tensor:
        return _with_residuals(x, self.attn, self.ffn) if self.add else self.ffn(self.attn(x))


class AreaBlock(Block):
    def forward(self, x: Tensor) -> Tensor:
        return _with_residuals(x, self.attn, self.mlp)


class Psa(Block):
    def forward(self, x: Tensor) -> Tensor:
        direct, deep = halves(self.cv1(x))
        return self.cv2(torch.cat([direct, _with_residuals(deep, self.attn, self.ffn)], 1))


class C2Psa(Block):
    def forward(self, x: Tensor) -> Tensor:
        direct, deep = halves(self.cv1(x))
        return self.cv2(torch.cat([direct, self.m(deep)], 1))


class A2C2f(Block):
    own_weights = ("gamma",)

    def forward(self, x: Tensor) -> Tensor:
        branch = self.cv2(torch.cat(chain(self.cv1(x), self.m), 1))
        return branch if self.optional("gamma") is None else x + self.gamma.view(1, -1, 1, 1) * branch


BLOCKS: dict[str, type[nn.Module]] = {
    **dict.fromkeys(["Attention", "AAttn"], Attention),
    "PSABlock": PsaBlock,
    "ABlock": AreaBlock,
    "PSA": Psa,
    "C2PSA": C2Psa,
    "A2C2f": A2C2f,
}
