"""Checkpoints that hold a whole YOLOv5 or ScaledYOLOv4 model."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.export.network import HeadSpec, Network
from yolo_edge.export.readers.pytorch.blocks import BottleneckCsp2, SppCsp
from yolo_edge.export.readers.pytorch.checkpoint import Inert
from yolo_edge.export.readers.pytorch.limits import check_modules
from yolo_edge.model.spec import Nms

_OTHER_TASKS = {
    "Segment": "a segmentation model",
    "Classify": "a classification model",
    "Pose": "a pose model",
    "OBB": "an oriented-box model",
}
_SCALED_SIZES = {32: 896, 64: 1280, 128: 1536}  # what P5, P6 and P7 were trained at, by largest stride


class Yolo(nn.Module):
    """Runs the layers in order. Each names its inputs in `f`, where -1 is the layer before."""

    def __init__(self, layers: list[nn.Module], head_sources: list[int], predictors: list[nn.Module]) -> None:
        super().__init__()
        self.model, self.predictors = nn.ModuleList(layers), nn.ModuleList(predictors)
        self._head_sources = head_sources

    def forward(self, x: Tensor) -> list[Tensor]:
        outputs: list[Tensor] = []
        for layer in self.model:
            sources = vars(layer)["f"]
            if isinstance(sources, int):
                x = layer(x if sources == -1 else outputs[sources])
            else:
                x = layer([outputs[source] for source in sources])
            outputs.append(x)
        return [predict(outputs[source]) for source, predict in zip(self._head_sources, self.predictors)]


def read_pickled(path: Path, model: Inert, checkpoint: dict[str, Any]) -> Network:
    sequence = _members(model).get("model")
    if not isinstance(sequence, nn.Sequential) or len(sequence) < 2:
        raise YoloEdgeError(f"{path} holds a {model.pickled_name}, which is not a YOLOv5 or ScaledYOLOv4 model")
    check_modules(path, sequence)
    *layers, last = sequence
    detect = _detect_layer(path, last)
    anchors_per_head = detect["anchors"].shape[1]
    predictors = list(detect["m"]) if "m" in detect else [nn.Identity() for _ in detect["f"]]
    for index, layer in enumerate([*layers, *predictors]):
        for unknown in _unknown_blocks(layer):
            raise YoloEdgeError(f"{path}: layer {index} holds {unknown}, a block that is not supported")
    module = Yolo(layers, list(detect["f"]), predictors).float()

    strides = [int(stride) for stride in detect["stride"]]
    # Up to v5.0, inference reads anchor_grid, which FP16 may have rounded otherwise than the anchors.
    old_anchors = vars(last)["_buffers"].get("anchor_grid")
    anchors = detect["anchors"].float() * Tensor(strides).view(-1, 1, 1) if old_anchors is None else old_anchors.float()
    heads = [HeadSpec(*pair) for pair in zip(strides, anchors.reshape(len(strides), anchors_per_head, 2).tolist())]

    scaled = any(isinstance(layer, BottleneckCsp2 | SppCsp) for layer in module.modules())
    first_conv = next(layer for layer in module.modules() if isinstance(layer, nn.Conv2d))
    return Network(
        family="ScaledYOLOv4" if scaled else "YOLOv5",
        module=module,
        heads=heads,
        class_count=detect["nc"],
        names=_names(_members(model).get("names")),
        channels=_members(model).get("yaml", {}).get("ch") or (1 if first_conv.in_channels in (1, 4) else 3),
        size=_size(checkpoint, max(strides), scaled and anchors_per_head == 4),
        size_step=math.lcm(32, *strides),
        resize="letterbox",
        nms=Nms(multi_label=scaled),
    )


def _members(module: Any) -> dict[str, Any]:
    """A pickled module's attributes, wherever nn.Module would have kept them."""
    state = vars(module)
    return {**state, **state.get("_modules", {}), **state.get("_buffers", {}), **state.get("_parameters", {})}


def _detect_layer(path: Path, layer: Any) -> dict[str, Any]:
    name, members = type(layer).__name__, _members(layer)
    if name in _OTHER_TASKS:
        raise YoloEdgeError(f"{path} is {_OTHER_TASKS[name]}; only box detectors can be exported")
    if "dfl" in members or "reg_max" in members:
        raise YoloEdgeError(f"{path} is anchor-free (YOLOv5u, YOLOv8 or later); only anchor-based heads are supported")
    if (
        name != "Detect"
        or vars(layer).get("_modules", {}).keys() - {"m"}
        or not {"anchors", "stride"} <= members.keys()
    ):
        raise YoloEdgeError(f"{path} ends in {getattr(layer, 'pickled_name', name)}, a head that is not supported")
    return members


def _unknown_blocks(module: Any) -> Iterator[str]:
    if isinstance(module, Inert):
        yield module.pickled_name
    elif module is not None:
        for child in module._modules.values():
            yield from _unknown_blocks(child)


def _names(names: Any) -> list[str] | None:
    if isinstance(names, dict):
        names = [name for _, name in sorted(names.items(), key=lambda item: int(item[0]))]
    if not isinstance(names, list | tuple) or not all(isinstance(name, str | int | float) for name in names):
        return None
    return [str(name) for name in names]


def _size(checkpoint: dict[str, Any], largest_stride: int, scaled_large: bool) -> tuple[int, int]:
    """The training size if the file records it, as from v6.2, else the one usual for such a model."""
    options = checkpoint.get("opt")
    side = options.get("imgsz") if isinstance(options, dict) else None
    if not isinstance(side, int) and scaled_large:
        side = _SCALED_SIZES.get(largest_stride, 640)
    elif not isinstance(side, int):
        side = 1280 if largest_stride > 32 else 640
    side = math.ceil(side / max(largest_stride, 32)) * max(largest_stride, 32)
    return side, side
