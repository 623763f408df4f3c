"""Augmentation, assignment, the loss, anchors and the scaling of cfgs, each against an independent answer."""

import math

import numpy as np
import pytest
import torch

from tests.support import SAMPLE, data
from yolo_edge.data.augmentation import Augmenter, View
from yolo_edge.data.examples import CERTAINTY, CLASS, Example
from yolo_edge.export import HeadSpec
from yolo_edge.export.learning import rate_factor
from yolo_edge.export.readers.darknet.cfg import cfg_text, parse_cfg, read_cfg
from yolo_edge.export.readers.darknet.graph import build_darknet
from yolo_edge.model.heads.anchor_based import AnchorHead
from yolo_edge.model.spec import Model, Nms
from yolo_edge.training import Recipe, anchors
from yolo_edge.training.assignment import assign
from yolo_edge.training.darknet import scale_width
from yolo_edge.training.loss import complete_iou, decode, detection_loss
from yolo_edge.training.recipe import strengths_of
from yolo_edge.training.regularizers import adversarial, drop_blocks
from yolo_edge.training.start import find_layers, read_start, with_classes

SIZE = 128, 96


def model_with(decode="squared", scale_xy=2.0, resize="stretch"):
    fine, coarse = ((10, 12), (20, 16)), ((40, 30), (60, 70))
    heads = AnchorHead("a", (8, 8), fine, decode, scale_xy), AnchorHead("b", (16, 16), coarse, decode, scale_xy)
    return Model("", *SIZE, 3, 1, resize, ("a", "b", "c"), (0, 1, 2), heads, Nms())


def random_boxes(random, count):
    corners = np.sort(random.uniform(0, SIZE, (count, 2, 2)), axis=1).reshape(count, 4)
    return np.column_stack([corners, random.integers(3, size=count), np.ones(count)]).astype(np.float32)


@pytest.mark.parametrize("seed", range(20))
def test_boxes_follow_their_pixels(seed):
    """Each source has one rectangle in its class's channel, on black."""
    random, sources = np.random.default_rng(seed), []
    for kind in range(3):
        width, height = random.integers(60, 400, 2)
        left, top, right, bottom = (np.array([0.2, 0.3, 0.6, 0.8]) * np.tile([width, height], 2)).astype(int)
        image = np.zeros((height, width, 3), np.uint8)
        image[top:bottom, left:right, kind] = 255
        sources.append(Example(image, np.array([[left, top, right, bottom, kind, 1]], np.float32)))
    before = [source.boxes.copy() for source in sources]
    augmenter = Augmenter(model_with(), strengths_of(Recipe(colour=0, mixup=0, mosaic=0.7)), random)
    for image, boxes in augmenter.samples(sources, View(*SIZE, zoom=random.uniform(0.5, 1))):
        columns, rows = np.meshgrid(np.arange(SIZE[0]) + 0.5, np.arange(SIZE[1]) + 0.5)
        for kind in range(3):
            inner, outer = np.zeros((2, *rows.shape), bool)
            for left, top, right, bottom in boxes[boxes[:, CLASS] == kind, :4]:
                depth = np.minimum.reduce([columns - left, right - columns, rows - top, bottom - rows])
                inner, outer = inner | (depth > 0.2), outer | (depth > -0.2)
            lit = image[..., kind] > 127
            assert not (lit & ~outer).any() and (inner & ~lit).sum() <= 4 * len(boxes)  # but for blurred corners
    assert all((source.boxes == earlier).all() for source, earlier in zip(sources, before))


