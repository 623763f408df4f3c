"""Reading a pickle as records of what it asks for. No class or function that it names is imported or called."""

import io
import pickle
import re
from pathlib import Path
from typing import Any, NamedTuple

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.text_files import printable
from yolo_edge.export.readers.pytorch import limits

_SUSPECT = re.compile(r"(os|posix|nt|sys|subprocess)\.(?!stat_result$)|builtins\.(eval|exec|__import__|open)$")
_DILL_TYPES = {"set": "builtins.set", "OrderedDict": "collections.OrderedDict"}


class Record:
    """One call in a pickle, and what the pickle then did with the result. Each name has a subclass of its own."""

    name = ""
    arguments: tuple[Any, ...]
    entries: dict[Any, Any]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "Record":
        record = super().__new__(cls)
        record.arguments, record.entries = arguments, {}
        return record

    def __call__(self, *arguments: Any) -> "Record":
        """Protocol 2 looks a method up with one call, and then calls the result."""
        return Record(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, items: Any) -> None:
        """Drop the items of a list-like object, such as a deque of losses. No model keeps a layer in one."""


class Storage(NamedTuple):
    """A reference to the values of tensors, which a checkpoint keeps outside its pickle."""

    key: str
    type_name: str


class Reader(pickle.Unpickler):
    """Reads the pickle that starts at a stream's position, and leaves the stream at its end."""

    def __init__(self, path: Path, stream: io.BytesIO) -> None:
        start = stream.tell()
        limits.check_pickle(path, stream)
        length = stream.tell() - start
        stream.seek(start)
        super().__init__(io.BytesIO(stream.read(length)), encoding="utf-8", errors="replace")
        self._path = path
        self._types: dict[str, type[Record]] = {}
        self.storages: dict[str, Storage] = {}

    def find_class(self, module: str, member: str) -> Any:
        name = f"{'builtins' if module == '__builtin__' else module}.{member}"  # protocol 2 has Python 2's names
        if _SUSPECT.match(name):
            cause = f"{self._path} asks to run {printable(name)}, which no model needs"
            raise YoloEdgeError(f"{cause}; do not trust this file")
        if name == "dill._dill._load_type":  # dill names built-in types through this function
            return lambda short: self._record_type(_DILL_TYPES.get(short) or str(short))
        return self._record_type(name)

    def persistent_load(self, reference: Any) -> Any:
        match reference:
            case ("module", saved_class, _, _):  # before PyTorch 1.6, a class came with its file and source
                return saved_class
            case ("storage", type() as kind, str(key), _, _) | ("storage", type() as kind, str(key), _, _, None):
                return self.storages.setdefault(key, Storage(key, vars(kind)["name"]))
        raise pickle.UnpicklingError("it refers to something other than a tensor's values")

    def _record_type(self, name: str) -> type[Record]:
        if name not in self._types:
            limits.check_names(self._path, len(self._types) + 1, name)
            self._types[name] = type("Record", (Record,), {"name": name})
        return self._types[name]
