"""Checkpoints that hold only tensors, for a network that a cfg describes."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.text_files import printable
from yolo_edge.export.network import HeadSpec, Network, Origin
from yolo_edge.export.readers.darknet.cfg import Section, cfg_text, parse_cfg, read_cfg
from yolo_edge.export.readers.darknet.graph import build_network
from yolo_edge.export.readers.darknet.layers import Dialect
from yolo_edge.export.readers.darknet.weights import assign, drop_counters
from yolo_edge.export.readers.pytorch.yolov4_layout import yolov4_cfg
from yolo_edge.model.heads import anchor_based
from yolo_edge.model.spec import Nms

_COUNTERS = ("num_batches_tracked", "total_ops", "total_params")
_DECODE_CHOICES = (
    "add --decode squared for ScaledYOLOv4 and PyTorch_YOLOv4, or --decode exponential for ultralytics/yolov3, "
    "eriklindernoren/PyTorch-YOLOv3 and PyTorch_YOLOv4's u3_preview branch"
)
_TIANXIAOMO = "Tianxiaomo/pytorch-YOLOv4"
_TIANXIAOMO_NMS = Nms(multi_label=False, evaluation_iou=0.6)


def read_state_dict(path: Path, state: dict[str, Tensor], find_cfg: Callable[[], Path], decode: str | None) -> Network:
    """The names of the tensors tell which line of projects saved them."""
    state = {key.removeprefix("module."): value for key, value in state.items() if not key.endswith(_COUNTERS)}
    root = next(iter(state), "").partition(".")[0]
    if root == "module_list":
        return _read_module_list(path, state, read_cfg(find_cfg()), decode)
    if root == "models":
        network = _load(path, state, read_cfg(find_cfg()), Dialect())
        return replace(network, family=_TIANXIAOMO, resize="stretch", nms=_TIANXIAOMO_NMS)
    if root == "down1" and "head.conv2.conv.0.bias" in state:
        classes = anchor_based.class_count(3, len(state["head.conv2.conv.0.bias"]))
        network = _load(path, state, parse_cfg(yolov4_cfg(classes), "YOLOv4"), Dialect())
        return replace(network, family=_TIANXIAOMO, nms=_TIANXIAOMO_NMS)
    raise YoloEdgeError(
        f"{path} holds only tensors, under names ({printable(next(iter(state), 'none'))}) of no supported project; "
        "export the full checkpoint, or load them into their module and call yolo_edge.export.export_module"
    )


def _read_module_list(path: Path, state: dict[str, Tensor], sections: list[Section], decode: str | None) -> Network:
    """These projects are forks of one another. They name tensors alike, and decode in their own way from one cfg."""
    numbered = any(re.search(r"\.conv_\d+\.", key) for key in state)  # the older ones, with PyTorch's epsilon
    squared_cfg = all(section.integer("new_coords", 0) for section in sections if section.kind == "yolo")
    dialect = Dialect(1e-5 if numbered else 1e-4, reorg_is_focus=True, sigmoid_shortcut_weights=True)
    network = _load(path, state, _with_yolov5_decode(sections), dialect)
    if decode is None and not squared_cfg:
        raise YoloEdgeError(f"{path} and its cfg do not say how boxes are decoded; {_DECODE_CHOICES}")
    scale_xy = 1.0 if numbered and squared_cfg else 2.0  # eriklindernoren's reads new_coords, but not scale_x_y
    anchored = cast(list[HeadSpec], network.heads)  # a cfg describes no other kind
    heads = [replace(head, scale_xy=scale_xy).with_decode(decode) for head in anchored]
    return replace(network, family="state dict of a Darknet port", heads=heads, resize="letterbox", nms=Nms())


def _with_yolov5_decode(sections: list[Section]) -> list[Section]:
    """Whatever the cfg says, these projects apply their own decode to logits, with exactly one sigmoid."""
    for before, section in itertools.pairwise(sections):
        if section.kind == "yolo":
            section.override(new_coords="1", scale_x_y="2")
            if before.kind == "convolutional" and before.text("activation", "linear") == "linear":
                before.override(activation="logistic")
    return sections


def _load(path: Path, state: dict[str, Tensor], sections: list[Section], dialect: Dialect) -> Network:
    """Projects name their layers differently, but all save them in the cfg's order."""
    with torch.device("meta"):
        network = build_network(sections, dialect)
    drop_counters(network.module)
    saved: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in state.items():
        if not re.search(r"anchor|grid", key):
            owner, _, name = key.rpartition(".")
            saved[owner][name] = tensor.float().contiguous()
    owners = [module for module in network.module.modules() if list(module.parameters(recurse=False))]
    origin = sections[0].origin
    for module, (owner, tensors) in zip(owners, saved.items()):
        if _shapes(tensors) != _shapes(module.state_dict()):
            raise YoloEdgeError(
                f"{path} does not fit {origin}: {printable(owner)} is {_shapes(tensors)}, "
                f"not {_shapes(module.state_dict())}; pass the cfg that it was trained with"
            )
        for name, tensor in tensors.items():
            assign(module, name, tensor)
    if len(owners) != len(saved):
        raise YoloEdgeError(f"{path} has weights for {len(saved)} layers, but {origin} has {len(owners)}")
    return replace(network, origin=Origin(cfg=cfg_text(sections)))


def _shapes(tensors: dict[str, Tensor]) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in sorted(tensors.items())}
