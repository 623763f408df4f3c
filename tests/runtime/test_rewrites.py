"""Each rewrite for the CPU changes what it should, and no logit by more than rounding."""

import collections

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.export.models import heads_of, randomize, run_graph
from yolo_edge.export import AnchorFreeSpec, HeadSpec, export_module
from yolo_edge.model import description
from yolo_edge.model.onnx_file import without_decode
from yolo_edge.runtime.frames import as_frame
from yolo_edge.runtime.host.heads import WholeHeads
from yolo_edge.runtime.host.preprocess import PackedPreprocessor, Preprocessor
from yolo_edge.runtime.ort.backend import head_reader
from yolo_edge.runtime.ort.rewrites import rewrite_for_cpu, winograd

WIDTH, HEIGHT = 48, 24
HEAD = 14  # two anchors of two classes


class Network(nn.Module):
    def __init__(self, function, layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


@pytest.fixture
def rewritten(tmp_path):
    """The ends and the count of each operator, after comparing every logit of two images with the export's."""

    def check(function, *layers, strides=(1,), channels=3, bins=None):
        specs = [AnchorFreeSpec(stride, bins) if bins else HeadSpec(stride, [(5, 6), (9, 12)]) for stride in strides]
        options = {"heads": specs, "names": ["a", "b"], "size": (WIDTH, HEIGHT), "channels": channels, "batch": 2}
        export = export_module(randomize(Network(function, layers)), tmp_path / "model.onnx", **options)
        content, (model, *_) = description.load(export)
        network = without_decode(content, model, keep_shapes=True)
        ends = rewrite_for_cpu(network, model)

        random = np.random.default_rng(0)
        frames = [as_frame(random.integers(0, 256, (*shape, 3), np.uint8)) for shape in ((20, 90), (50, 40))]
        images = (PackedPreprocessor if ends.packed else Preprocessor)(model)(frames)
        outputs, heads = run_graph(network.SerializeToString(), images), heads_of(export, Preprocessor(model)(frames))
        read, read_whole = head_reader(model, ends), WholeHeads(model.layout)
        for own_outputs, own_heads in zip(zip(*outputs), zip(*heads), strict=True):
            gates = np.sort(model.layout.rows(own_heads)[:, model.layout.gate_channels].max(axis=1))
            highest = gates[-40:]
            gap = np.diff(highest).argmax()
            few = 1 / (1 + np.exp(-highest[gap : gap + 2].mean() - 0.01))  # the readers allow a margin of 0.01
            for conf in (0, few, 1):
                (cells, logits), (expected_cells, expected) = read(own_outputs, conf), read_whole(own_heads, conf)
                np.testing.assert_array_equal(cells, expected_cells)
                np.testing.assert_allclose(logits, expected, rtol=1e-5, atol=1e-5)
        return ends, collections.Counter(node.op_type for node in network.graph.node)

    return check


def pointwise(inputs, outputs=HEAD, **options):
    return nn.Conv2d(inputs, outputs, 1, **options)


def test_mish_needs_no_softplus_even_where_its_exponential_overflows(rewritten):
    def block(x, stem, head):
        return [head(functional.mish((stem(x) - 0.1) * 500) / 500)]

    _, counts = rewritten(block, nn.Conv2d(3, 16, 3, padding=1), pointwise(16))
    assert (counts["Softplus"], counts["Tanh"], counts["Exp"]) == (0, 0, 1)


def test_a_gate_made_from_another_tensor_is_not_mish(rewritten):
    def block(x, a, b, head):
        return [head(a(x) * torch.tanh(functional.softplus(b(x))))]

    assert rewritten(block, pointwise(3, 4), nn.Conv2d(3, 4, 3, padding=1), pointwise(4))[1]["Softplus"] == 1


def joined(join, activation=functional.silu):
    def block(x, fine, coarse, mix, head):
        x = functional.silu(fine(x))
        return [head(activation(mix(join(x, functional.mish(coarse(x))))))]

    return block, nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 5, 3, 2, 1)


def doubled(x, mode="nearest"):
    return functional.interpolate(x, scale_factor=2, mode=mode)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    "join, width",
    [
        (lambda x, y: torch.cat([doubled(y), x], 1), 21),
        (lambda x, y: torch.cat([x, doubled(y, "bilinear")], 1), 21),
        (lambda x, y: torch.cat([x, doubled(y), functional.max_pool2d(x, 3, 1, 1), x], 1), 53),
    ],
)
def test_a_concat_before_a_pointwise_convolution_dissolves(rewritten, join, width, bias):
    _, counts = rewritten(*joined(join), pointwise(width, 16, bias=bias), pointwise(16))
    assert counts["Concat"] == 1  # of the objectness


