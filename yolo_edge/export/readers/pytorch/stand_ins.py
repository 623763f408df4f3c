"""What takes the place of each class and function that a checkpoint names.

It is one of the blocks here, a plain PyTorch layer, or an inert record.
"""

import collections
from collections.abc import Iterable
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

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


def members(module: Any) -> dict[str, Any]:
    """A pickled module's attributes, wherever nn.Module would have kept them."""
    state = vars(module)
    return {**state, **state.get("_modules", {}), **state.get("_buffers", {}), **state.get("_parameters", {})}


def stand_ins(names: Iterable[str]) -> list[Any]:
    """As torch.serialization.safe_globals takes them."""
    return [Inert, *((_stand_in(name), name) for name in names if _needs_stand_in(name))]


def _needs_stand_in(name: str) -> bool:
    """PyTorch prefers its own short list of safe names, such as those that rebuild tensors, to these."""
    return not name.startswith(("torch._utils.", "_codecs."))


def _stand_in(name: str) -> Any:
    short = name.rpartition(".")[2]
    if name == "models.experimental.C3":  # before v4.0, this name meant another block
        return BottleneckCsp
    if name == "collections.defaultdict":
        return _plain_dict
    if name == "dill._dill._load_type":
        return _dill_type
    if short in BLOCKS:
        return BLOCKS[short]
    if name.startswith("torch.nn.modules.") and short in _TORCH_LAYERS:
        return type(short, (getattr(nn, short),), {"__init__": _refuse_construction})
    return type(printable(short), (Inert,), {"pickled_name": printable(name)})


def _refuse_construction(*_: Any) -> None:
    """A saved layer is restored from its state. Its constructor would make weights of any size that a file asks for."""
    raise ValueError("it calls a layer's constructor")


def _plain_dict(*_: Any) -> collections.OrderedDict[Any, Any]:
    return collections.OrderedDict()


def _dill_type(name: str) -> type:
    """dill names built-in types, such as that of sets or of methods, through a function of its own."""
    return {"set": set, "OrderedDict": collections.OrderedDict}.get(name, Inert)
