"""From a network to a checked export."""

import copy
import logging
import math
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch
from torch import nn

from yolo_edge.errors import YoloEdgeError
from yolo_edge.export import original, passes
from yolo_edge.export.decode import add_decode
from yolo_edge.export.download import RELEASES, download_release
from yolo_edge.export.network import HeadSpec, Network
from yolo_edge.export.options import Options, describe_whole, narrow, parse_options
from yolo_edge.export.passes.classes import keep_channels, kept_channels
from yolo_edge.export.readers import read_model
from yolo_edge.export.summary import measure, summarize
from yolo_edge.export.tracing import trace
from yolo_edge.files import PathLike
from yolo_edge.outputs import Inputs
from yolo_edge.runtime import description
from yolo_edge.runtime.model import Model, Nms

log = logging.getLogger(__name__)

_MAX_WEIGHT_BYTES = (1 << 31) - (1 << 25)  # an ONNX file ends at 2 GiB


def export_file(
    model: PathLike, out: PathLike, *, cfg: PathLike | None = None, names: PathLike | None = None, **options: Any
) -> Path:
    """Export Darknet weights, a checkpoint, or an official release by name. `options` are those of yolo-export."""
    chosen, path = parse_options(options), Path(model)
    description.require_target(Path(out), for_engine=False, inputs=Inputs([path]))
    if str(model) in RELEASES and not path.is_file():
        path = download_release(str(model))
    network = read_model(path, Path(cfg) if cfg else None, Path(names) if names else None, chosen.decode)
    return _export(network, Path(out), chosen, every_weight=True)


def export_module(
    module: nn.Module,
    out: PathLike,
    *,
    heads: Sequence[HeadSpec],
    names: Sequence[str],
    size: tuple[int, int],
    channels: int = 3,
    resize: str = "letterbox",
    rule: Nms = Nms(),  # noqa: B008 (a tuple)
    **options: Any,
) -> Path:
    """Export a module that takes RGB from 0 to 1, as NCHW, and returns a list with one tensor for each head.

    `size` is the width and height. The module itself is left as it is.
    """
    chosen = parse_options(options)
    if isinstance(names, str | Mapping | Set):
        raise YoloEdgeError(f"names is a list in the order of the classes, not a {type(names).__name__}")
    description.require_target(Path(out), for_engine=False)
    step = math.lcm(*(stride for head in heads for stride in head.strides))
    own = copy.deepcopy(module).cpu().float()
    network = Network(type(module).__name__, own, heads, len(names), names, channels, size, step, resize, rule)
    return _export(network, Path(out), chosen, every_weight=False)


def _export(network: Network, out: Path, options: Options, every_weight: bool) -> Path:
    whole = describe_whole(network, options)
    model, module = narrow(whole, options), network.module.eval()
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > _MAX_WEIGHT_BYTES:
        raise YoloEdgeError("the weights are over 2 GB, which is more than an ONNX file holds")
    images = original.check_input(model)
    heads = _kept_logits(original.run_module(module, whole, images, every_weight), whole, model)
    content = _to_onnx(module, whole, model, images).SerializeToString()
    original.verify_export(content, model, images, heads)
    description.save(out, content, description.Description(model, original.expected_result(model, heads)))
    return out


def _kept_logits(heads: list[np.ndarray], whole: Model, model: Model) -> list[np.ndarray]:
    return [
        logits[:, kept_channels(len(head.anchors), len(whole.names), model.class_ids)]
        for logits, head in zip(heads, whole.heads)
        if head in model.heads
    ]


def _to_onnx(module: nn.Module, whole: Model, model: Model, images: np.ndarray) -> onnx.ModelProto:
    traced = trace(module, whole, torch.from_numpy(images))
    module.to("meta")  # the graph now holds the only reference to each weight, which goes as it is folded
    graph = traced.graph
    for output, head in list(zip(graph.outputs, whole.heads)):
        if head not in model.heads:
            graph.outputs.remove(output)
        elif model.class_ids != whole.class_ids:
            keep_channels(graph, output, kept_channels(len(head.anchors), len(whole.names), model.class_ids))
    log.debug("graph passes: %s", passes.optimize(traced))
    log.info("%s", summarize(model, measure(traced)))
    add_decode(graph, model)
    passes.tidy(traced)
    proto = ir.to_proto(traced)
    for weight in graph.initializers.values():
        weight.const_value = None  # the graph's cycles would keep them until a collection
    return proto