@pytest.mark.parametrize("size, commutes", [({"scale_factor": 2}, True), ({"size": (HEIGHT, WIDTH)}, False)])
def test_only_an_upsampling_by_scales_moves_behind_the_convolution(rewritten, tmp_path, size, commutes):
    rewritten(
        *joined(lambda x, y: torch.cat([functional.interpolate(y, **size), x], 1)), pointwise(21, 8), pointwise(8)
    )
    content, (model, *_) = description.load(tmp_path / "model.onnx")
    network = without_decode(content, model)
    rewrite_for_cpu(network, model)
    nodes = onnx.load_from_string(network.SerializeToString()).graph.node
    (resize,) = [node for node in nodes if node.op_type == "Resize"]
    assert [node.op_type == "Conv" for node in nodes if resize.input[0] in node.output] == [commutes]


@pytest.mark.parametrize(
    "join, mix, activation",
    [
        (lambda x, y: torch.cat([doubled(y), x], 1), nn.Conv2d(21, 8, 3, padding=1), functional.silu),
        (lambda x, y: torch.cat([doubled(y), x], 1), pointwise(21, 8), functional.leaky_relu),
        (lambda x, y: torch.cat([x, x * x], 1), pointwise(32, 8, groups=2), functional.silu),
        (lambda x, y: torch.cat([doubled(y), x[:, 3:]], 1), pointwise(18, 8), functional.silu),
        (lambda x, y: torch.cat([y, y * y], 2).repeat(1, 1, 1, 2), pointwise(5, 8), functional.silu),
    ],
    ids=["3x3", "leaky", "groups", "sliced", "rows"],
)
def test_other_concats_stay(rewritten, join, mix, activation):
    assert rewritten(*joined(join, activation), mix, pointwise(8))[1]["Concat"] == 2


def test_a_part_that_broadcasting_widens_keeps_its_concat(rewritten):
    def block(x, stem, gate, mix, head):
        x = stem(x)
        return [head(functional.silu(mix(torch.cat([gate(x) * x, x], 1))))]

    layers = nn.Conv2d(3, 4, 3, padding=1), pointwise(4, 1), pointwise(8, 8), pointwise(8)
    assert rewritten(block, *layers)[1]["Concat"] == 2


@pytest.mark.parametrize("seed", range(8))
def test_any_plain_first_convolution_reads_packed_pixels(rewritten, seed):
    random = np.random.default_rng(seed)
    channels, strides, margins = (1 if seed % 4 == 3 else 3), random.integers(1, 4, 2), random.integers(0, 3, 2)
    sizes, strides, margins = (tuple(pair.tolist()) for pair in (strides + 2 * margins, strides, margins))
    layers = nn.Conv2d(channels, 16, sizes, strides, margins, bias=bool(seed % 2)), pointwise(16)
    ends, _ = rewritten(lambda x, a, head: [head(a(x).relu())], *layers, strides=[strides[::-1]], channels=channels)
    assert ends.packed


@pytest.mark.parametrize(
    "first, stem",
    [
        (lambda x, stem: stem(x), nn.Conv2d(3, 3, 3, padding=1, groups=3)),
        (lambda x, stem: stem(x), nn.Conv2d(3, 3, 3, padding=2, dilation=2)),
        (lambda x, stem: stem(x), nn.Conv2d(3, 3, 3, padding="same")),
        (lambda x, stem: stem(x) + x, nn.Conv2d(3, 3, 3, padding=1)),
        (lambda x, stem: stem(x - 0.5), nn.Conv2d(3, 3, 3, padding=1)),
    ],
    ids=["groups", "dilation", "auto_pad", "second reader", "normalised"],
)
def test_other_inputs_stay_as_planes(rewritten, first, stem):
    assert not rewritten(lambda x, stem, head: [head(first(x, stem).relu())], stem, pointwise(3))[0].packed


def test_heads_may_read_the_input_share_features_feed_each_other_or_lack_a_bias(rewritten):
    def block(x, stem, a, b, c, d):
        features = stem(x).relu()
        return [first := a(features), b(features), c(first), d(x)]

    layers = nn.Conv2d(3, 8, 3, padding=1), pointwise(8), pointwise(8, bias=False), pointwise(HEAD), pointwise(3)
    assert len(rewritten(block, *layers, strides=[1] * 4)[0].predictors) == 4


