"""Model files to a PyTorch module to a checked ONNX export. For workstations: it needs the [export] extra."""

from yolo_edge.export.network import AnchorFreeSpec, HeadSpec
from yolo_edge.export.pipeline import export_file, export_module
from yolo_edge.model.spec import Nms

__all__ = ["AnchorFreeSpec", "HeadSpec", "Nms", "export_file", "export_module"]
