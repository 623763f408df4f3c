"""INT8 exports: scales, Q/DQ placement and the accuracy gate. For workstations: it needs the [export] extra."""

from yolo_edge.calibration.gate import Budget
from yolo_edge.calibration.pipeline import export_int8

__all__ = ["Budget", "export_int8"]
