"""PyTorch checkpoints, saved here under the class names that the training repositories use."""

import argparse
import collections
import copy
import os
import pathlib
import zipfile

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from tests.export.models import HEAD, cfg, conv, heads_of, model_of, random_images, randomize
from tests.export.pickles import assert_block_computes, block, call, foreign, run_unit, unit, yolo
from tests.support import data
from yolo_edge import YoloEdgeError
from yolo_edge.export import export_file
from yolo_edge.export.readers.choice import read_model
from yolo_edge.export.readers.darknet.cfg import parse_cfg, read_cfg
from yolo_edge.export.readers.darknet.graph import build_network
from yolo_edge.export.readers.darknet.layers import Dialect
from yolo_edge.export.readers.pytorch.yolov4_layout import yolov4_cfg

pytestmark = pytest.mark.filterwarnings("ignore:Couldn.t retrieve source code")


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
def test_blocks(save, name):
    assert_block_computes(save, *BLOCKS[name])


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
@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("function", [os.system, eval, os.mkdir, pathlib.Path.touch])
def test_nothing_in_a_file_is_run(save, tmp_path, function, new_container, protocol):
    marker = tmp_path / "marker"
    argument = {os.system: f"touch {marker}", eval: f"open({str(marker)!r}, 'w')"}.get(function, marker)
    payload = type("Payload", (), {"__reduce__": lambda _: (function, (argument,))})()
    with pytest.raises(YoloEdgeError, match=r"asks to run|no YOLO model|more than plain data"):
        read_model(save({"model": [payload]}, pickle_protocol=protocol, _use_new_zipfile_serialization=new_container))
    assert not marker.exists()


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: yolo(head="Segment"), "a segmentation model"),
        (lambda: yolo(head="Classify"), "a classification model"),
        (lambda: yolo(head="IKeypoint"), "a pose model"),
        (lambda: yolo(head="IBin"), "ends in models.yolo.IBin.*yolo-export THEIRS.onnx"),
        (lambda: yolo(extra=unit()), "ends in models.yolo.Detect"),
        (lambda: yolo(block("Concat", d=1, w=nn.Parameter(torch.ones(2)))), r"added weight \(w\) in layer 1"),
        (lambda: yolo(block("C3TR", m=block("TransformerBlock"))), "models.common.C3TR in layer 1.*THEIRS.onnx"),
        (
            lambda: yolo(block("Bottleneck", cv1=unit(), cv2=unit(), add=True, extra=unit())),
            "model.1.extra.* was modified",
        ),
        (lambda: nn.Linear(2, 2), "not a YOLO model of a known layout"),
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
    options = {"decode": decode} if root == "module_list" else {}
    export = export_file(save({"model": state}), tmp_path / "model.onnx", **options)
    model = model_of(export)
    assert (model.heads[0].decode, model.resize, model.nms.kind) == (decode, resize, "iou")
    images = random_images(model)
    np.testing.assert_allclose(heads_of(export, images)[0], module(torch.from_numpy(images))[0].detach(), atol=2e-6)

    (tmp_path / "model.cfg").write_text(cfg(conv(10)))
    with pytest.raises(YoloEdgeError, match=rf"does not fit .*model.cfg: {root}.1.0 is"):
        read_model(tmp_path / "model.pt")


def port_state(tmp_path, layer_name, epsilon, head):
    (tmp_path / "model.cfg").write_text(cfg(head=head))
    module = randomize(build_network(read_cfg(tmp_path / "model.cfg"), Dialect(epsilon)).module)
    state = {}
    for key, tensor in module.state_dict().items():
        _, index, step, name = key.split(".")
        state[f"module_list.{index}.{layer_name.format(index) if step == '0' else 'norm'}.{name}"] = tensor
    return module, state


@pytest.mark.parametrize("layer_name, epsilon", [("conv_{}", 1e-5), ("Conv2d", 1e-4)])
@pytest.mark.parametrize("decode, scale_xy", [("exponential", 1), ("squared", 2)])
def test_a_ports_decode_is_never_guessed(save, tmp_path, layer_name, epsilon, decode, scale_xy):
    module, state = port_state(tmp_path, layer_name, epsilon, HEAD + "scale_x_y=1.05")
    with pytest.raises(YoloEdgeError, match=r"--decode squared for ScaledYOLOv4.*exponential for ultralytics/yolov3"):
        export_file(save(state), tmp_path / "model.onnx")
    export = export_file(save(state), tmp_path / "model.onnx", decode=decode)
    assert [(head.decode, head.scale_xy) for head in model_of(export).heads] == [(decode, scale_xy)]
    images = random_images(model_of(export))
    np.testing.assert_allclose(heads_of(export, images)[0], module(torch.from_numpy(images))[0].detach(), atol=2e-6)


