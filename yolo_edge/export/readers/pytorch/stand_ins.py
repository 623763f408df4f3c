"""What takes the place of each class and function that a checkpoint names.

It is one of the blocks here, a plain PyTorch layer, or an inert record.
"""

from typing import Any

from torch import nn

from yolo_edge.base.text_files import printable
from yolo_edge.export.readers.pytorch.blocks import BLOCKS
from yolo_edge.export.readers.pytorch.blocks.yolov5 import BottleneckCsp

_TORCH_LAYERS = {
    *("Sequential", "ModuleList", "Identity", "Conv2d", "ConvTranspose2d", "BatchNorm2d", "MaxPool2d", "AvgPool2d"),
    *("ZeroPad2d", "Dropout", "Dropout2d", "LeakyReLU", "ReLU", "ReLU6", "PReLU", "ELU", "Sigmoid", "Tanh"),
    *("AdaptiveAvgPool2d", "Hardsigmoid"),
}


class Inert:
    """Stands for any other class or function, and only keeps the arguments and attributes that it is given."""

    pickled_name = ""
    arguments: tuple[Any, ...] = ()

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


def members(module: Any) -> dict[str, Any]:
    """A pickled module's attributes, wherever nn.Module would have kept them."""
    state = vars(module)
    return {**state, **state.get("_modules", {}), **state.get("_buffers", {}), **state.get("_parameters", {})}


def stand_in(name: str) -> type:
    short = name.rpartition(".")[2]
    if name == "models.experimental.C3":  # before v4.0, this name meant another block
        return BottleneckCsp
    if short in BLOCKS:
        return BLOCKS[short]
    if name.startswith("torch.nn.modules.") and short in _TORCH_LAYERS:
        return getattr(nn, short)
    return type(printable(short), (Inert,), {"pickled_name": printable(name)})
