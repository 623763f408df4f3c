"""What the blocks of every family share."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from yolo_edge.export.operators import TensorFunction


class Block(nn.Module):
    own_weights: tuple[str, ...] = ()  # that it may have besides its children's

    def __getattr__(self, name: str) -> Any:  # the children come from the file, so they have no declared types
        return super().__getattr__(name)

    def optional(self, name: str) -> Any:
        """A member that fusing removes, or that only some releases have; else None."""
        return getattr(self, name, None)


class InOrder(Block):
    steps: tuple[str, ...]  # the children to run in turn, of which one marked with ? may be absent

    def forward(self, x: Tensor) -> Tensor:
        for step in self.steps:
            name = step.removesuffix("?")
            if name == step or self.optional(name) is not None:
                x = getattr(self, name)(x)
        return x


def in_order(*steps: str) -> type[Block]:
    return type(InOrder.__name__, (InOrder,), {"steps": steps})


def from_function(function: TensorFunction) -> type[Block]:
    return type(function.__name__, (Block,), {"forward": lambda _, x: function(x)})


def chain(x: Tensor, steps: Iterable[nn.Module]) -> list[Tensor]:
    """The input, and what each step makes of the result before it."""
    results = [x]
    for step in steps:
        results.append(step(results[-1]))
    return results
