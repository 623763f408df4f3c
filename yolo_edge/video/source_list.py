"""Sources from a file, which keeps their passwords out of the process list."""

from pathlib import Path
from typing import List

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.files import PathLike
from yolo_edge.base.text_files import read_text


def read_sources(path: PathLike) -> List[str]:
    """Read a list of sources for `Pipeline`, so that no password has to appear in a program or a command.

    Args:
        path: A text file with one source on each line. Blank lines and lines that start with # are ignored.
            A relative path in it starts from the file's own folder.

    Returns:
        The sources, in the file's order.

    Example:
        >>> with Pipeline(Detector("shapes.onnx"), read_sources("cameras.txt")) as pipeline:
        ...     len(pipeline.status())  # one for each camera
        2
    """
    path = Path(path)
    lines = [line.strip() for line in read_text(path, "a list of sources", max_mb=16).replace("\r", "\n").split("\n")]
    sources = [_unquoted(line) for line in lines if line and not line.startswith("#")]
    if not sources:
        raise YoloEdgeError(f"{path} lists no source; write one on each line")
    return [source if "://" in source or source.startswith("gst:") else str(path.parent / source) for source in sources]


def _unquoted(line: str) -> str:
    """As it was copied from a command line."""
    return line[1:-1] if len(line) > 2 and line[0] == line[-1] and line[0] in "'\"" else line
