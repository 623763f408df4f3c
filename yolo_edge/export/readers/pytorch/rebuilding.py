"""From the records of a pickle to tensors, collections and stand-ins. Only what is listed here is ever made."""

import collections
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from yolo_edge.export.readers.pytorch import limits
from yolo_edge.export.readers.pytorch.records import Record, Storage
from yolo_edge.export.readers.pytorch.stand_ins import Inert, stand_in

_TENSORS = "torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"
_PARAMETERS = "torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"
_MAPPINGS = "collections.OrderedDict", "collections.defaultdict"


class Rebuilder:
    """What a file refers to twice is made once, and so may refer to itself."""

    def __init__(self, path: Path, values: Mapping[Storage, Tensor]) -> None:
        self._path, self._values = path, values
        self._stand_in = functools.cache(stand_in)
        self._made: dict[int, Any] = {}  # by the id of what it was made from
        self._tensor_bytes = 0

    def rebuilt(self, saved: Any) -> Any:
        if id(saved) in self._made:
            return self._made[id(saved)]
        match saved:
            case Record():
                made = self._from_record(saved)
            case type():
                made = self._stand_in(vars(saved)["name"])
            case dict():
                made = self._filled(saved, {}, saved)
            case list():
                made = self._made[id(saved)] = []
                made.extend(map(self.rebuilt, saved))
            case tuple():
                made = tuple(map(self.rebuilt, saved))
            case _:
                return saved
        self._made[id(saved)] = made
        return made

    def _from_record(self, record: Record) -> Any:
        match record.name, record.arguments:
            case name, (Storage() as storage, *layout) if name in _TENSORS and storage in self._values:
                return self._tensor(self._values[storage], *layout)
            case name, (tensor, requires_grad, *_) if name in _PARAMETERS:
                return nn.Parameter(self.rebuilt(tensor), requires_grad)
            case "torch._tensor._rebuild_from_type_v2", (function, _, arguments, _):  # a tensor with attributes
                return self._from_record(function(*arguments))
            case "torch._utils._rebuild_device_tensor_from_cpu_tensor", (tensor, *_):
                return self.rebuilt(tensor)
            case "builtins.bytearray", (int(),):
                raise ValueError("it asks for a bytearray that it does not hold")
            case "torch.Size", (sides,):
                return self.rebuilt(sides)
            case (("builtins.set" | "builtins.frozenset"), (members,)):
                return set(members)
            case "collections.OrderedDict", (pairs,):  # as Python 2 saved it
                return self._filled(record, collections.OrderedDict(), dict(pairs))
            case name, _ if name in _MAPPINGS:
                return self._filled(record, collections.OrderedDict(), record.entries)
        return self._from_stand_in(record)

    def _filled(self, saved: Any, mapping: dict[Any, Any], entries: dict[Any, Any]) -> dict[Any, Any]:
        self._made[id(saved)] = mapping
        for key, value in entries.items():
            mapping[key] = self.rebuilt(value)
        return mapping

    def _tensor(
        self, values: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *rest: Any
    ) -> Tensor:
        """A view can repeat one stored value any number of times, and takes that memory when it is first copied."""
        tensor = values.as_strided(shape, strides, offset)
        self._tensor_bytes += tensor.numel() * tensor.element_size()
        limits.check_size(self._path, self._tensor_bytes)
        is_negated = len(rest) == 3 and rest[2].get("neg")  # after requires_grad and the hooks come a view's flags
        return -tensor if is_negated else tensor

    def _from_stand_in(self, record: Record) -> Any:
        kind = self._stand_in(record.name)
        made: Any = object.__new__(kind)
        self._made[id(record)] = made
        if isinstance(made, Inert):
            made.arguments = self.rebuilt(record.arguments)
        elif record.arguments:
            raise ValueError("it calls a layer's constructor, where a saved layer is restored from its state")
        if record.state is not None:
            type(made).__setstate__(made, self.rebuilt(record.state))
        return made
