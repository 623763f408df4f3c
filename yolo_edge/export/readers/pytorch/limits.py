"""Refusing a checkpoint that would take far more memory or time than its size suggests."""

import pickletools
import zipfile
from pathlib import Path
from typing import IO

from torch import nn

from yolo_edge.base.errors import YoloEdgeError

_MAX_BYTES = 8 << 30
_MAX_MEMBERS = 100_000
# The pickle holds only the structure: in real models, up to 0.4 MB and 120,000 operations for each copy.
_MAX_PICKLE_BYTES, _MAX_OPERATIONS = 64 << 20, 2_000_000
_MAX_GROWTH, _FREE_BYTES = 20, 64 << 20  # weights hardly compress, and PyTorch does not try
_MAX_NAMES, _MAX_NAME_LENGTH = 10_000, 1_000
_MAX_MODULES, _MAX_DEPTH = 100_000, 50


def past_limit(path: Path, what: str) -> YoloEdgeError:
    return YoloEdgeError(f"{path} {what}, which is past the limit for a checkpoint; check where it came from")


def check_size(path: Path, unpacked: int) -> None:
    if unpacked > _MAX_BYTES:
        raise past_limit(path, f"holds over {_MAX_BYTES >> 30} GB")
    if unpacked > max(_MAX_GROWTH * path.stat().st_size, _FREE_BYTES):
        raise past_limit(path, f"unpacks to {unpacked >> 20} MB, over {_MAX_GROWTH} times its size")


def check_archive(path: Path, archive: zipfile.ZipFile, pickle: str) -> None:
    """By the sizes that it declares, past which nothing is unpacked."""
    members = archive.infolist()
    if len(members) > _MAX_MEMBERS:
        raise past_limit(path, f"has over {_MAX_MEMBERS:,} members")
    check_size(path, sum(member.file_size for member in members))
    if archive.getinfo(pickle).file_size > _MAX_PICKLE_BYTES:
        raise past_limit(path, f"has a pickle of over {_MAX_PICKLE_BYTES >> 20} MB")


def check_pickle(path: Path, stream: IO[bytes]) -> None:
    """Read to the end of one pickle, without loading it."""
    for count, (operation, argument, _) in enumerate(pickletools.genops(stream), 1):
        # The unpickler makes room for as many objects as the highest number that the pickle gives to one.
        object_number = argument if operation.name.endswith("PUT") else 0
        if max(count, object_number or 0) > _MAX_OPERATIONS:
            raise past_limit(path, f"has a pickle of over {_MAX_OPERATIONS:,} operations")


def check_names(path: Path, count: int, newest: str) -> None:
    if count > _MAX_NAMES or len(newest) > _MAX_NAME_LENGTH:
        raise past_limit(path, f"names over {_MAX_NAMES:,} classes, or one of over {_MAX_NAME_LENGTH:,} characters")


def check_modules(path: Path, root: nn.Module) -> None:
    """A block that holds another twice runs it twice, so a few dozen can stand for billions."""
    level, count = [root], 0
    for _ in range(_MAX_DEPTH):
        children = [vars(module).get("_modules", {}).values() for module in level if module is not None]
        count += sum(map(len, children))
        if count > _MAX_MODULES:
            raise past_limit(path, f"has over {_MAX_MODULES:,} blocks")
        level = [child for own in children for child in own]
    if level:
        raise past_limit(path, f"has blocks nested over {_MAX_DEPTH} deep")