def test_a_turned_box_still_holds_its_object_and_mixup_keeps_both_sets():
    image = np.zeros((96, 128, 3), np.uint8)
    image[30:60, 40:90] = 255
    source = Example(image, np.array([[40, 30, 90, 60, 0, 1]], np.float32))
    augmenter = Augmenter(
        model_with(), strengths_of(Recipe(colour=0, mosaic=0, mixup=1, rotation=45)), np.random.default_rng(0)
    )
    for blend, boxes in augmenter.samples([source] * 10, View(*SIZE)):
        assert len(boxes) == 2 and ((blend > 100) & (blend < 155)).sum() > 100
        for left, top, right, bottom in boxes[:, :4].round().astype(int):
            blend[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = 0
        assert blend.max() < 64


@pytest.mark.parametrize("decode_kind, scale_xy", [("squared", 2.0), ("exponential", 1.05), ("exponential", 2.0)])
@pytest.mark.parametrize("seed", range(5))
def test_each_target_is_one_that_its_cell_can_give_as_the_runtime_decodes_it(seed, decode_kind, scale_xy):
    random, model = np.random.default_rng(seed), model_with(decode_kind, scale_xy)
    boxes = [random_boxes(random, count) for count in (1, 0, 30)]
    targets, first_cell = assign(boxes, model.heads, SIZE), 0
    assert (torch.cat([own.cells for own in targets])[:, 0] == 0).any(), "a box with no rival is always learnt"
    for head, own in zip(model.heads, targets):
        assert len(own.cells.unique(dim=0)) == len(own.cells)
        _, row, column, anchor = own.cells.numpy().T
        offsets = (own.boxes[:, :2] + own.boxes[:, 2:4]).numpy() / 2 / head.stride - np.c_[column, row] - 0.5
        assert (np.abs(offsets) <= scale_xy / 2 + 1e-5).all()
        assert all(box in boxes[image].tolist() for image, box in zip(own.cells[:, 0], own.boxes.tolist()))

        logits = random.normal(size=(len(row), 8)).astype(np.float32)
        columns, rows = model.layout.grid(head)
        centres, sizes = model.layout.boxes(logits, first_cell + (anchor * rows + row) * columns + column)
        expected = np.vstack([centres - sizes / 2, centres + sizes / 2]).T
        np.testing.assert_allclose(decode(torch.from_numpy(logits), own, head), expected, atol=1e-3)
        first_cell += model.layout.cells_of(head)


def test_a_box_has_several_anchors_and_neighbouring_cells_where_the_decode_reaches():
    box = [np.array([[9, 11, 41, 35, 0, 1]], np.float32)]  # its centre is (3.125, 2.875) in the finer cells
    cells = assign(box, model_with().heads, SIZE)[0].cells.tolist()
    assert cells == [[0, row, column, anchor] for row, column in ((2, 2), (2, 3), (3, 3)) for anchor in (0, 1)]
    assert assign(box, model_with(scale_xy=1.05).heads, SIZE)[0].cells.tolist() == [[0, 2, 3, 0], [0, 2, 3, 1]]


def test_an_ignored_box_is_neither_object_nor_background():
    model, crowd = model_with(), np.array([[16, 16, 48, 32, 0, 0]], np.float32)
    outputs = [torch.zeros(1, *model.layout.shape(head), requires_grad=True) for head in model.heads]
    parts = detection_loss(outputs, assign([crowd], model.heads, SIZE), model.heads, 0)
    parts.sum().backward()
    untouched = outputs[0].grad[0, 4] == 0
    assert parts[0] == parts[2] == 0 and untouched[2:4, 2:6].all() and untouched.sum() == 8


def test_the_loss_leads_free_logits_to_the_labels():
    model, boxes = model_with(), np.array([[10, 20, 30, 36, 1, 1], [60, 10, 120, 80, 2, 0.5]], np.float32)
    outputs = [torch.zeros(1, *model.layout.shape(head), requires_grad=True) for head in model.heads]
    targets, optimizer = assign([boxes], model.heads, SIZE), torch.optim.Adam(outputs, betas=(0.9, 0.9))
    for step in range(150):
        optimizer.param_groups[0]["lr"] = 0.2 * rate_factor(step, 150)
        optimizer.zero_grad()
        detection_loss(outputs, targets, model.heads, label_smoothing=0.2).sum().backward()
        optimizer.step()
    rows = model.layout.predictions([output[0].detach().numpy() for output in outputs])
    for centre_x, centre_y, width, height, objectness, *classes in rows[rows[:, 4] > 0.1]:
        (left, top, right, bottom, kind, certainty), *_ = boxes[boxes[:, CLASS] == np.argmax(classes)]
        expected = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        assert (centre_x, centre_y, width, height) == pytest.approx(expected, abs=1)
        assert (objectness, *classes) == pytest.approx([certainty, *(0.1 + 0.8 * (np.arange(3) == kind))], abs=0.03)
    assert (rows[:, 4] > 0.1).sum() == sum(len(own.cells) for own in targets) and boxes[1, CERTAINTY] == 0.5


def test_complete_iou_by_hand():
    boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2], [0, 1, 4, 3]])
    truths = torch.tensor([[0.0, 0, 2, 2], [4, 0, 6, 2], [0, 0, 4, 4]])
    aspect = (2 / math.pi * (math.atan(2) - math.atan(1))) ** 2
    assert complete_iou(boxes, truths).tolist() == pytest.approx([1, -16 / 40, 0.5 - aspect**2 / (0.5 + aspect)], 1e-4)


