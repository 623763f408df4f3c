"""Undoing what people do to a model before they save it again: wrapping, fusing, pruning and profiling."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import nn

from yolo_edge.export.readers.pytorch.refusals import unsupported
from yolo_edge.export.readers.pytorch.stand_ins import Inert, members

# Those that leave the model's arithmetic alone, and the members that they keep it in.
_WRAPPERS = {
    *("AutoShape", "autoShape", "DetectMultiBackend", "AutoBackend", "PyTorchBackend", "YOLO"),
    *("DataParallel", "DistributedDataParallel", "ModelEMA"),
}
_WRAPPED = "model", "backend", "module", "ema"
_MAX_WRAPPERS = 8
# What the projects put in place of a block's forward, to compute the same from the children that fusing leaves.
_STOCK_METHODS = {"forward", "forward_fuse", "fuseforward", "fusevggforward", "forward_split"}
_PRUNING, _PROFILING = "torch.nn.utils.prune.", ("thop.", "ptflops.")


def unwrapped(model: Inert) -> list[Inert]:
    """The model, and then the wrappers around it."""
    found = [model]
    while type(found[0]).__name__ in _WRAPPERS and len(found) <= _MAX_WRAPPERS:
        inner = [member for name in _WRAPPED if isinstance(member := members(found[0]).get(name), Inert)]
        if not inner:
            break
        found.insert(0, inner[0])
    return found


def restore(path: Path, root: Any) -> None:
    """Leave plain weights and no stored code in every block. Code that might change the result is refused."""
    for block in _blocks(root):
        state = vars(block)
        state["_non_persistent_buffers_set"] = set(state.get("_non_persistent_buffers_set", ()))
        if "forward" in state:
            if _method_name(state["forward"]) not in _STOCK_METHODS:
                raise unsupported(path, "has a block whose forward was replaced by other code")
            if not isinstance(block, Inert):  # a head's tells that it was fused
                del state["forward"]
        for hooks in (state.get("_forward_pre_hooks", {}), state.get("_forward_hooks", {})):
            for hook in hooks.values():
                name = getattr(hook, "pickled_name", "")
                if name.startswith(_PRUNING):
                    _apply_mask(state, hook._tensor_name)
                elif not name.startswith(_PROFILING):
                    raise unsupported(path, f"has a block with the hook {name}, which may change its result")
            hooks.clear()


def _blocks(module: Any) -> Iterator[Any]:
    yield module
    for child in vars(module).get("_modules", {}).values():
        if child is not None:
            yield from _blocks(child)


def _method_name(method: Any) -> str:
    """Pickle stores a method as getattr(block, name), and dill as MethodType(function, block)."""
    first, second = getattr(method, "arguments", (None, None))
    if isinstance(second, str):
        return second
    if isinstance(first, Inert) and first.pickled_name.endswith("getattr"):  # getattr(class, name)
        return str(first.arguments[1])
    return str(getattr(first, "pickled_name", "")).rpartition(".")[2]


def _apply_mask(state: dict[str, Any], name: str) -> None:
    """The product that is stored under `name` dates from the last forward pass, so it may be stale."""
    state.pop(name, None)
    original, mask = state["_parameters"].pop(f"{name}_orig"), state["_buffers"].pop(f"{name}_mask")
    state["_parameters"][name] = nn.Parameter(original.float() * mask.float())