@pytest.mark.parametrize("layer_name, scale_xy", [("conv_{}", 1), ("Conv2d", 2)])
def test_new_coords_settles_a_ports_decode(save, tmp_path, layer_name, scale_xy):
    _, state = port_state(tmp_path, layer_name, 1e-4, HEAD.replace("linear", "logistic") + "new_coords=1")
    (head,) = read_model(save(state)).heads
    assert (head.decode, head.scale_xy) == ("squared", scale_xy)


def test_a_cfg_that_would_be_ignored_is_refused(save, tmp_path):
    with pytest.raises(YoloEdgeError, match="needs no cfg"):
        read_model(save({"model": yolo()}), cfg=tmp_path / "model.cfg")


def test_one_changed_bit_of_a_weight_is_refused(save):
    model = yolo()
    path = save({"model": model})
    content = bytearray(path.read_bytes())
    content[content.index(model.model[0].conv.weight.detach().numpy().tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(YoloEdgeError, match=r"is damaged.*fails its CRC"):
        read_model(path)


@pytest.mark.parametrize(
    "members, message",
    [
        (lambda: {"data.pkl": b"N" * 3_000_000}, "over 2,000,000 operations"),
        (lambda: {"data.pkl": b"Nr\xff\xff\xff\x7f."}, "over 2,000,000 operations"),
        (lambda: {"data.pkl": b"".join(b"ca\n%d\n" % n for n in range(10_001)) + b"."}, "over 10,000 classes"),
        (lambda: {"data.pkl": b"N.", "data/0": bytes(100 << 20)}, "unpacks to 100 MB"),
        (lambda: {"data.pkl": b"N.", "DATA.pkl": b"N."}, "two pickles"),
    ],
)
def test_an_archive_past_the_limits(tmp_path, members, message):
    with zipfile.ZipFile(tmp_path / "model.pt", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members().items():
            archive.writestr(f"model/{name}", content)
    with pytest.raises(YoloEdgeError, match=message):
        read_model(tmp_path / "model.pt")


def pickle_alone(path, content):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", content)
    return path


@pytest.mark.parametrize(
    "content",
    [
        b"ctorch.nn.modules.activation\nReLU\n)\x81}b)R.",  # calls a layer that it has restored
        b"ctorch.nn.modules.activation\nReLU\nN}Vforward\nNs\x86b.",  # sets an attribute of the layer's class
    ],
)
def test_a_pickle_reaches_no_real_layer(tmp_path, monkeypatch, content):
    monkeypatch.setattr(nn.ReLU, "__call__", lambda *_: pytest.fail("the layer ran"))
    with pytest.raises(YoloEdgeError):
        read_model(pickle_alone(tmp_path / "model.pt", content))
    assert callable(nn.ReLU.forward)


@pytest.mark.parametrize("new_container", [True, False])
def test_a_changed_pickle_is_read_or_refused_in_words(save, new_container):
    path, random = save({"model": yolo()}, _use_new_zipfile_serialization=new_container), np.random.default_rng(0)
    original, refused = path.read_bytes(), 0
    for _ in range(200):
        content = np.frombuffer(original, np.uint8).copy()
        content[random.integers(len(content), size=2)] = random.integers(256, size=2)
        path.write_bytes(content)
        try:
            read_model(path)
        except YoloEdgeError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize("change", [lambda state: state.update(_modules=True), lambda state: state.pop("in_channels")])
def test_a_layer_with_a_wrong_or_missing_member_is_refused_in_words(save, change):
    model = yolo()
    change(vars(model.model[0].conv))
    with pytest.raises(YoloEdgeError, match="differs from the standard one"):
        read_model(save({"model": model}))


def nested(width, depth):
    layer = nn.Identity()
    for _ in range(depth):
        layer = nn.Sequential(*[layer] * width)
    return layer


def with_last(model, **members):
    vars(model.model[-1]).update(members)
    return model


@pytest.mark.parametrize("new_container", [True, False])
@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: {"weight": torch.zeros(1).expand(1 << 28)}, "unpacks to 1024 MB"),
        (lambda: [call(bytearray, 1 << 28)], "bytearray"),
        (lambda: [call(nn.Conv2d, 4096, 4096, 3)], "constructor"),
        (lambda: yolo(nested(2, 40)), "over 100,000 blocks"),
        (lambda: yolo(nested(1, 60)), "nested over 50 deep"),
        (lambda: with_last(yolo(), nc=10**7), "1 to 100,000 classes"),
    ],
)
def test_a_small_file_that_asks_for_much(save, make, message, new_container):
    with pytest.raises(YoloEdgeError, match=message):
        read_model(save({"model": make()}, _use_new_zipfile_serialization=new_container))


def test_control_characters_in_a_checkpoints_names_are_escaped(save, tmp_path):
    model = yolo()
    model.names = ["\x1b[2Jcat", "d\no\x9bg"]
    export = export_file(save({"model": model}), tmp_path / "model.onnx", size=(32, 32))
    assert model_of(export).names == (r"\x1b[2Jcat", r"d\no\x9bg")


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
