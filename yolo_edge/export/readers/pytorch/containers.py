"""PyTorch's two containers, checked and put in the form that its restricted unpickler reads."""

import collections
import io
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, NamedTuple

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.export.readers.pytorch import limits, protocols

# The old container starts with a pickle of this number, which later protocols put in a frame.
_OLD_MAGIC, _MAGIC_WITHIN = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", 24


class Scanned(NamedTuple):
    source: Path | IO[bytes]  # for torch.load
    names: set[str]  # of the classes and functions that it will meet
    proved_whole: bool  # by checksums, which the old container lacks


def is_checkpoint(start: bytes) -> bool:
    """By a file's first bytes."""
    return start.startswith(b"PK\x03\x04") or _is_old_container(start)


def _is_old_container(start: bytes) -> bool:
    return start.startswith(b"\x80") and _OLD_MAGIC in start[:_MAGIC_WITHIN]


def scan(path: Path) -> Scanned:
    limits.check_size(path, path.stat().st_size)
    with path.open("rb") as file:
        if _is_old_container(file.read(_MAGIC_WITHIN)):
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
        if damaged := archive.testzip():  # PyTorch does not check, and loads whatever is there
            raise ValueError(f"{damaged} fails its CRC")
        pickle = archive.read(members["data.pkl"])
        source: Path | IO[bytes] = path
        if protocols.is_later(pickle):
            pickle = protocols.as_protocol_2(pickle, limits.operations(path, pickle))
            source = _with_member(archive, members["data.pkl"], pickle)
        return Scanned(source, _names(limits.operations(path, pickle)), proved_whole=True)


def _with_member(archive: zipfile.ZipFile, replaced: str, content: bytes) -> IO[bytes]:
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as rewritten:
        for name in dict.fromkeys(archive.namelist()):
            # With a format version, PyTorch may count on its own spacing of the members.
            if not name.endswith("/.format_version"):
                rewritten.writestr(name, content if name == replaced else archive.read(name))
    copy.seek(0)
    return copy


def _names(operations: Iterable[Any]) -> set[str]:
    """Protocol 2 writes Python 2's names, which PyTorch translates before it looks them up."""
    names = {argument.replace(" ", ".") for code, argument, _ in operations if code.name == "GLOBAL"}
    modern = {name.replace("__builtin__.", "builtins.").replace("builtins.xrange", "builtins.range") for name in names}
    return names | modern


def _scan_old_container(path: Path) -> Scanned:
    """Before PyTorch 1.6, each module class was stored as the persistent id ("module", class, file, source).

    The restricted unpickler refuses those, so each is rewritten as a call of `module_class`.
    """
    content = _old_container_in_protocol_2(path)
    stream = io.BytesIO(content)
    for _ in range(4):  # the magic number, a version and facts of the machine come first
        operations = list(limits.operations(path, stream))
    collections.deque(limits.operations(path, stream), maxlen=0)  # the keys of the storages follow the model
    call = f"c{__name__}\n{module_class.__name__}\n".encode()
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
    return Scanned(out, _names(operations), proved_whole=False)


def _old_container_in_protocol_2(path: Path) -> bytes:
    content = path.read_bytes()
    if not protocols.is_later(content):
        return content
    stream = io.BytesIO(content)
    pickles = [protocols.as_protocol_2(content, limits.operations(path, stream)) for _ in range(5)]
    return b"".join([*pickles, stream.read()])


def module_class(_tag: str, saved_class: Any, _file: Any, _source: Any) -> Any:
    return saved_class
