"""What YOLOv5 and Ultralytics note in a file's `metadata_props`, as Python literals."""

import ast
import logging
from typing import Any

import onnx

log = logging.getLogger(__name__)

_MAX_LITERAL_LENGTH = 1 << 20


class Metadata:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._texts = {entry.key: entry.value for entry in model.metadata_props}

    @property
    def task(self) -> str:
        return str(self._texts.get("task", "detect"))

    @property
    def nms_free(self) -> bool:
        return self._literal("end2end") is True

    @property
    def size(self) -> tuple[int, int] | None:
        """Width and height."""
        match self._literal("imgsz"):
            case [int(height), int(width)]:
                return width, height
        return None

    def names(self) -> list[str] | None:
        names = self._literal("names")
        if isinstance(names, dict):
            by_number = {str(number): name for number, name in names.items()}
            names = [by_number.get(str(number)) for number in range(len(names))]
        if isinstance(names, list | tuple) and all(isinstance(name, str | int) for name in names):
            return [str(name) for name in names]
        if "names" in self._texts:
            log.warning("the class names in the file's metadata cannot be read")
        return None

    def _literal(self, key: str) -> Any:
        text = self._texts.get(key, "")
        try:
            return ast.literal_eval(text) if len(text) <= _MAX_LITERAL_LENGTH else None
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return None
