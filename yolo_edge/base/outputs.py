"""The one rule for every output: it replaces no input, and no file of another kind than its own."""

import contextlib
import os
import threading
from pathlib import Path
from typing import Callable, FrozenSet, Iterable, NamedTuple, Optional, Tuple

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.files import is_stream, require_writable, sync

_SEARCHED_BYTES = 1 << 16
_SYNC_SECONDS = 1.0


class Kind(NamedTuple):
    name: str  # with its article
    recognises: Callable[[Path], bool]


def marked(name: str, mark: bytes) -> Kind:
    """Files that hold `mark` near their start or their end."""

    def has_mark(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(_SEARCHED_BYTES)
            file.seek(max(path.stat().st_size - _SEARCHED_BYTES, 0))
            return mark in start or mark in file.read()

    return Kind(name, has_mark)


def _identity(path: Path) -> Optional[Tuple[int, int]]:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


class Inputs:
    """The files that a job reads, under whatever names and links."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._identities: FrozenSet[object] = frozenset(map(_identity, paths)) - {None}

    def __contains__(self, path: Path) -> bool:
        return _identity(path) in self._identities


NO_INPUTS = Inputs()


def holds_something(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def require_replaceable(path: Path, kind: Kind, inputs: Inputs = NO_INPUTS) -> None:
    if path.is_file() and path in inputs:
        raise YoloEdgeError(f"this would replace {path}, which is an input; choose another output")
    if holds_something(path) and not kind.recognises(path):
        raise YoloEdgeError(f"this would replace {path}, which is not {kind.name}; remove it, or choose another output")


def numbered(path: Path, number: int) -> Path:
    return path if number == 1 else path.with_name(f"{path.stem}-{number}{path.suffix}")


class Growing:
    """A file that is of use before it is complete. Write to `path`; what is written reaches the disk each second."""

    def __init__(self, path: Path, replaces: Optional[Path] = None) -> None:
        self.path, self._replaces = path, replaces
        self._finished = threading.Event()
        if not is_stream(path):
            threading.Thread(target=self._keep_synced, name="yolo-edge sync", daemon=True).start()

    @classmethod
    def replacing(cls, path: Path, kind: Kind, inputs: Inputs = NO_INPUTS) -> "Growing":
        """An earlier file stays until this one is complete, which until then is NAME.partial.EXT beside it."""
        require_replaceable(path, kind, inputs)
        require_writable(path)
        if not holds_something(path):
            return cls(path)
        earlier = Path(os.path.realpath(str(path)))
        partial = earlier.with_name(f"{earlier.stem}.partial{path.suffix}")
        require_replaceable(partial, kind, inputs)
        return cls(partial, earlier)

    @classmethod
    def new(cls, wanted: Path) -> "Growing":
        """At that name, or else at the first of NAME-2.EXT, NAME-3.EXT and so on that is free."""
        require_writable(wanted)
        number = 1
        while not is_stream(wanted):
            with contextlib.suppress(FileExistsError):
                path = numbered(wanted, number)
                os.close(os.open(os.path.realpath(str(path)), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666))
                return cls(path)
            number += 1
        return cls(wanted)

    def finish(self, complete: bool) -> Optional[Path]:
        """Gives the partial file, if it has to stay beside an earlier one."""
        self._finished.set()
        if is_stream(self.path) or not self.path.exists():
            return None
        sync(self.path)
        if self._replaces is None:
            return None
        if not complete:
            return self.path
        os.chmod(str(self.path), self._replaces.stat().st_mode)
        self.path.replace(self._replaces)
        return None

    def _keep_synced(self) -> None:
        while not self._finished.wait(_SYNC_SECONDS):
            with contextlib.suppress(OSError):  # not there yet; a full disk is the writer's to report
                sync(self.path)
                sync(self.path.parent)
