"""From a network to a checked export."""

import copy
import logging
import math
from collections.abc import Mapping, Sequence, Set
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import torch
from torch import nn

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.files import PathLike, require_file
from yolo_edge.base.outputs import Inputs
from yolo_edge.export import passes, verify
from yolo_edge.export.decode import add_decode
from yolo_edge.export.network import MAX_WEIGHT_BYTES, AnyHeadSpec, Network
from yolo_edge.export.options import Options, Size, describe_whole, narrow
from yolo_edge.export.passes.classes import keep_channels
from yolo_edge.export.readers.choice import read_model
from yolo_edge.export.readers.download import RELEASES, download_release
from yolo_edge.export.readers.onnx.reader import ForeignNetwork, read_onnx
from yolo_edge.export.summary import Cost, measure, summarize
from yolo_edge.export.tracing import trace
from yolo_edge.model import description
from yolo_edge.model.spec import Model, Nms

log = logging.getLogger(__name__)


def export_file(
    model: PathLike,
    out: PathLike,
    *,
    cfg: PathLike | None = None,
    names: PathLike | None = None,
    size: Size | None = None,
    camera: tuple[int, int] | None = None,
    batch: int = 1,
    classes: Sequence[str | int] | None = None,
    drop_levels: int = 0,
    nms: str | None = None,
    beta: float | None = None,
    decode: str | None = None,
) -> Path:
    """Export a trained model to ONNX, check the result against it, and write it with its description.

    Args:
        model: Darknet weights, a PyTorch checkpoint, another exporter's ONNX file, or the name of a release to
            download: "yolov4-tiny" or "yolov5n".
        out: The `.onnx` file to write.
        cfg: The Darknet cfg, if it is not beside the weights.
        names: A file with a class name on each line, if the names are not in or beside the model.
        size: The network's input, as one side of a square or as width and height. By default, the model's own.
        camera: The frames' width and height. The input's shorter side is reduced to match their shape.
        batch: The largest number of frames that run at once.
        classes: The only classes to keep, by name or number.
        drop_levels: How many heads of the largest strides to remove.
        nms: "iou" or "diou", in place of the model's own rule, or "none" for the NMS-free heads of YOLOv10 and YOLO26.
        beta: The exponent of DIoU-NMS. Given alone, it selects DIoU.
        decode: "squared" or "exponential", where the file does not say how box sizes are decoded.

    Returns:
        The path of the export.

    Example:
        >>> export_file("examples/shapes/shapes.weights", "wide.onnx", size=(320, 192), batch=4)
        PosixPath('wide.onnx')
    """
    options = Options(size, camera, batch, classes, drop_levels, nms, beta, decode)
    return export_with(Path(model), Path(out), options, cfg, names)


def export_with(path: Path, out: Path, options: Options, cfg: PathLike | None, names: PathLike | None) -> Path:
    description.require_target(out, for_engine=False, inputs=Inputs([path]))
    original = read_original(path, options, cfg, names)
    if isinstance(original, Network):
        return _export(original, out, options, every_weight=True)
    whole = describe_whole(original.outline, options)
    model = narrow(whole, options)
    images = verify.check_input(model)
    network, logits = original.fitted(whole, images)
    write_export(network, whole, model, images, logits, out)
    return out


def read_original(
    path: Path, options: Options, cfg: PathLike | None, names: PathLike | None
) -> Network | ForeignNetwork:
    if str(path) in RELEASES and not path.is_file():
        path = download_release(str(path))
    cfg_path, names_path = (Path(given) if given else None for given in (cfg, names))
    if path.suffix.lower() == ".onnx":
        return _read_foreign(path, options, cfg_path, names_path)
    return read_model(path, cfg_path, names_path, options.decode, nms_free=options.nms == "none")


