"""Checkpoints that hold a whole model: a list of layers that ends in a head, as YOLOv5 and its successors save it."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from yolo_edge.base.text_files import printable
from yolo_edge.export.network import AnchorFreeSpec, HeadSpec, Network
from yolo_edge.export.readers.pytorch import heads, resaved
from yolo_edge.export.readers.pytorch.blocks.base import Block
from yolo_edge.export.readers.pytorch.blocks.branches import Branched
from yolo_edge.export.readers.pytorch.families import SCALED_YOLOV4, YOLOV7, family_of
from yolo_edge.export.readers.pytorch.limits import check_modules
from yolo_edge.export.readers.pytorch.refusals import unsupported
from yolo_edge.export.readers.pytorch.stand_ins import Inert, members
from yolo_edge.model.spec import Nms

_SCALED_SIZES = {32: 896, 64: 1280, 128: 1536}  # what P5, P6 and P7 were trained at, by largest stride
_ULTRALYTICS_NMS = Nms("iou", multi_label=False, evaluation_iou=0.7)
_NO_NMS = Nms("none", multi_label=True, evaluation_iou=0.7)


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


def read_pickled(path: Path, saved: Inert, checkpoint: dict[str, Any], nms_free: bool) -> Network:
    """Any attribute of a saved model can be missing, or be of another type than its class gives it."""
    try:
        with torch.no_grad():
            return _as_network(path, saved, checkpoint, nms_free)
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError, ArithmeticError, StopIteration) as error:
        reason = printable(str(error).partition("\n")[0][:150])
        raise unsupported(path, f"has a block that differs from the standard one ({reason})") from error


def _as_network(path: Path, saved: Inert, checkpoint: dict[str, Any], nms_free: bool) -> Network:
    model, *wrappers = resaved.unwrapped(saved)
    sequence = members(model).get("model")
    if not isinstance(sequence, nn.Sequential) or len(sequence) < 2:
        raise unsupported(path, f"holds a {model.pickled_name}, which is not a YOLO model of a known layout")
    check_modules(path, sequence)
    *layers, head = sequence
    heads.refuse_other_tasks(path, head)
    resaved.restore(path, sequence)
    levels = heads.read_head(path, head, nms_free)
    family = family_of(layers, head, levels)
    module = _assemble(path, layers, levels)
    if family == YOLOV7 and levels.class_count == 1:
        heads.score_by_objectness(levels)

    strides = [side for spec in levels.specs for side in spec.strides]
    four_anchors = all(isinstance(spec, HeadSpec) and len(spec.anchors) == 4 for spec in levels.specs)
    names = (_names(members(owner).get("names")) for owner in (model, *wrappers))
    return Network(
        family=family,
        module=module,
        heads=levels.specs,
        class_count=levels.class_count,
        names=next(filter(None, names), None),
        channels=_channels(model, module),
        size=_size(checkpoint, model, max(strides), family == SCALED_YOLOV4 and four_anchors),
        size_step=math.lcm(32, *strides),
        resize="letterbox",
        nms=_nms(family, levels),
    )


def _assemble(path: Path, layers: list[nn.Module], levels: heads.Levels) -> Yolo:
    layers = _without_unused(layers, levels.sources)
    for index, layer in [*enumerate(layers), *((len(layers), predictor) for predictor in levels.predictors)]:
        for unknown in _unknown_parts(layer):
            raise unsupported(path, f"has {unknown} in layer {index}, which is not supported")
    module = Yolo(layers, levels.sources, levels.predictors).float()
    for block in list(module.modules()):
        if isinstance(block, Branched):
            block.fold()
    return module


def _without_unused(layers: list[nn.Module], head_sources: list[int]) -> list[nn.Module]:
    """Layers that feed only training heads give way to identities, so that the others keep their numbers."""
    used = {source % len(layers) for source in head_sources}
    kept = list(layers)
    for index in reversed(range(len(layers))):
        if index in used:
            sources = vars(layers[index])["f"]
            used |= {s + index if s < 0 else s for s in ([sources] if isinstance(sources, int) else sources)}
        else:
            kept[index] = nn.Identity()
            vars(kept[index])["f"] = -1
    return kept


def _unknown_parts(module: Any) -> Iterator[str]:
    if isinstance(module, Inert):
        yield module.pickled_name
    elif module is not None:
        if isinstance(module, Block):
            # The export's check that every layer runs cannot see a weight that a running block passes over.
            added = (name for name, _ in module.named_parameters(recurse=False) if name not in module.own_weights)
            yield from (f"an added weight ({printable(name)})" for name in added)
        for child in module._modules.values():
            yield from _unknown_parts(child)


def _names(names: Any) -> list[str] | None:
    if isinstance(names, dict):
        names = [name for _, name in sorted(names.items(), key=lambda item: int(item[0]))]
    if not isinstance(names, list | tuple) or not all(isinstance(name, str | int | float) for name in names):
        return None
    return [str(name) for name in names]


def _channels(model: Inert, module: Yolo) -> int:
    layout = members(model).get("yaml", {})
    first_conv = next(layer for layer in module.modules() if isinstance(layer, nn.Conv2d))
    grey = first_conv.in_channels in (1, 4)  # 4 after Focus
    return layout.get("channels") or layout.get("ch") or (1 if grey else 3)


def _size(checkpoint: dict[str, Any], model: Inert, largest_stride: int, scaled_large: bool) -> tuple[int, int]:
    """The training size if the file records it, as from YOLOv5 v6.2, else the one usual for such a model."""
    side = _training_side(checkpoint.get("opt"), checkpoint.get("train_args"), members(model).get("args"))
    if side is None and scaled_large:
        side = _SCALED_SIZES.get(largest_stride, 640)
    elif side is None:
        side = 1280 if largest_stride > 32 else 640
    side = math.ceil(side / max(largest_stride, 32)) * max(largest_stride, 32)
    return side, side


def _training_side(*records: Any) -> int | None:
    for record in records:
        options = vars(record) if isinstance(record, Inert) else record
        size = options.get("imgsz") if isinstance(options, dict) else None
        sides: Sequence[Any] = size if isinstance(size, list | tuple) else [size]
        if sides and all(isinstance(side, int) for side in sides):
            return max(sides)  # training is square, at the longer of two sides
    return None


def _nms(family: str, levels: heads.Levels) -> Nms:
    if isinstance(levels.specs[0], AnchorFreeSpec):
        return _NO_NMS if levels.nms_free else _ULTRALYTICS_NMS
    return Nms(multi_label=family == SCALED_YOLOV4)
