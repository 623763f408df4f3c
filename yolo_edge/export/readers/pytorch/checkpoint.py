"""Opening a checkpoint without running anything in it.

PyTorch's restricted unpickler does the reading. Every class that a file names becomes one of the blocks
here, a plain PyTorch layer, or an inert stand-in.
"""

import collections
import io
import re
import warnings
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import torch
from torch import nn

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.text_files import printable
from yolo_edge.export.readers.pytorch import limits
from yolo_edge.export.readers.pytorch.blocks import BLOCKS
from yolo_edge.export.readers.pytorch.blocks.yolov5 import BottleneckCsp

OLD_CONTAINER_MAGIC = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_TORCH_LAYERS = {
    *("Sequential", "ModuleList", "Identity", "Conv2d", "ConvTranspose2d", "BatchNorm2d", "MaxPool2d", "AvgPool2d"),
    *("ZeroPad2d", "Dropout", "Dropout2d", "LeakyReLU", "ReLU", "ReLU6", "PReLU", "ELU", "Sigmoid", "Tanh"),
    *("AdaptiveAvgPool2d", "Hardsigmoid"),
}
_RUNS_CODE = re.compile(r"(os|posix|nt|sys|subprocess)\.|(builtins|__builtin__)\.(eval|exec|__import__|open)$")
_ALLOCATES = "builtins.bytearray"  # PyTorch allows it, with any length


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


def load_checkpoint(path: Path) -> Any:
    try:
        source, names = _scan(path)
        if dangerous := sorted(printable(name) for name in names if _RUNS_CODE.match(name) or name == _ALLOCATES):
            raise YoloEdgeError(f"{path} asks to run {dangerous[0]}, which no model needs; do not trust this file")
        allowed: list[Any] = [(_stand_in(name), name) for name in names if _needs_stand_in(name)]
        with torch.serialization.safe_globals([*allowed, _module_class]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            loaded = torch.load(source, map_location="cpu", weights_only=True)
        limits.check_tensors(path, loaded)
        return loaded
    except (YoloEdgeError, OSError):
        raise
    except Exception as error:  # a damaged pickle can fail in any way
        reason = printable(str(error).split("WeightsUnpickler error:")[-1].strip().partition("\n")[0][:150])
        raise YoloEdgeError(f"{path} is damaged or cut short ({reason}); copy or download it again") from None


def _needs_stand_in(name: str) -> bool:
    """PyTorch prefers its own short list of safe names, such as those that rebuild tensors, to these."""
    return not name.startswith(("torch._utils.", "_codecs."))


def _stand_in(name: str) -> Any:
    short = name.rpartition(".")[2]
    if name == "models.experimental.C3":  # before v4.0, this name meant another block
        return BottleneckCsp
    if name == "collections.defaultdict":
        return _plain_dict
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


def _module_class(_tag: str, module_class: Any, _file: Any, _source: Any) -> Any:
    return module_class


def _scan(path: Path) -> tuple[Path | IO[bytes], set[str]]:
    """What to hand to torch.load, and the names that it will meet."""
    limits.check_size(path, path.stat().st_size)
    with path.open("rb") as file:
        if file.read(len(OLD_CONTAINER_MAGIC)) == OLD_CONTAINER_MAGIC:
            return _scan_old_container(path)
    with zipfile.ZipFile(path) as archive:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if "constants.pkl" in members:
            raise YoloEdgeError(f"{path} is TorchScript; export the training checkpoint that it was made from")
        if "data.pkl" not in members:
            raise YoloEdgeError(f"{path} is a zip archive, not a checkpoint; unpack it")
        if sum(name.lower().partition("/")[2] == "data.pkl" for name in archive.namelist()) > 1:
            raise ValueError("it has two pickles")  # PyTorch might load the one that was not scanned
        limits.check_archive(path, archive, members["data.pkl"])
        names = _names(limits.operations(path, archive.read(members["data.pkl"])))
        if damaged := archive.testzip():  # PyTorch does not check, and loads whatever is there
            raise ValueError(f"{damaged} fails its CRC")
        return path, names


def _names(operations: Iterable[Any]) -> set[str]:
    """Protocol 2 writes Python 2's names, which PyTorch translates before it looks them up."""
    names = {argument.replace(" ", ".") for code, argument, _ in operations if code.name == "GLOBAL"}
    modern = {name.replace("__builtin__.", "builtins.").replace("builtins.xrange", "builtins.range") for name in names}
    return names | modern


def _scan_old_container(path: Path) -> tuple[IO[bytes], set[str]]:
    """Before PyTorch 1.6, each module class was stored as the persistent id ("module", class, file, source).

    The restricted unpickler refuses those, so each is rewritten as a call of `_module_class`.
    """
    content = path.read_bytes()
    stream = io.BytesIO(content)
    for _ in range(4):  # the magic number, a version and facts of the machine come first
        operations = list(limits.operations(path, stream))
    collections.deque(limits.operations(path, stream), maxlen=0)  # the keys of the storages follow the model
    call = f"c{__name__}\n{_module_class.__name__}\n".encode()
    out, copied, mark, memo = io.BytesIO(), 0, 0, {}
    for index, (code, argument, position) in enumerate(operations):
        if code.name == "MARK":
            mark = index
        elif code.name.endswith("BINPUT"):
            memo[argument] = operations[index - 1][1]
        elif code.name == "BINPERSID":
            tag_code, tag, _ = operations[mark + 1]
            if (memo[tag] if tag_code.name.endswith("BINGET") else tag) == "module":
                start = operations[mark][2]
                out.write(content[copied:start] + call + content[start:position] + b"R")
                copied = position + 1
    out.write(memoryview(content)[copied:])
    out.seek(0)
    return out, _names(operations)