def export_module(
    module: nn.Module,
    out: PathLike,
    *,
    heads: Sequence[AnyHeadSpec],
    names: Sequence[str],
    size: Size,
    channels: int = 3,
    resize: str = "letterbox",
    rule: Nms = Nms(),  # noqa: B008 (a tuple)
    camera: tuple[int, int] | None = None,
    batch: int = 1,
    classes: Sequence[str | int] | None = None,
    drop_levels: int = 0,
    nms: str | None = None,
    beta: float | None = None,
    decode: str | None = None,
) -> Path:
    """Export a PyTorch module of your own. The module itself is left as it is.

    The arguments from `camera` on are those of `export_file`.

    Args:
        module: It takes RGB from 0 to 1 as [batch, channels, height, width], and returns a list of the heads' logits.
        out: The `.onnx` file to write.
        heads: How to decode each of the module's outputs.
        names: The classes' names, in order.
        size: The input, as one side of a square or as width and height.
        channels: 3, or 1 for a grey model.
        resize: How frames were fitted to the input in training: "letterbox", "darknet-letterbox" or "stretch".
        rule: The model's NMS rule. By default, plain IoU with several classes for a box.

    Returns:
        The path of the export.

    Example:
        >>> class Tiny(torch.nn.Conv2d):
        ...     def forward(self, images):
        ...         return [super().forward(images)]
        >>> heads = [HeadSpec(stride=8, anchors=[(10, 13), (16, 30)])]
        >>> export_module(Tiny(3, 14, 8, stride=8), "own.onnx", heads=heads, names=["cat", "dog"], size=64)
        PosixPath('own.onnx')
    """
    options = Options(size, camera, batch, classes, drop_levels, nms, beta, decode)
    if isinstance(names, str | Mapping | Set):
        raise YoloEdgeError(f"names is a list in the order of the classes, not a {type(names).__name__}")
    description.require_target(Path(out), for_engine=False)
    step = math.lcm(*(stride for head in heads for stride in head.strides))
    own = copy.deepcopy(module).cpu().float()
    family = type(module).__name__
    network = Network(family, heads, len(names), names, channels, (step, step), step, resize, rule, module=own)
    return _export(network, Path(out), options, every_weight=False)


def _export(network: Network, out: Path, options: Options, every_weight: bool) -> Path:
    whole = describe_whole(network, options)
    model, module = narrow(whole, options), network.module.eval()
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > MAX_WEIGHT_BYTES:
        raise YoloEdgeError("the weights are over 2 GB, which is more than an ONNX file holds")
    images = verify.check_input(model)
    logits = verify.run_module(module, whole, images, every_weight)
    traced = trace(module, whole, torch.from_numpy(images))
    module.to("meta")  # the graph now holds the only reference to each weight, which goes as it is folded
    write_export(traced, whole, model, images, logits, out)
    return out


def _read_foreign(path: Path, options: Options, cfg: Path | None, names: Path | None) -> ForeignNetwork:
    require_file(path)
    if not description.is_foreign(path):
        description.load(path)  # which says so if the description was left behind
        raise YoloEdgeError(f"{path} is an export already; build its engine, or start from the trained model")
    for option, value in (("cfg", cfg), ("decode", options.decode)):
        if value is not None:
            raise YoloEdgeError(f"{path} holds its own layers and decode, so --{option} would be ignored; leave it out")
    return read_onnx(path, names)


def write_export(
    network: ir.Model,
    whole: Model,
    model: Model,
    images: np.ndarray,
    logits: list[np.ndarray],
    out: Path,
    log_level: int = logging.INFO,
) -> Cost:
    """`network` ends at all of the raw heads, and `logits` are what the original gives there for `images`."""
    heads = _kept_logits(logits, whole, model)
    _narrow_graph(network, whole, model)
    cost = measure(network)
    log.log(log_level, "%s", summarize(model, cost, log.isEnabledFor(logging.DEBUG)))
    content = _to_onnx(network, model).SerializeToString()
    verify.verify_export(content, model, images, heads)
    check = verify.expected_result(model, verify.check_image(), heads)
    description.save(out, content, description.Description(model, check))
    return cost


def _kept_logits(heads: list[np.ndarray], whole: Model, model: Model) -> list[np.ndarray]:
    return [
        logits[:, whole.layout.channels_for(head, model.class_ids)]
        for logits, head in zip(heads, whole.heads)
        if head in model.heads
    ]


def _narrow_graph(network: ir.Model, whole: Model, model: Model) -> None:
    graph = network.graph
    for output, head in list(zip(graph.outputs, whole.heads)):
        if head not in model.heads:
            graph.outputs.remove(output)
        elif model.class_ids != whole.class_ids:
            keep_channels(graph, output, whole.layout.channels_for(head, model.class_ids))
    log.debug("graph passes: %s", passes.optimize(network))


def _to_onnx(network: ir.Model, model: Model) -> onnx.ModelProto:
    graph = network.graph
    add_decode(graph, model)
    passes.tidy(network)
    proto = ir.to_proto(network)
    for weight in graph.initializers.values():
        weight.const_value = None  # the graph's cycles would keep them until a collection
    return proto
