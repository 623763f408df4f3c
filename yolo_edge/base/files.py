"""Reading users' files, and writing ours so that a failure leaves the earlier ones whole."""

import contextlib
import errno
import os
import shutil
import tempfile
from pathlib import Path
from typing import Iterator, Union

from yolo_edge.base.errors import YoloEdgeError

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


def is_stream(path: Path) -> bool:
    """A pipe or a device, which is written to and never replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def sync(path: Path) -> None:
    """Have a file or a folder reach the disk. Boards lose power."""
    descriptor = os.open(str(path), os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _scratch_for(path: Path) -> "tempfile.TemporaryDirectory[str]":
    """A folder from which a file can be moved to `path`, or to where its link leads."""
    if path.is_dir():
        raise YoloEdgeError(f"cannot write {path}: it is a folder; give a file name")
    if is_stream(path):
        return tempfile.TemporaryDirectory()
    folder = Path(os.path.realpath(str(path))).parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".yolo-edge-", dir=str(folder))
    except OSError as error:
        raise YoloEdgeError(f"cannot write in {folder}: {error.strerror}; choose another output path") from None


def require_writable(path: Path) -> None:
    """Fail now rather than after minutes of work."""
    _scratch_for(path).cleanup()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft path, and put the draft at `path` if the block succeeds. Links, pipes and devices stay."""
    with _scratch_for(path) as scratch:
        draft = Path(scratch) / path.name
        try:
            yield draft
            _publish(draft, path)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise YoloEdgeError(f"cannot write {path}: {error.strerror}; no earlier file was changed") from None


def _publish(draft: Path, path: Path) -> None:
    if is_stream(path):
        path.write_bytes(draft.read_bytes())
        return
    if path.exists():
        shutil.copymode(str(path), str(draft))
    sync(draft)
    draft.replace(os.path.realpath(str(path)))
