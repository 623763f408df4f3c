"""Darknet's files: the grammar, each layer's arithmetic, and what is refused."""

import logging
import random
import re
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.export.models import HEAD, cfg, conv, darknet_files, heads_of, model_of, random_images, randomize
from tests.opencv_darknet import run_in_opencv
from tests.support import SAMPLE
from yolo_edge import YoloEdgeError
from yolo_edge.export import export_file
from yolo_edge.export.options import Options, describe_whole
from yolo_edge.export.readers.choice import read_model
from yolo_edge.export.readers.darknet.cfg import parse_cfg, read_cfg
from yolo_edge.export.readers.darknet.graph import build_network
from yolo_edge.export.readers.darknet.layers import Dialect

SAMPLE_CFG = (SAMPLE / "shapes.cfg").read_text()


def outline(sections):
    with torch.device("meta"):
        network = build_network(sections, Dialect())
    return describe_whole(network, Options()), repr(network.module)


def messy(text, random):
    lines = []
    for line in text.splitlines():
        if "=" in line and not line.startswith("#"):
            key, value = line.split("=")
            value = value.replace(",", random.choice([",", " , ", ",\t"])).replace("0.6", random.choice([".6", "0.6f"]))
            ending = random.choice(["", " ", "\t"] if key == "activation" else ["", " # a=b, c", " ;note"])
            value += "," * (key == "anchors")
            line = random.choice(["", "  "]) + key + random.choice(["=", " = "]) + value + ending
            line += random.choice(["", f"\n{key}={value}", "\n; größe=1", "\n#[yolo]"])
        line = line.replace("[convolutional]", random.choice(["[conv]", "[convolutional] "]))
        lines += [line.replace("[net]", "[network]").replace("[maxpool]", "[max]")] * bool(
            line or random.random() < 0.5
        )
    return "".join(line + random.choice(["\n", "\r\n"]) for line in lines).rstrip()


@pytest.mark.parametrize("seed", range(12))
def test_a_cfg_as_people_save_it_reads_as_a_clean_one(tmp_path, seed):
    encoding = ("utf-8", "utf-8-sig", "cp1252", "utf-16")[seed % 4]
    (tmp_path / "messy.cfg").write_bytes(messy(SAMPLE_CFG, random.Random(seed)).encode(encoding))
    assert outline(read_cfg(tmp_path / "messy.cfg")) == outline(read_cfg(SAMPLE / "shapes.cfg"))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_a_damaged_cfg_reads_or_is_refused_but_never_crashes(data):
    lines = SAMPLE_CFG.splitlines()
    values = st.sampled_from(["", "0", "-1", "2", "7", "999999999", "1e99", "1,2", ",", "x", "-40", "²"]) | st.text(
        max_size=3
    )
    keys = st.sampled_from(["groups", "group_id", "stride", "size", "from", "layers", "share_index", "num", "padding"])
    for index in data.draw(st.lists(st.integers(0, len(lines) - 1), min_size=1, max_size=3)):
        own_key = lines[index].partition("=")[0]
        line = st.builds("{}={}".format, keys | st.just(own_key), values) | st.sampled_from(
            ["", "[yolo]", "[sam]", "[avg]"]
        )
        lines[index] = data.draw(line)
    try:
        assert outline(parse_cfg("\n".join(lines), "test.cfg"))[0].heads
    except YoloEdgeError as error:
        assert "\n" not in str(error)


def test_darknets_defaults_and_the_first_of_two_keys(caplog):
    text = "[net]\nwidth=32\nheight=64\nwidth=96\n[conv]\nfilters=25\nsizee=3\n[yolo]\nanchors=1.5,2\nnms_kind=best"
    model, layers = outline(parse_cfg(text, "test.cfg"))
    assert (model.width, len(model.names), model.nms.kind, model.resize) == (32, 20, "iou", "stretch")
    assert "kernel_size=(1, 1)" in layers
    assert all(
        words in caplog.text for words in ("line 4: width is set twice", "line 7: Darknet ignores sizee", "best")
    )


@pytest.mark.parametrize(
    "keys, kind, beta",
    [("", "iou", 0.6), ("nms_kind=greedynms\nbeta_nms=1", "diou", 0.6), ("nms_kind=diounms\nbeta_nms=1", "diou", 1)],
)
def test_the_nms_rule(keys, kind, beta):
    assert outline(parse_cfg(cfg() + keys, "test.cfg"))[0].nms[:3] == (kind, beta, True)


SQUEEZE = "[avgpool]\n[convolutional]\nfilters=8\nsize=1\nactivation=logistic\n[scale_channels]\nfrom=-3"
OPENCV_CASES = {
    "groups": conv(8, extra="groups=2") + conv(8, stride=2, extra="groups=8"),
    "activations": "".join(conv(activation=name) for name in ("mish", "swish", "relu", "logistic", "tanh")),
    "uneven pools": "[maxpool]\nsize=2\nstride=1\n[maxpool]\nsize=3\nstride=2\n[maxpool]\nsize=2\nstride=2",
    "route groups": conv(12) + "[route]\nlayers=-1\ngroups=2\ngroup_id=1",
    "unequal shortcuts": conv(4)
    + "[shortcut]\nfrom=-2\nactivation=linear\n"
    + conv(12)
    + "[shortcut]\nfrom=-2\nactivation=leaky",
    "squeeze and excitation": SQUEEZE,
    "attention": conv(activation="logistic") + "[sam]\nfrom=-2",
    "upsample": conv(stride=2) + conv(stride=2) + "[upsample]\nstride=4",
    "old reorg": "[reorg]\nstride=2",
}


