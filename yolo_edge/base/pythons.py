"""The oldest Python for each job. TensorRT's bindings exist only for a machine's own, so boards need old ones."""

import sys

from yolo_edge.base.errors import YoloEdgeError

EXPORT_PYTHON, TRAINING_PYTHON = (3, 10), (3, 14)


def can_export() -> bool:
    return tuple(sys.version_info) >= EXPORT_PYTHON


def require_training_python() -> None:
    if tuple(sys.version_info) < TRAINING_PYTHON:
        own = ".".join(map(str, sys.version_info[:2]))
        raise YoloEdgeError(f"training needs Python 3.14, and this is {own}; install the [export] extra on that one")
