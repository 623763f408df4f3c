"""Reading users' files, and writing ours so that a failure leaves the earlier ones whole."""

import contextlib
import json
import os
import tempfile
from pathlib import Path
from typing import Iterator, Union

from yolo_edge.errors import YoloEdgeError

PathLike = Union[str, "os.PathLike[str]"]


def cache_folder(purpose: str) -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "yolo-edge" / purpose
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise YoloEdgeError(
            f"cannot make {folder}: {error.strerror}; set XDG_CACHE_HOME to a writable folder"
        ) from None
    return folder


def require_file(path: Path) -> None:
    if not path.is_file():
        raise YoloEdgeError(f"{path} {'is not a file' if path.exists() else 'does not exist'}; check the path")


def _scratch_beside(path: Path) -> "tempfile.TemporaryDirectory[str]":
    if path.is_dir():
        raise YoloEdgeError(f"cannot write {path}: it is a folder; give a file name")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".yolo-edge-", dir=str(path.parent))
    except OSError as error:
        raise YoloEdgeError(f"cannot write in {path.parent}: {error.strerror}; choose another output path") from None


def require_writable(path: Path) -> None:
    """Fail now rather than after minutes of work."""
    _scratch_beside(path).cleanup()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft path, and move the draft over `path` if the block succeeds."""
    with _scratch_beside(path) as scratch:
        draft = Path(scratch) / path.name
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())  # boards lose power
        draft.replace(path)


def read_text(path: Path, errors: str = "strict") -> str:
    """A text file in UTF-8, or in the UTF-16 that Windows shells write."""
    require_file(path)
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content), errors)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise YoloEdgeError(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8") from None
