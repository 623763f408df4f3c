"""The files of --json: one record a line."""

import contextlib
import json
import logging
import os
import sys
from pathlib import Path
from typing import Any, Callable, Iterator, Optional, Set

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.files import require_writable
from yolo_edge.base.outputs import Growing, Inputs, Kind, holds_something, require_replaceable
from yolo_edge.base.signals import uninterrupted

log = logging.getLogger(__name__)

Write = Callable[[Any], None]

_LONGEST_LINE = 1 << 24


def _first_keys(path: Path) -> Set[str]:
    try:
        with path.open("rb") as file:
            return set(json.loads(file.readline(_LONGEST_LINE)).keys())
    except (ValueError, AttributeError, RecursionError):
        return set()


RESULTS = Kind("a file of yolo-bench's or yolo-eval's results", lambda path: {"format", "kind"} <= _first_keys(path))
DETECTIONS = Kind("a file of yolo-detect's results", lambda path: {"source", "detections"} <= _first_keys(path))
_DETECTIONS_IN_FILES = Kind(
    "yolo-detect's results for other files",
    lambda path: DETECTIONS.recognises(path) and "time" not in _first_keys(path),
)


@contextlib.contextmanager
def appending(destination: Optional[str], kind: Kind, inputs: Inputs) -> Iterator[Write]:
    """For what cannot simply be made again: measurements, and what cameras saw."""

    def start(path: Path) -> Growing:
        require_replaceable(path, kind, inputs)
        require_writable(path)
        return Growing(path)

    with _writing(destination, start, os.O_APPEND) as write:
        yield write


@contextlib.contextmanager
def replacing(destination: Optional[str], inputs: Inputs) -> Iterator[Write]:
    with _writing(destination, lambda path: Growing.replacing(path, _DETECTIONS_IN_FILES, inputs), os.O_TRUNC) as write:
        yield write


@contextlib.contextmanager
def _writing(destination: Optional[str], start: Callable[[Path], Growing], mode: int) -> Iterator[Write]:
    if destination is None or destination == "-":
        yield lambda record: None if destination is None else print(json.dumps(record), file=sys.stdout, flush=True)
        return
    growing, complete = start(Path(destination)), False
    lines = _Lines(growing.path, mode)
    try:
        yield lines.write
        complete = True
    finally:
        with uninterrupted():
            lines.close()
            partial = growing.finish(complete)
        if partial is not None:
            log.warning("%s is as it was; this run's lines are in %s", destination, partial)


class _Lines:
    """Opens its file with the first record, and leaves only whole lines in it."""

    def __init__(self, path: Path, mode: int) -> None:
        self._path, self._mode = path, mode
        self._descriptor: Optional[int] = None

    def write(self, record: Any) -> None:
        line = json.dumps(record).encode() + b"\n"
        if self._descriptor is None:
            if self._mode == os.O_APPEND and _ends_within_a_line(self._path):
                line = b"\n" + line
            self._descriptor = os.open(str(self._path), os.O_WRONLY | os.O_CREAT | self._mode, 0o666)
        written = 0
        try:
            while written < len(line):
                written += os.write(self._descriptor, line[written:])
        except BrokenPipeError:
            raise
        except OSError as error:
            if written and self._path.is_file():
                os.ftruncate(self._descriptor, os.fstat(self._descriptor).st_size - written)
            raise YoloEdgeError(f"cannot write {self._path}: {error.strerror}") from None

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def _ends_within_a_line(path: Path) -> bool:
    """As after a loss of power, or an edit."""
    if not holds_something(path):
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"
