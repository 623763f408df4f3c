"""PyTorch checkpoints, saved here under the class names that the training repositories use."""

import argparse
import collections
import copy
import os
import pathlib
import sys
import types

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from tests.support import data
from tests.workstation.models import cfg, conv, heads_of, model_of, random_images, randomize
from yolo_edge import YoloEdgeError
from yolo_edge.export import export_file
from yolo_edge.export.darknet.cfg import parse_cfg, read_cfg
from yolo_edge.export.darknet.graph import build_network
from yolo_edge.export.darknet.layers import Dialect
from yolo_edge.export.pytorch.yolov4_layout import yolov4_cfg
from yolo_edge.export.readers import read_model

pytestmark = pytest.mark.filterwarnings("ignore:Couldn.t retrieve source code")


def foreign(path, **members):
    """A module with no behaviour that pickles under another project's class name."""
    home, _, name = path.rpartition(".")
    for package in (home.partition(".")[0], home):
        sys.modules.setdefault(package, types.ModuleType(package))
    block = vars(sys.modules[home]).setdefault(name, type(name, (nn.Module,), {"__module__": home}))()
    for key, value in members.items():
        setattr(block, key, value)
    return block


def block(name, **members):
    return foreign(f"models.common.{name}", **members)


def unit(inputs=8, outputs=8, size=1, stride=1, groups=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return block("Conv", conv=layer, bn=nn.BatchNorm2d(outputs, eps=1e-3), act=nn.SiLU())


def run_unit(unit, x):
    return unit.act(unit.bn(unit.conv(x)))


def yolo(*middle, head="Detect", **head_members):
    layers = [unit(3, 8, 3, 8), *middle]
    detect = foreign(
        f"models.yolo.{head}", m=nn.ModuleList([nn.Conv2d(8, 7, 1)]), nc=2, stride=torch.tensor([8.0]), **head_members
    )
    detect.register_buffer("anchors", torch.tensor([[[1.0, 2.0]]]))
    for layer in layers:
        layer.f = getattr(layer, "f", -1)
    detect.f = [len(middle)]
    return randomize(foreign("models.yolo.Model", model=nn.Sequential(*layers, detect), names={1: "dog", 0: "cat"}))


@pytest.fixture
def save(tmp_path):
    def write(checkpoint, **options):
        torch.save(checkpoint, tmp_path / "model.pt", **options)
        return tmp_path / "model.pt"

    return write


def ghost(inputs=8):
    return block("GhostConv", cv1=unit(inputs, 4), cv2=unit(4, 4, 5, groups=4))


def run_ghost(b, x):
    return torch.cat([y := run_unit(b.cv1, x), run_unit(b.cv2, y)], 1)


def mixed(activation):
    convs = nn.ModuleList(nn.Conv2d(8, 4, size, padding=size // 2) for size in (1, 3))
    return foreign("models.experimental.MixConv2d", m=convs, bn=nn.BatchNorm2d(8), act=activation)


def run_mixed(b, x):
    return b.act(b.bn(torch.cat([b.m[0](x), b.m[1](x)], 1)))


def acon():
    return foreign(
        "utils.activations.AconC", **{name: nn.Parameter(torch.randn(1, 8, 1, 1)) for name in ("p1", "p2", "beta")}
    )


def hard_block():
    partition = collections.defaultdict(list, {0: [2, 6], 1: [6]})
    convs, norms = nn.ModuleList([nn.Conv2d(8, 8, 1), nn.Conv2d(2, 6, 1)]), nn.ModuleList([nn.ReLU(), nn.ReLU()])
    return block("HarDBlock2", conv_layers=convs, bnrelu_layers=norms, links=[[0], [0, 1]], out_partition=partition)


def run_hard_block(b, x):
    both = b.conv_layers[0](x)
    return torch.cat([first := both[:, :2].relu(), (b.conv_layers[1](first) + both[:, 2:]).relu()], 1)


# The blocks that no reference model has, each with its arithmetic.
BLOCKS = {
    "GhostConv": (ghost, run_ghost),
    "GhostBottleneck": (
        lambda: block("GhostBottleneck", conv=nn.Sequential(ghost(), nn.Identity()), shortcut=nn.Identity()),
        lambda b, x: run_ghost(b.conv[0], x) + x,
    ),
    "CrossConv": (
        lambda: block("CrossConv", cv1=unit(), cv2=unit(), add=True),
        lambda b, x: x + run_unit(b.cv2, run_unit(b.cv1, x)),
    ),
    "MixConv2d to v6.0": (lambda: mixed(nn.LeakyReLU(0.1)), lambda b, x: x + run_mixed(b, x)),
    "MixConv2d from v6.1": (lambda: mixed(nn.SiLU()), run_mixed),
    "Contract and Expand": (lambda: nn.Sequential(block("Contract", gain=2), block("Expand", gain=2)), lambda b, x: x),
    "Sum": (
        lambda: foreign(
            "models.experimental.Sum", f=[-1, 0], iter=range(1), weight=True, w=nn.Parameter(torch.ones(1))
        ),
        lambda b, x: x + x * 2 * b.w.sigmoid(),
    ),
    "VoVCSP": (
        lambda: block("VoVCSP", cv1=unit(4, 4), cv2=unit(4, 4), cv3=unit()),
        lambda b, x: run_unit(b.cv3, run_ghost(b, x[:, 4:])),
    ),
    "HarDBlock": (
        lambda: block(
            "HarDBlock", layers=nn.ModuleList([unit(8, 2), unit(10, 6)]), links=[[0], [1, 0]], keepBase=False
        ),
        lambda b, x: torch.cat([y := run_unit(b.layers[0], x), run_unit(b.layers[1], torch.cat([y, x], 1))], 1),
    ),
    "HarDBlock2": (hard_block, run_hard_block),
    "FReLU": (
        lambda: foreign("utils.activations.FReLU", conv=nn.Conv2d(8, 8, 3, 1, 1, groups=8), bn=nn.BatchNorm2d(8)),
        lambda b, x: torch.max(x, b.bn(b.conv(x))),
    ),
    "AconC": (acon, lambda b, x: (b.p1 - b.p2) * x * (b.beta * (b.p1 - b.p2) * x).sigmoid() + b.p2 * x),
    "Hardswish": (nn.Hardswish, lambda b, x: b(x)),
    "SyncBatchNorm": (lambda: nn.SyncBatchNorm(8, eps=0.5), lambda b, x: x / 1.5**0.5),
    "a fused Conv": (lambda: block("Conv", conv=nn.Conv2d(8, 8, 1), act=nn.ReLU()), lambda b, x: b.conv(x).relu()),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks(save, tmp_path, name):
    make, run = BLOCKS[name]
    model = yolo(make())
    export = export_file(save({"model": model}), tmp_path / "model.onnx", size=(64, 32), batch=2)
    images, (stem, middle, detect) = random_images(model_of(export), 2), model.model
    expected = detect.m[0](run(middle, run_unit(stem, torch.from_numpy(images))))
    np.testing.assert_allclose(heads_of(export, images)[0], expected.detach(), atol=1e-5)


@pytest.mark.parametrize("new_container", [True, False])
def test_a_training_checkpoint_from_windows_and_a_gpu(save, monkeypatch, new_container):
    model, average = yolo(unit(), unit()), yolo(unit(), unit()).half()
    average.model[0].conv.weight.data.fill_(0.5)
    optimizer = torch.optim.SGD(model.parameters(), 0.1).state_dict()
    extras = {"opt": {"imgsz": 400, "data": pathlib.PureWindowsPath("C:/data")}, "args": argparse.Namespace(a=1)}
    extras.update(best_fitness=np.array([0.5]), lr=np.float64(0.1), optimizer=optimizer, seen={1, 2})
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
    network = read_model(save({"model": model, "ema": average, **extras}, _use_new_zipfile_serialization=new_container))
    weight = network.module.model[0].conv.weight
    assert weight.dtype == torch.float32 and (weight == 0.5).all()
    assert (network.names, network.size, network.heads[0].anchors) == (["cat", "dog"], (416, 416), [[8, 16]])


def test_the_export_equals_yolov5s_own(exported):
    images = random_images(model_of(exported("yolov5n")))
    ours, theirs = (
        onnxruntime.InferenceSession(path).run(None, {"images": images})[0]
        for path in (exported("yolov5n"), data("models/yolov5n-upstream.onnx"))
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("new_container", [True, False])
@pytest.mark.parametrize("function", [os.system, eval, os.mkdir, pathlib.Path.touch])
def test_nothing_in_a_file_is_run(save, tmp_path, function, new_container):
    marker = tmp_path / "marker"
    argument = {os.system: f"touch {marker}", eval: f"open({str(marker)!r}, 'w')"}.get(function, marker)
    payload = type("Payload", (), {"__reduce__": lambda _: (function, (argument,))})()
    with pytest.raises(YoloEdgeError, match=r"asks to run|no YOLO model|damaged"):
        read_model(save({"model": [payload]}, _use_new_zipfile_serialization=new_container))
    assert not marker.exists()


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: yolo(head="Segment"), "a segmentation model"),
        (lambda: yolo(head="Classify"), "a classification model"),
        (lambda: yolo(reg_max=16), "anchor-free"),
        (lambda: yolo(head="IDetect"), "ends in models.yolo.IDetect"),
        (lambda: yolo(block("C3TR", m=block("TransformerBlock"))), "layer 1 holds models.common.C3TR"),
        (
            lambda: yolo(block("Bottleneck", cv1=unit(), cv2=unit(), add=True, extra=unit())),
            "model.1.extra.* was modified",
        ),
        (lambda: nn.Linear(2, 2), "not a YOLOv5 or ScaledYOLOv4 model"),
        (lambda: yolo().state_dict(), "export_module"),
        (lambda: None, "no YOLO model"),
    ],
)
def test_other_models_are_refused_by_name(save, tmp_path, make, message):
    with pytest.raises(YoloEdgeError, match=message):
        export_file(save({"model": make()}), tmp_path / "model.onnx", size=(32, 32))


@pytest.mark.parametrize("new_container", [True, False])
@pytest.mark.parametrize("share", [0.05, 0.5, 0.99])
def test_a_checkpoint_that_is_cut_short(save, new_container, share):
    path = save({"model": yolo()}, _use_new_zipfile_serialization=new_container)
    os.truncate(path, int(path.stat().st_size * share))
    with pytest.raises(YoloEdgeError, match="damaged or cut short"):
        read_model(path)


def renamed(module, root, prefix=""):
    return {prefix + key.replace("operations", root): value for key, value in module.state_dict().items()}


@pytest.mark.parametrize(
    "root, epsilon, decode, resize",
    [("module_list", 1e-4, "squared", "letterbox"), ("models", 1e-5, "exponential", "stretch")],
)
def test_state_dicts_follow_the_project_that_saved_them(save, tmp_path, root, epsilon, decode, resize):
    (tmp_path / "model.cfg").write_text(cfg(conv() + "[route_lhalf]\nlayers=-1"))
    module = randomize(build_network(read_cfg(tmp_path / "model.cfg"), Dialect(epsilon)).module)
    state = {**renamed(module, root, "module."), f"module.{root}.0.total_ops": torch.zeros(1)}
    export = export_file(save({"model": state}), tmp_path / "model.onnx")
    model = model_of(export)
    assert (model.heads[0].decode, model.resize, model.nms.kind) == (decode, resize, "iou")
    images = random_images(model)
    np.testing.assert_allclose(heads_of(export, images)[0], module(torch.from_numpy(images))[0].detach(), atol=2e-6)

    (tmp_path / "model.cfg").write_text(cfg(conv(10)))
    with pytest.raises(YoloEdgeError, match=rf"does not fit .*model.cfg: {root}.1.0 is"):
        read_model(tmp_path / "model.pt")


def test_tianxiaomos_yolov4_needs_no_cfg(save):
    module = randomize(build_network(parse_cfg(yolov4_cfg(2), "YOLOv4"), Dialect()).module)
    first_head = next(key for key in module.state_dict() if key.endswith(".0.bias")).removesuffix("bias")
    state = {
        key.replace(first_head, "head.conv2.conv.0.").replace("operations", "down1"): value
        for key, value in module.state_dict().items()
    }
    network, images = read_model(save(state)), torch.rand(1, 3, 32, 32)
    assert (network.class_count, network.size, network.nms.multi_label) == (2, (608, 608), False)
    torch.testing.assert_close(network.module.eval()(images), module(images))


def test_the_built_in_yolov4_is_darknets():
    ours, theirs = (
        build_network(sections, Dialect())
        for sections in (parse_cfg(yolov4_cfg(80), "YOLOv4"), read_cfg(data("models/darknet/yolov4.cfg")))
    )
    weights = copy.copy(randomize(theirs.module).state_dict())
    ours.module.load_state_dict(dict(zip(ours.module.state_dict(), weights.values(), strict=True)))
    images = torch.rand(1, 3, 64, 32)
    torch.testing.assert_close(ours.module.eval()(images), theirs.module(images), rtol=0, atol=0)
    assert [head.anchors for head in ours.heads] == [head.anchors for head in theirs.heads]
