"""A pickled model's last layer, as the modules that give each level's logits and the way to decode those."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.export.network import AnchorFreeSpec, AnyHeadSpec, HeadSpec
from yolo_edge.export.readers.pytorch.blocks.base import Block
from yolo_edge.export.readers.pytorch.refusals import unsupported
from yolo_edge.export.readers.pytorch.stand_ins import members
from yolo_edge.model.heads.anchor_free import SIDES

# By a part of the head's class name, as in Segment26 or IKeypoint.
_OTHER_TASKS = {
    **dict.fromkeys(["Segment", "Panoptic"], "a segmentation model"),
    **dict.fromkeys(["Pose", "Keypoint"], "a pose model"),
    "Classify": "a classification model",
    "OBB": "a rotated-box (OBB) model",
}
_ORDINARY, _NMS_FREE = ("cv2", "cv3"), ("one2one_cv2", "one2one_cv3")
_LEAD = ("cv4", "cv5")  # of the YOLOv9 authors' dual heads, whose ordinary branches only help training
# The children that each head may have.
_ANCHOR_BASED = {"Detect": {"m"}, "IDetect": {"m", "ia", "im"}, "IAuxDetect": {"m", "ia", "im", "m2"}}
_ANCHOR_FREE = {
    **{name: {*_ORDINARY, *_NMS_FREE, "dfl"} for name in ("Detect", "DDetect", "v10Detect")},
    **{name: {*_ORDINARY, *_LEAD, "dfl", "dfl2"} for name in ("DualDetect", "DualDDetect")},
}
_BOX_CHANNELS = 5  # of an anchor, before its classes
_CERTAIN = 12.0  # a logit whose sigmoid is within 1e-5 of 1


@dataclass(frozen=True)
class Levels:
    sources: list[int]  # the layer that each level reads
    predictors: list[nn.Module]
    specs: list[AnyHeadSpec]
    class_count: int
    nms_free: bool = False


class BoxesAndClasses(Block):
    def __init__(self, boxes: nn.Module, classes: nn.Module) -> None:
        super().__init__()
        self._modules.update(boxes=boxes, classes=classes)  # even if unknown, to be refused with the other children

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.boxes(x), self.classes(x)], 1)


def refuse_other_tasks(path: Path, head: Any) -> None:
    for mark, task in _OTHER_TASKS.items():
        if mark in type(head).__name__:
            raise YoloEdgeError(f"{path} is {task}; only box detectors can be exported")


def read_head(path: Path, head: Any, nms_free: bool) -> Levels:
    """`nms_free` is a preference: a head with one set of branches gives that one."""
    name, own = type(head).__name__, members(head)
    anchor_free = "dfl" in own or "reg_max" in own  # the class is called Detect either way
    children = (_ANCHOR_FREE if anchor_free else _ANCHOR_BASED).get(name)
    needed = {"f", "nc", "stride", "cv2" if anchor_free else "anchors"}
    if children is None or own.get("_modules", {}).keys() - children or needed - own.keys():
        raise unsupported(path, f"ends in {getattr(head, 'pickled_name', name)}, a head that is not supported")
    strides = [int(stride) for stride in own["stride"]]
    return _anchor_free(path, own, strides, nms_free) if anchor_free else _anchor_based(own, strides)


def _anchor_free(path: Path, head: dict[str, Any], strides: list[int], nms_free: bool) -> Levels:
    choices = (_LEAD, _NMS_FREE, _ORDINARY) if nms_free else (_LEAD, _ORDINARY, _NMS_FREE)
    chosen = next((names for names in choices if _survived_fusing(head.get(names[0]))), None)
    if chosen is None:
        raise unsupported(path, "has a head with no branches")
    bins = head.get("reg_max") or (head["no"] - head["nc"]) // SIDES
    if not _counts_bins(head.get("dfl2" if chosen == _LEAD else "dfl"), bins):
        raise unsupported(path, "has a DFL layer whose weights are not the usual 0, 1, 2 and so on")
    predictors: list[nn.Module] = [BoxesAndClasses(*pair) for pair in zip(head[chosen[0]], head[chosen[1]])]
    specs: list[AnyHeadSpec] = [AnchorFreeSpec(stride, bins) for stride in strides]
    return Levels(list(head["f"])[-len(strides) :], predictors, specs, head["nc"], nms_free=chosen == _NMS_FREE)


def _survived_fusing(branches: nn.ModuleList | None) -> bool:
    """Fusing replaces the set that it has no use for by None or, in older releases, by identities."""
    return branches is not None and not all(isinstance(branch, nn.Identity) for branch in branches)


def _counts_bins(dfl: Any, bins: int) -> bool:
    """The decode takes bin k for the distance k, which is what this frozen convolution should hold."""
    conv = None if dfl is None else members(dfl).get("conv")
    if conv is None:
        return bins == 1
    weights = conv.weight.flatten().float()
    return len(weights) == bins and torch.allclose(weights, torch.arange(len(weights)).float(), rtol=2e-3, atol=1e-3)


def _anchor_based(head: dict[str, Any], strides: list[int]) -> Levels:
    sources = list(head["f"])[: len(strides)]  # those after them feed IAuxDetect's training heads
    predictors = list(head["m"]) if "m" in head else [nn.Identity() for _ in sources]
    if "ia" in head and "forward" not in head:  # fusing folds these in, leaves them there, and replaces forward
        for conv, added, gain in zip(predictors, head["ia"], head["im"], strict=True):
            _fold_implicit(conv, members(added)["implicit"].flatten(), members(gain)["implicit"].flatten())

    # Up to v5.0, inference reads anchor_grid, which FP16 may have rounded otherwise than the anchors.
    old_anchors = head["_buffers"].get("anchor_grid")
    anchors = head["anchors"].float() * Tensor(strides).view(-1, 1, 1) if old_anchors is None else old_anchors.float()
    specs: list[AnyHeadSpec] = [HeadSpec(*pair) for pair in zip(strides, anchors.reshape(len(strides), -1, 2).tolist())]
    return Levels(sources, predictors, specs, head["nc"])


def _fold_implicit(conv: Any, added: Tensor, gain: Tensor) -> None:
    """YOLOv7 trains gain * conv(x + added), for a 1x1 convolution."""
    weight, gain = conv.weight.float(), gain.float()
    conv.bias = nn.Parameter(gain * (conv.bias.float() + weight.flatten(1) @ added.float()))
    conv.weight = nn.Parameter(gain.view(-1, 1, 1, 1) * weight)


def score_by_objectness(levels: Levels) -> None:
    """With one class, YOLOv7 neither trains nor reads the class's logit. Make it say yes everywhere."""
    only_class = slice(_BOX_CHANNELS, None, _BOX_CHANNELS + 1)
    for conv in levels.predictors:
        conv.get_parameter("weight").data[only_class] = 0
        conv.get_parameter("bias").data[only_class] = _CERTAIN