@pytest.mark.parametrize("case", OPENCV_CASES)
def test_layers_agree_with_opencv(tmp_path, case):
    weights = darknet_files(tmp_path, cfg(OPENCV_CASES[case]))
    export = export_file(weights, tmp_path / "model.onnx", batch=2)
    images = random_images(model_of(export))
    expected, _ = run_in_opencv(tmp_path / "model.cfg", weights, images)
    np.testing.assert_allclose(heads_of(export, images)[0], expected, atol=2e-4)


def layer_of(section, *earlier):
    """The operation of a section that follows the first convolution and `earlier`."""
    network = build_network(parse_cfg(cfg("".join(earlier) + section), "test.cfg"), Dialect())
    return randomize(network.module).operations[1 + len(earlier)]


@pytest.mark.parametrize("kind", ["per_feature", "per_channel"])
@pytest.mark.parametrize("normalization", ["relu", "softmax"])
def test_weighted_shortcuts(tmp_path, kind, normalization):
    section = f"[shortcut]\nfrom=-2,-3\nweights_type={kind}\nweights_normalization={normalization}"
    layer, inputs = layer_of(section, conv(12), conv(8)), [torch.rand(1, channels, 2, 2) for channels in (8, 12, 8)]
    raw = layer.w.detach().numpy()
    shares = np.maximum(raw, 0.001) if normalization == "relu" else np.exp(raw - raw.max(axis=0))
    expected = sum(
        x.numpy()[:, :8] * (share / (1e-4 + shares.sum(axis=0)))[:, None, None] for x, share in zip(inputs, shares)
    )
    np.testing.assert_allclose(layer(*inputs).detach(), expected, atol=1e-6)
    weights = darknet_files(tmp_path, cfg(conv(12) + conv(8) + section))
    np.testing.assert_array_equal(read_model(weights).module.operations[3].w.detach(), raw)
    export_file(weights, tmp_path / "model.onnx")


def test_a_grouped_route_takes_its_share_of_each_input():
    a, b = torch.rand(1, 12, 2, 2), torch.rand(1, 8, 2, 2)
    route = layer_of("[route]\nlayers=-1,0\ngroups=2\ngroup_id=1", conv(12))
    assert torch.equal(route(a, b), torch.cat([a[:, 6:], b[:, 4:]], 1))


def test_reorg3d_stacks_columns_fastest():
    x = torch.arange(8 * 4 * 6.0).view(1, 8, 4, 6)
    out = layer_of("[reorg3d]\nstride=2")(x)
    for row, column in np.ndindex(2, 2):
        assert torch.equal(out[:, (2 * row + column) * 8 :][:, :8], x[..., row::2, column::2])


def test_a_local_average_leaves_padding_out():
    assert torch.equal(layer_of("[local_avgpool]\nsize=2\nstride=1")(torch.ones(1, 8, 3, 3)), torch.ones(1, 8, 3, 3))


def test_shared_and_dilated_convolutions(tmp_path):
    weights = darknet_files(tmp_path, cfg(conv() + conv(extra="share_index=1\ndilation=2")))
    first, second = read_model(weights).module.operations[1:3]
    assert first[0].weight is second[0].weight and first[1].running_var is second[1].running_var
    assert second[0].padding == (2, 2)
    export_file(weights, tmp_path / "model.onnx")


def test_one_channel_and_unequal_strides(tmp_path):
    weights = darknet_files(tmp_path, cfg(conv(extra="stride_x=2\nstride_y=1"), net="channels=1\nletter_box=1"))
    model = model_of(export_file(weights, tmp_path / "model.onnx"))
    assert (model.channels, model.resize, model.heads[0].stride) == (1, "darknet-letterbox", (2, 1))


def test_new_coords_takes_one_sigmoid_with_either_kind_of_cfg(tmp_path):
    heads = []
    for activation in ("logistic", "linear"):
        weights = darknet_files(tmp_path, cfg(head=HEAD.replace("linear", activation) + "new_coords=1"))
        export = export_file(weights, tmp_path / "model.onnx")
        heads += heads_of(export, random_images(model_of(export)))
    np.testing.assert_array_equal(*heads)