@pytest.mark.parametrize("other", [nn.Conv2d(8, HEAD, 3, padding=1), nn.Sequential(pointwise(8), nn.Tanh())])
def test_a_head_that_does_not_end_in_a_pointwise_convolution_is_computed_whole(rewritten, other):
    def block(x, stem, a, b):
        return [a(features := stem(x).relu()), b(features)]

    assert not rewritten(block, nn.Conv2d(3, 8, 3, padding=1), pointwise(8), other, strides=[1, 1])[0].predictors


@pytest.fixture
def pairs_rows(rewritten, monkeypatch):
    """Whether a convolution between a stem and a head is rewritten. The stem's stride sets its input's size."""
    monkeypatch.setattr("platform.machine", lambda: "x86_64")

    def check(conv, stride=(1, 1), min_pixels=1):
        monkeypatch.setattr(winograd, "_MIN_PIXELS", min_pixels)
        layers = nn.Conv2d(3, conv.in_channels, stride, stride), conv, pointwise(conv.out_channels)
        strides = [(stride[1] * conv.stride[1], stride[0] * conv.stride[0])]
        return rewritten(lambda x, a, b, head: [head(b(a(x).relu()).relu())], *layers, strides=strides)[1]["Sub"] == 1

    return check


@pytest.mark.parametrize("seed", range(6))
def test_a_wide_3x3_convolution_pairs_its_rows(pairs_rows, seed):
    random = np.random.default_rng(seed)
    stride = (1, 2, 3, 4, 6, 12)[seed], int(random.choice([1, 3, 8, 24]))
    assert pairs_rows(nn.Conv2d(*random.integers(128, 150, 2).tolist(), 3, padding=1, bias=bool(seed % 2)), stride)


@pytest.mark.parametrize(
    "conv, stride",
    [
        (nn.Conv2d(128, 128, 3, padding=1), (8, 4)),
        (nn.Conv2d(128, 64, 3, padding=1), (4, 4)),
        (nn.Conv2d(128, 128, 3, 2, 1), (2, 2)),
        (nn.Conv2d(128, 128, 3, padding=2, dilation=2), (4, 4)),
        (nn.Conv2d(256, 256, 3, padding=1, groups=2), (4, 4)),
        (nn.Conv2d(128, 128, 3, padding=1, padding_mode="reflect"), (4, 4)),
    ],
    ids=["odd rows", "narrow", "stride", "dilation", "groups", "padded already"],
)
def test_other_convolutions_keep_their_rows(pairs_rows, conv, stride):
    assert not pairs_rows(conv, stride)


@pytest.mark.parametrize("stride, paired", [((1, 2), True), ((2, 2), False)])
def test_only_a_large_image_pairs_its_rows(pairs_rows, stride, paired):
    assert pairs_rows(nn.Conv2d(128, 128, 3, padding=1), stride, winograd._MIN_PIXELS) == paired


def test_rows_are_not_paired_on_arm(pairs_rows, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert not pairs_rows(nn.Conv2d(128, 128, 3, padding=1))


def test_rows_are_not_paired_where_the_graph_could_outgrow_protobuf(pairs_rows, monkeypatch):
    monkeypatch.setattr(winograd, "_MAX_WEIGHTS", 128 * 128 * 9)
    assert not pairs_rows(nn.Conv2d(128, 128, 3, padding=1))


def activated(inputs, outputs, side=3, activation=nn.SiLU, **options):
    return nn.Sequential(nn.Conv2d(inputs, outputs, side, padding=side // 2, **options), activation())


@pytest.mark.parametrize(
    "box_layers, depths",
    [
        (lambda: [activated(6, 5), activated(5, 7)], [2, 2]),
        (lambda: [activated(6, 5, activation=nn.Mish), activated(5, 5, 1), activated(5, 5), activated(5, 7)], [3, 3]),
        (lambda: [activated(6, 6, 5), activated(6, 7, activation=nn.ReLU, bias=False)], [1, 1]),
        (lambda: [activated(6, 6, groups=2), activated(6, 7, 1)], None),
    ],
)
def test_box_branches_run_only_at_the_cells_that_pass(rewritten, box_layers, depths):
    def function(x, stem, down, boxes, classes):
        levels = [stem(x), down(stem(x))]
        return [torch.cat([boxes(level), classes(level)], 1) for level in levels]

    boxes = nn.Sequential(*box_layers(), pointwise(7, 12))
    layers = activated(3, 6), activated(6, 6, stride=2), boxes, pointwise(6, 2)
    ends, _ = rewritten(function, *layers, strides=(1, 2), bins=3)
    assert (ends.box_branches and ends.box_branches.depths) == depths
