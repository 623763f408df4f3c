"""The blocks and heads from YOLOv7 on, in the forms that no reference model has."""

import itertools

import pytest
import torch
from torch import nn

from tests.export.models import randomize
from tests.export.pickles import assert_block_computes, assert_exports_as, bind, block, foreign, run_unit, unit, yolo
from yolo_edge import YoloEdgeError
from yolo_edge.export import export_file
from yolo_edge.export.readers.choice import read_model


def later(name, **members):
    return foreign(f"ultralytics.nn.modules.block.{name}", **members)


def linear(*arguments, **options):
    layer = unit(*arguments, **options)
    layer.act = nn.Identity()
    return layer


def attention(areas, **projections):
    return later("AAttn", area=areas, num_heads=2, head_dim=4, pe=linear(8, 8, 3), proj=linear(), **projections)


def run_attention(b, x):
    """One head and one area at a time."""
    if hasattr(b, "qkv"):
        queries, keys, values = (run_unit(b.qkv, x).unflatten(1, (2, 3, 4))[:, :, i].flatten(1, 2) for i in range(3))
    else:
        (queries, keys), values = run_unit(b.qk, x).chunk(2, 1), run_unit(b.v, x)
    attended = torch.zeros_like(x).flatten(2)
    for head, area in itertools.product(torch.arange(8).chunk(2), torch.arange(attended.shape[2]).chunk(b.area)):
        q, k, v = (part.flatten(2)[:, head[:, None], area] for part in (queries, keys, values))
        weights = (torch.einsum("bci,bcj->bij", q, k) / 2).softmax(2)
        attended[:, head[:, None], area] = torch.einsum("bij,bcj->bci", weights, v)
    return run_unit(b.proj, attended.view_as(x) + run_unit(b.pe, values))


