"""PyTorch's two containers: a zip archive, and before PyTorch 1.6 a series of pickles with the values after them."""

import io
import struct
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.export.readers.pytorch import limits
from yolo_edge.export.readers.pytorch.records import Reader, Storage

# The old container starts with a pickle of this number, which later protocols put in a frame.
_OLD_MAGIC, _MAGIC_WITHIN = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", 24
_OLD_HEADERS = 3  # the magic number, a version, and facts of the machine
_COUNT = struct.Struct("<Q")  # of the values in a storage
_DTYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class Contents(NamedTuple):
    saved: Any  # plain values and records
    values: dict[Storage, Tensor]  # of each storage whose type a model can have


def is_checkpoint(start: bytes) -> bool:
    """By a file's first bytes."""
    return start.startswith(b"PK\x03\x04") or _is_old_container(start)


def _is_old_container(start: bytes) -> bool:
    return start.startswith(b"\x80") and _OLD_MAGIC in start[:_MAGIC_WITHIN]


def read_container(path: Path) -> Contents:
    limits.check_size(path, path.stat().st_size)
    with path.open("rb") as file:
        if _is_old_container(file.read(_MAGIC_WITHIN)):
            return _read_old_container(path)
    with zipfile.ZipFile(path) as archive:
        members = _checked_members(path, archive)
        reader = Reader(path, io.BytesIO(archive.read(members["data.pkl"])))
        saved, usable = reader.load(), filter(_dtype, reader.storages.values())
        return Contents(saved, {each: _values(each, archive.read(members[f"data/{each.key}"])) for each in usable})


def _checked_members(path: Path, archive: zipfile.ZipFile) -> dict[str, str]:
    """The archive's names, by their parts below its one folder."""
    members = {name.partition("/")[2]: name for name in archive.namelist()}
    if "constants.pkl" in members:
        raise YoloEdgeError(f"{path} is TorchScript; export the training checkpoint that it was made from")
    if "data.pkl" not in members:
        raise YoloEdgeError(f"{path} is a zip archive, not a checkpoint; unpack it")
    if sum(name.lower().partition("/")[2] == "data.pkl" for name in archive.namelist()) > 1:
        raise ValueError("it has two pickles")
    limits.check_archive(path, archive, members["data.pkl"])
    if any(member.header_offset < 0 for member in archive.infolist()):
        raise ValueError("its start is missing")
    if damaged := archive.testzip():
        raise ValueError(f"{damaged} fails its CRC")
    if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
        raise YoloEdgeError(f"{path} is from a big-endian machine; load and save it with PyTorch on this one")
    return members


def _read_old_container(path: Path) -> Contents:
    stream = io.BytesIO(path.read_bytes())
    for _ in range(_OLD_HEADERS):
        limits.check_pickle(path, stream)
    reader = Reader(path, stream)
    saved, values = reader.load(), {}
    for key in Reader(path, stream).load():
        storage = reader.storages[key]
        dtype = _dtype(storage)
        if dtype is None:
            raise YoloEdgeError(f"{path} has quantized or complex tensors; save the FP32 or FP16 model alone")
        (count,) = _COUNT.unpack(stream.read(_COUNT.size))
        content = stream.read(count * dtype.itemsize)
        if len(content) != count * dtype.itemsize:
            raise EOFError("it ends within a tensor")
        values[storage] = _values(storage, content)
    if len(values) != len(reader.storages):
        raise EOFError("it lacks the values of a tensor")
    return Contents(saved, values)


def _dtype(storage: Storage) -> torch.dtype | None:
    return _DTYPES.get(storage.type_name.rpartition(".")[2])


def _values(storage: Storage, content: bytes) -> Tensor:
    dtype = _dtype(storage)
    assert dtype is not None
    return torch.frombuffer(bytearray(content), dtype=dtype) if content else torch.empty(0, dtype=dtype)
