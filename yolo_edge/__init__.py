"""YOLOv4, Scaled-YOLOv4 and YOLOv5 on NVIDIA Jetson."""

from yolo_edge.errors import YoloEdgeError
from yolo_edge.runtime.detections import Detections
from yolo_edge.runtime.detector import Detector
from yolo_edge.runtime.frames import Nv12
from yolo_edge.runtime.streams.pipeline import Pipeline, Result
from yolo_edge.runtime.streams.source_list import read_sources

__version__ = "0.2.0"
__all__ = ["Detections", "Detector", "Nv12", "Pipeline", "Result", "YoloEdgeError", "read_sources"]
