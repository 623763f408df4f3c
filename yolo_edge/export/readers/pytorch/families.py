"""Which family a pickled model belongs to. No file says so reliably, but its blocks and its head do."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from yolo_edge.export.network import AnchorFreeSpec
from yolo_edge.export.readers.pytorch.blocks import attention, lite, ultralytics, yolov5, yolov7
from yolo_edge.export.readers.pytorch.heads import Levels

SCALED_YOLOV4, YOLOV7 = "ScaledYOLOv4", "YOLOv7"
# The first that has a block in the model is taken.
_WITH_ANCHORS = {
    SCALED_YOLOV4: (yolov5.BottleneckCsp2, yolov5.SppCsp),
    YOLOV7: (yolov7.SppCspC, yolov7.SamePool, yolov7.DownC),
    "YOLOv5-Lite": (lite.ShuffleBlock, lite.LcBlock),
}
_WITHOUT_ANCHORS = {
    "YOLO12": (attention.A2C2f,),
    "YOLO11": (attention.C2Psa,),
    "YOLOv10": (attention.Psa,),
    "YOLOv9": (ultralytics.Elan,),
    "YOLOv8": (ultralytics.C2f,),
}


def family_of(layers: list[nn.Module], head: Any, levels: Levels) -> str:
    spec = levels.specs[0]
    if isinstance(spec, AnchorFreeSpec):
        return "YOLO26" if spec.bins == 1 else _by_blocks(layers, _WITHOUT_ANCHORS, "YOLOv5u")
    return _by_blocks(layers, _WITH_ANCHORS, "YOLOv5") if type(head).__name__ == "Detect" else YOLOV7


def _by_blocks(layers: list[nn.Module], marks: Mapping[str, tuple[type, ...]], otherwise: str) -> str:
    # A layer that is repeated is saved as a Sequential of its copies.
    blocks = [block for layer in layers for block in (layer if isinstance(layer, nn.Sequential) else [layer])]
    return next((family for family, own in marks.items() if any(isinstance(b, own) for b in blocks)), otherwise)