def test_anchors_find_the_clusters_and_the_smallest_go_to_the_finest_head():
    random, clusters = np.random.default_rng(0), np.array([[8, 20], [30, 12], [50, 90], [200, 120]])
    sides = clusters.repeat([400, 50, 100, 30], axis=0) * np.exp(random.normal(0, 0.05, (580, 2)))
    heads = [HeadSpec(32, [(1, 1)] * 2), HeadSpec(8, [(1, 1)] * 2)]
    coarse, fine = anchors.with_fitted_anchors(heads, sides, random)
    assert anchors.share_covered(sides, heads) == 0 and anchors.share_covered(sides, [coarse, fine]) == 1
    np.testing.assert_allclose([*fine.anchors, *coarse.anchors], clusters, rtol=0.1)


def test_dropblock_hides_squares_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = drop_blocks(torch.ones(8, 32, 20, 20), 0.1)
    hidden = (dropped == 0).float()
    assert hidden.mean() == pytest.approx(0.09, abs=0.01) and dropped.mean() == pytest.approx(1)
    assert (hidden[..., 1:] * hidden[..., :-1]).sum() > 0.6 * hidden.sum()


def test_an_adversarial_image_is_close_and_has_a_higher_loss():
    images, direction = torch.rand(2, 3, 8, 8), torch.randn(2, 3, 8, 8)
    changed = adversarial(images, lambda probe: (probe * direction).sum())
    assert (changed - images).abs().max() < 0.01 and ((changed - images) * direction >= 0).all()
    assert not torch.equal(changed, images)


@pytest.mark.parametrize("width", [0.25, 0.4, 1.25])
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolov4-csp", "yolo-fastest-1.1", "yolov4-sam-mish-csp-reorg-bfm"])
def test_a_scaled_cfg_runs_and_suits_tensor_cores(name, width):
    sections = read_cfg(data(f"models/darknet/{name}.cfg"))
    with torch.device("meta"):
        before = build_darknet(sections).module
        scale_width(sections, width)
        after = build_darknet(parse_cfg(cfg_text(sections), name)).module
        assert [head.shape[1] for head in after.eval()(torch.zeros(1, 3, 64, 64))] == [255] * len(after._heads)
    convs = [[layer for layer in module.modules() if isinstance(layer, torch.nn.Conv2d)] for module in (before, after)]
    for old, new in list(zip(*convs))[1:]:
        assert new.in_channels % 8 == 0 or old.in_channels % 8, new
        assert (new.groups == new.in_channels) == (old.groups == old.in_channels)
    widest = max(zip(*convs), key=lambda pair: pair[0].out_channels * (pair[0].bias is None))
    assert 0 <= widest[1].out_channels - width * widest[0].out_channels < 16


def test_new_heads_keep_the_boxes_and_the_classes_of_the_same_name():
    start, images = read_start(SAMPLE / "shapes.weights", None, None, None, None), torch.rand(1, 3, 64, 64)
    before = start.network.module.eval()(images)[0].unflatten(1, (3, 8))
    network = with_classes(start, ["triangle", "star"])
    after = network.module(images)[0].unflatten(1, (3, 7))
    torch.testing.assert_close(after[:, :, :6], before[:, :, [0, 1, 2, 3, 4, 7]])
    assert len(find_layers(network).stem) == 4  # two convolutions and their normalisations
