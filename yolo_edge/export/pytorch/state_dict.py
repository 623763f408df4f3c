"""Checkpoints that hold only tensors, for a network that a cfg describes."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from yolo_edge.errors import YoloEdgeError
from yolo_edge.export.darknet.cfg import Section, parse_cfg, read_cfg
from yolo_edge.export.darknet.graph import build_network
from yolo_edge.export.darknet.layers import Dialect
from yolo_edge.export.darknet.weights import assign, drop_counters
from yolo_edge.export.network import Network
from yolo_edge.export.pytorch.yolov4_layout import yolov4_cfg
from yolo_edge.runtime.model import BOX_CHANNELS, Nms

_COUNTERS = ("num_batches_tracked", "total_ops", "total_params")
_TIANXIAOMO = "Tianxiaomo/pytorch-YOLOv4"
_TIANXIAOMO_NMS = Nms(multi_label=False, evaluation_iou=0.6)


def read_state_dict(path: Path, state: dict[str, Tensor], find_cfg: Callable[[], Path]) -> Network:
    """The names of the tensors tell which project saved them, and so how its heads are decoded."""
    state = {key.removeprefix("module."): value for key, value in state.items() if not key.endswith(_COUNTERS)}
    root = next(iter(state), "").partition(".")[0]
    if root == "module_list":
        dialect = Dialect(batch_norm_epsilon=1e-4, reorg_is_focus=True, sigmoid_shortcut_weights=True)
        network = _load(path, state, _with_yolov5_decode(read_cfg(find_cfg())), dialect)
        return replace(network, family="ScaledYOLOv4 or PyTorch_YOLOv4 state dict", resize="letterbox", nms=Nms())
    if root == "models":
        network = _load(path, state, read_cfg(find_cfg()), Dialect())
        return replace(network, family=_TIANXIAOMO, resize="stretch", nms=_TIANXIAOMO_NMS)
    if root == "down1" and "head.conv2.conv.0.bias" in state:
        classes = len(state["head.conv2.conv.0.bias"]) // 3 - BOX_CHANNELS
        network = _load(path, state, parse_cfg(yolov4_cfg(classes), "YOLOv4"), Dialect())
        return replace(network, family=_TIANXIAOMO, nms=_TIANXIAOMO_NMS)
    raise YoloEdgeError(
        f"{path} holds only tensors, under names ({next(iter(state), 'none')}) of no supported project; "
        "export the full checkpoint, or load them into their module and call yolo_edge.export.export_module"
    )


def _with_yolov5_decode(sections: list[Section]) -> list[Section]:
    """WongKinYiu's projects decode as YOLOv5 does, whatever the cfg says, with exactly one sigmoid."""
    for before, section in zip(sections, sections[1:]):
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
                f"{path} does not fit {origin}: {owner} is {_shapes(tensors)}, not {_shapes(module.state_dict())}; "
                "pass the cfg that it was trained with"
            )
        for name, tensor in tensors.items():
            assign(module, name, tensor)
    if len(owners) != len(saved):
        raise YoloEdgeError(f"{path} has weights for {len(saved)} layers, but {origin} has {len(owners)}")
    return network


def _shapes(tensors: dict[str, Tensor]) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in sorted(tensors.items())}
