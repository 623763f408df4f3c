"""The error for a model that is whole, but has parts whose arithmetic is not known here."""

from pathlib import Path

from yolo_edge.base.errors import YoloEdgeError

OTHER_ROUTE = "export it to ONNX with its own code, and run yolo-export THEIRS.onnx"


def unsupported(path: Path, reason: str) -> YoloEdgeError:
    return YoloEdgeError(f"{path} {reason}; {OTHER_ROUTE}")