def conv_and_norm(size):
    return nn.Sequential(nn.Conv2d(8, 8, size, padding=size // 2, groups=2, bias=False), nn.BatchNorm2d(8))


def gate():
    layers = {"conv1": nn.Conv2d(8, 2, 1), "relu": nn.ReLU(), "conv2": nn.Conv2d(2, 8, 1), "SiLU": nn.SiLU()}
    return block("LC_SEModule", avg_pool=nn.AdaptiveAvgPool2d(1), **layers)


BLOCKS = {
    "area attention": (lambda: attention(4, qkv=linear(8, 24)), run_attention),
    "the authors' area attention": (lambda: attention(4, qk=linear(8, 16), v=linear()), run_attention),
    "the authors' attention in one area": (lambda: attention(1, qk=linear(8, 16), v=linear()), run_attention),
    "A2C2f with gamma": (
        lambda: later("A2C2f", cv1=unit(), m=nn.ModuleList([unit()]), cv2=unit(16), gamma=nn.Parameter(torch.randn(8))),
        lambda b, x: (
            x + b.gamma[:, None, None] * run_unit(b.cv2, torch.cat([y := run_unit(b.cv1, x), run_unit(b.m[0], y)], 1))
        ),
    ),
    "C2": (
        lambda: later("C2", cv1=unit(), m=unit(4, 4), cv2=unit()),
        lambda b, x: run_unit(b.cv2, torch.cat([run_unit(b.m, (y := run_unit(b.cv1, x))[:, :4]), y[:, 4:]], 1)),
    ),
    "SPPF of one pool": (
        lambda: later("SPPF", cv1=linear(), m=nn.MaxPool2d(3, 1, 1), cv2=unit(16), n=1, add=True),
        lambda b, x: x + run_unit(b.cv2, torch.cat([y := run_unit(b.cv1, x), b.m(y)], 1)),
    ),
    "RepConv": (
        lambda: later("RepConv", conv1=linear(8, 8, 3), conv2=linear(), bn=nn.BatchNorm2d(8), act=nn.ReLU()),
        lambda b, x: (run_unit(b.conv1, x) + run_unit(b.conv2, x) + b.bn(x)).relu(),
    ),
    "RepConv, fused": (lambda: later("RepConv", conv=nn.Conv2d(8, 8, 1), act=nn.ReLU()), lambda b, x: b.conv(x).relu()),
    "YOLOv7's RepConv, in groups": (
        lambda: block(
            "RepConv",
            rbr_dense=conv_and_norm(3),
            rbr_1x1=conv_and_norm(1),
            rbr_identity=nn.BatchNorm2d(8),
            act=nn.ReLU(),
        ),
        lambda b, x: (b.rbr_dense(x) + b.rbr_1x1(x) + b.rbr_identity(x)).relu(),
    ),
    "YOLOv7's RepConv, with a stale branch": (
        lambda: block("RepConv", rbr_dense=conv_and_norm(3), rbr_reparam=nn.Conv2d(8, 8, 1), act=nn.ReLU()),
        lambda b, x: b.rbr_reparam(x).relu(),
    ),
    "Conv2": (
        lambda: later(
            "Conv2", conv=nn.Conv2d(8, 8, 3, 1, 1), cv2=nn.Conv2d(8, 8, 1), bn=nn.BatchNorm2d(8), act=nn.ReLU()
        ),
        lambda b, x: b.bn(b.conv(x) + b.cv2(x)).relu(),
    ),
    "ADD": (lambda: block("ADD", f=[-1, 0], a=0.5), lambda b, x: 1.5 * x),
    "LC_SEModule": (gate, lambda b, x: x * b.SiLU(b.conv2(b.conv1(x.mean((2, 3), keepdim=True)).relu()))),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks(save, name):
    assert_block_computes(save, *BLOCKS[name])


def test_yolov9es_second_backbone(save):
    offer = later("CBLinear", conv=nn.Conv2d(8, 12, 2, 2), c2s=[4, 8])
    model = yolo(offer, later("CBFuse", f=[1, 0], idx=[1]))

    def expected(x):
        return model.model[-1].m[0](x + offer.conv(x)[:, 4:].repeat_interleave(2, 2).repeat_interleave(2, 3))

    assert_exports_as(save({"model": model}), model.model[0], expected)


def test_attention_stays_finite_where_its_unscaled_product_would_not(save):
    layer = attention(1, qkv=linear(8, 24))
    model = yolo(layer)
    layer.qkv.bn.weight.data.zero_(), layer.qkv.bn.bias.data.fill_(150)  # 4 * 150 * 150 is past 65,504
    module = read_model(save({"model": model})).module.eval().half()
    assert module(torch.rand(1, 3, 32, 32).half())[0].isfinite().all()


def branches(channels):
    return nn.ModuleList([nn.Conv2d(8, channels, 1)])


def dfl(weights=(0.0, 1.0, 2.0)):
    conv = nn.Conv2d(3, 1, 1, bias=False)
    conv.weight.data = torch.tensor(weights).view(1, 3, 1, 1)
    return later("DFL", conv=conv)


def anchor_free(*middle, head="Detect", weights=(0.0, 1.0, 2.0), **members):
    model = yolo(*middle)
    members = {"f": [len(middle)], "cv2": branches(12), "cv3": branches(2), **members}
    last = foreign(f"ultralytics.nn.modules.head.{head}", nc=2, reg_max=3, stride=torch.tensor([8.0]), **members)
    model.model[-1] = randomize(last)
    last.dfl = dfl(weights)
    return model


def one2one():
    return {"one2one_cv2": branches(12), "one2one_cv3": branches(2)}


@pytest.mark.parametrize(
    "members, nms, taken",
    [
        (one2one, None, ""),
        (one2one, "none", "one2one_"),
        (lambda: {"one2one_cv2": None, "one2one_cv3": None}, None, ""),
        (lambda: {"cv2": None, "cv3": None, **one2one()}, None, "one2one_"),
        (lambda: {**dict.fromkeys(["cv2", "cv3"], nn.ModuleList([nn.Identity()])), **one2one()}, None, "one2one_"),
    ],
)
def test_which_branches_are_taken(save, members, nms, taken):
    model = anchor_free(**members())
    (boxes,), (classes,) = (getattr(model.model[-1], taken + name) for name in ("cv2", "cv3"))
    exported = assert_exports_as(
        save({"model": model}), model.model[0], lambda x: torch.cat([boxes(x), classes(x)], 1), nms=nms
    )
    assert (exported.nms.kind, exported.nms.multi_label) == (("none", True) if taken else ("iou", False))
    assert (exported.heads[0].bins, exported.nms.evaluation_iou) == (3, 0.7)


def test_a_dual_head_gives_its_lead_branches_without_the_layers_of_the_others(save):
    model = anchor_free(block("OnlyForTraining"), head="DualDDetect", f=[1, 0], cv4=branches(12), cv5=branches(2))
    stem, _, head = model.model
    head.dfl2 = dfl()
    assert_exports_as(save({"model": model}), stem, lambda x: torch.cat([head.cv4[0](x), head.cv5[0](x)], 1))


@pytest.mark.parametrize("imgsz, side", [(416, 416), ([480, 800], 800), (None, 640)])
def test_the_default_size_is_that_of_training(save, imgsz, side):
    assert read_model(save({"model": anchor_free(), "train_args": {"imgsz": imgsz}})).size == (side, side)


def implicit(name, channels):
    return nn.ModuleList([block(name, implicit=nn.Parameter(torch.randn(1, channels, 1, 1)))])


def test_yolov7s_auxiliary_head_is_left_out(save):
    members = {"ia": implicit("ImplicitA", 8), "im": implicit("ImplicitM", 7), "m2": branches(7)}
    model = yolo(unit(), head="IAuxDetect", **members)
    stem, _, head = model.model
    head.f = [0, 1]
    assert_exports_as(save({"model": model}), stem, lambda x: head.im[0].implicit * head.m[0](x + head.ia[0].implicit))


def test_a_fused_idetect_is_not_folded_again(save):
    model = yolo(head="IDetect", ia=implicit("ImplicitA", 8), im=implicit("ImplicitM", 7))
    stem, head = model.model
    bind(head, "fuseforward")
    assert_exports_as(save({"model": model}), stem, head.m[0])


@pytest.mark.parametrize("pool, certain", [("SP", True), ("MP", False)])
def test_with_one_class_only_yolov7_scores_by_objectness(save, pool, certain):
    model = yolo(block(pool, m=nn.MaxPool2d(3, 1, 1)))
    stem, middle, head = model.model
    head.m, head.nc, model.names = branches(6), 1, ["cat"]
    images = torch.rand(1, 3, 32, 32)
    expected = head.m[0](middle.m(run_unit(stem, images))).sigmoid().detach()
    if certain:
        expected[:, 5] = 1
    torch.testing.assert_close(read_model(save({"model": model})).module.eval()(images)[0].sigmoid(), expected)


@pytest.mark.parametrize(
    "make, options, message",
    [
        (anchor_free, {"nms": "none"}, "these heads need NMS"),
        (lambda: anchor_free(head="WorldDetect"), {}, "WorldDetect.*THEIRS.onnx"),
        (lambda: anchor_free(weights=(0.0, 1.5, 2.0)), {}, "DFL.*THEIRS.onnx"),
        (lambda: anchor_free(cv3=nn.ModuleList([later("CBAM")])), {}, "CBAM in layer 1.*THEIRS.onnx"),
        (lambda: yolo(attention(3, qkv=linear(8, 24))), {}, "4x4 into 3 equal areas"),
        (lambda: yolo(later("RepVGGDW", conv=unit(), act=nn.ReLU())), {}, "more than a convolution.*THEIRS.onnx"),
        (lambda: yolo(later("RepVGGDW", conv=linear(), extra=unit(), act=nn.ReLU())), {}, "extra.* was modified"),
    ],
)
def test_refusals(save, tmp_path, make, options, message):
    with pytest.raises(YoloEdgeError, match=message):
        export_file(save({"model": make()}), tmp_path / "model.onnx", size=32, **options)
