"""From an export to a checked TensorRT engine."""

from yolo_edge.runtime.builder.engine import build_engine

__all__ = ["build_engine"]