@pytest.mark.parametrize(
    "text, message",
    [
        (cfg("[lstm]"), r"line 14: the layer \[lstm\] is not supported"),
        (cfg(conv(extra="antialiasing=1")), "line 21: antialiasing"),
        (cfg(conv(extra="xnor=1")), "line 21: xnor"),
        (cfg(conv(activation="stair")), "line 20: the activation 'stair'"),
        (cfg(conv(activation="mish # was leaky")), "line 20: Darknet .* runs relu in place of mish"),
        (cfg("[route]\nlayers=5"), "line 15: layers names a layer outside"),
        (cfg(conv(stride=2) + "[route]\nlayers=-1,-2"), "widths or heights differ"),
        (cfg().replace("classes=2", "classes=3"), "need filters=16"),
        (cfg().replace("mask=0,1", "mask=1,2"), "beyond the 2 pairs"),
        (cfg() + "scale_x_y=1,05", "decimal comma"),
        (cfg(conv(filters=999999999)), "too large"),
        (cfg(net="width=800000"), "too large"),
        (cfg("[upsample]\nstride=5000\n" + conv(stride=5000)), "too large"),
        (cfg(head=""), r"no \[yolo\]"),
        ("<!DOCTYPE html><html>", "a web page"),
        ("classes=2\nnames=obj.names", "line 1: expected"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name_and_line(text, message):
    with pytest.raises(YoloEdgeError, match=message):
        outline(parse_cfg(text, "test.cfg"))


def test_a_huge_cfg_is_refused_by_the_size_of_its_weights(tmp_path):
    weights = darknet_files(tmp_path, cfg())
    (tmp_path / "model.cfg").write_text(cfg(conv(filters=14000) * 50))
    with pytest.raises(YoloEdgeError, match=r"needs 345,7\d\d,\d\d\d,\d\d\d"):
        read_model(weights)


@pytest.fixture
def sample(tmp_path):
    for suffix in ("cfg", "names", "weights"):
        shutil.copy(SAMPLE / f"shapes.{suffix}", tmp_path)
    return tmp_path / "shapes.weights"


def test_the_short_header_of_old_files(sample):
    expected = read_model(sample).module.state_dict()
    sample.write_bytes(np.array([0, 1, 0, 0], "<i4").tobytes() + sample.read_bytes()[20:])
    torch.testing.assert_close(read_model(sample).module.state_dict(), expected)


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda content: content[:-4], "cut short"),
        (lambda content: content + bytes(4), "belongs to another cfg"),
        (lambda content: b"", "empty"),
        (lambda content: content[:5], "cut short"),
        (lambda content: b"\n<!DOCTYPE html>", "a web page"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda content: content[:-4] + np.float32("nan").tobytes(), "NaN"),
    ],
)
def test_damaged_weights_are_refused_with_the_cause(sample, damage, message):
    sample.write_bytes(damage(sample.read_bytes()))
    with pytest.raises(YoloEdgeError, match=message):
        export_file(sample, sample.with_suffix(".onnx"))


@pytest.mark.parametrize(
    "weights, config, names",
    [
        ("shapes_best.weights", "shapes.cfg", "obj.names"),
        ("a.weights", "b.cfg.txt", "a.names"),
        ("A_9000.weights", "a.CFG", "a.names"),
    ],
)
def test_the_cfg_and_names_are_found(sample, weights, config, names):
    for suffix, name in ((".weights", weights), (".cfg", config), (".names", names)):
        sample.with_suffix(suffix).rename(sample.with_name(name))
    sample.with_name("other.names").write_text("one\ntwo\n")
    assert read_model(sample.with_name(weights)).names == ["circle", "square", "triangle"]


def test_nothing_is_guessed_among_several_files(sample, caplog):
    for name in ("a", "b"):
        for suffix in (".cfg", ".names"):
            shutil.copy(sample.with_suffix(suffix), sample.with_name(name + suffix))
    weights = sample.rename(sample.with_name("mine.weights"))
    with pytest.raises(YoloEdgeError, match="--cfg"):
        read_model(weights)
    with caplog.at_level(logging.WARNING):
        assert read_model(weights, cfg=sample.with_suffix(".cfg")).names == ["0", "1", "2"]
    assert "--names" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["a b\r\nc, d \r\n猫\r\n\r\n", "a b\nc, d\n猫"])
def test_names_as_people_save_them(sample, encoding, text):
    sample.with_suffix(".names").write_bytes(text.encode(encoding))
    assert read_model(sample).names == ["a b", "c, d", "猫"]


@pytest.mark.parametrize(
    "content, message",
    [
        (b"a\nb\n", "2 names, but the model has 3"),
        (b"a\n\nb\nc", "line 2: a blank"),
        (b"a\nb\n\xe9", "line 3: this is not UTF-8"),
    ],
)
def test_wrong_names_are_refused(sample, content, message):
    sample.with_suffix(".names").write_bytes(content)
    with pytest.raises(YoloEdgeError, match=re.escape(message)):
        read_model(sample)


@pytest.mark.parametrize(
    "body, message", [("[dropout]\n" * 5000, "over 4096 layers"), ("[route]\nlayers=-1,-1\n" * 40, "channels end at")]
)
def test_a_cfg_past_the_limits(tmp_path, body, message):
    with pytest.raises(YoloEdgeError, match=message):
        darknet_files(tmp_path, cfg(body))
