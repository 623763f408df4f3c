"""The one description of a model. Readers produce it; nothing after them asks about the model's family."""

import math
from typing import NamedTuple, Tuple

from yolo_edge.errors import YoloEdgeError
from yolo_edge.plugins import structs

INPUT_NAME = "images"
RESIZE_FILLS = {"stretch": 0.0, "letterbox": 114 / 255, "darknet-letterbox": 0.5}
NMS_KINDS = ("iou", "diou")
BOX_CHANNELS = 5  # x, y, width, height, objectness; the classes follow
MAX_SIDE = 8192
MAX_BATCH = 256
MAX_CLASSES = 100000


class Head(NamedTuple):
    """A tensor of logits, [batch, anchors * (5 + classes), height, width]."""

    tensor: str
    stride: Tuple[int, int]
    anchors: Tuple[Tuple[float, float], ...]  # network pixels
    decode: str  # sizes are anchor * e^t if "exponential", anchor * (2 sigmoid(t))^2 if "squared"
    scale_xy: float


class Nms(NamedTuple):
    """What the model's own framework does."""

    kind: str = "iou"
    beta: float = 0.6
    multi_label: bool = True
    evaluation_iou: float = 0.65


class Model(NamedTuple):
    family: str  # for people only
    width: int
    height: int
    channels: int
    batch: int
    resize: str
    names: Tuple[str, ...]  # of every class that the model was trained on
    class_ids: Tuple[int, ...]  # of those that the heads score
    heads: Tuple[Head, ...]
    nms: Nms
    int8: bool = False  # the graph holds Q/DQ nodes

    def grid(self, head: Head) -> Tuple[int, int]:
        return self.width // head.stride[0], self.height // head.stride[1]

    def head_shape(self, head: Head) -> Tuple[int, int, int]:
        columns, rows = self.grid(head)
        return len(head.anchors) * (BOX_CHANNELS + len(self.class_ids)), rows, columns

    def default_settings(self) -> structs.Settings:
        return structs.Settings(beta=self.nms.beta if self.nms.kind == "diou" else 0, multi_label=self.nms.multi_label)

    def kernel_config(self, settings: structs.Settings, overridable: bool) -> structs.Config:
        capacity = structs.MAX_DETECTIONS if overridable else settings.max_detections
        config = structs.Config(structs.CONFIG_VERSION, len(self.class_ids), capacity, len(self.heads), overridable)
        config.settings[:] = settings
        for index, head in enumerate(self.heads):
            decode = structs.DECODES.index(head.decode)
            config.heads[index] = (*self.grid(head), len(head.anchors), decode, *head.stride, head.scale_xy)
        for index, anchor in enumerate(anchor for head in self.heads for anchor in head.anchors):
            config.anchors[index][:] = anchor
        return config

    def validate(self) -> None:
        anchors = [anchor for head in self.heads for anchor in head.anchors]
        rules = {
            f"sides of 1 to {MAX_SIDE} pixels": 0 < self.width <= MAX_SIDE and 0 < self.height <= MAX_SIDE,
            "1 or 3 input channels": self.channels in (1, 3),
            f"a batch of 1 to {MAX_BATCH}": 0 < self.batch <= MAX_BATCH,
            f"a resize among {', '.join(RESIZE_FILLS)}": self.resize in RESIZE_FILLS,
            "a name for each class": bool(self.class_ids) and all(0 <= i < len(self.names) for i in self.class_ids),
            f"1 to {structs.MAX_HEADS} heads": 0 < len(self.heads) <= structs.MAX_HEADS,
            f"at most {structs.MAX_ANCHORS} anchors": len(anchors) <= structs.MAX_ANCHORS,
            "anchors with a width and a height": all(len(pair) == 2 for pair in anchors),
            "anchors of 0 or more": all(0 <= side < math.inf for pair in anchors for side in pair),
            "a finite scale_xy": all(math.isfinite(head.scale_xy) for head in self.heads),
            "positive strides": all(min(head.stride) > 0 for head in self.heads),
            f"a decode among {', '.join(structs.DECODES)}": all(head.decode in structs.DECODES for head in self.heads),
            "iou or diou NMS with a beta above 0, up to 10": self.nms.kind in NMS_KINDS and 0 < self.nms.beta <= 10,
            "an evaluation_iou from 0 to 1": 0 <= self.nms.evaluation_iou <= 1,
        }
        for rule, holds in rules.items():
            if not holds:
                raise YoloEdgeError(f"a model must have {rule}")
