"""Train the sample model with YOLOv4's recipe: CIoU loss, mosaic, label smoothing, a cosine schedule and EMA."""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from scenes import scene
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from tqdm import trange

from yolo_edge.export import HeadSpec
from yolo_edge.export.readers.darknet.cfg import read_cfg
from yolo_edge.export.readers.darknet.graph import build_network
from yolo_edge.export.readers.darknet.layers import Dialect
from yolo_edge.export.readers.darknet.weights import write_weights

HERE = Path(__file__).parent
SIDE, BATCH, LABEL_SMOOTHING = 160, 16, 0.05


def mosaic(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A window on four scenes that meet at a point. Shapes that are mostly cut off lose their box."""
    canvas, boxes = np.empty((2 * SIDE, 2 * SIDE, 3), np.uint8), []
    left, top = random.integers(SIDE // 4, 3 * SIDE // 4, 2)
    for y in (0, SIDE):
        for x in (0, SIDE):
            canvas[y : y + SIDE, x : x + SIDE], rows = scene(random, SIDE)
            boxes.append(rows + np.float32([x - left, y - top, x - left, y - top, 0]))
    whole = np.concatenate(boxes)
    cut = whole.clip(0, SIDE)
    visible = (cut[:, 2:4] - cut[:, :2]).prod(axis=1) > 0.5 * (whole[:, 2:4] - whole[:, :2]).prod(axis=1)
    return canvas[top : top + SIDE, left : left + SIDE], cut[visible]


def draw_batch(random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """RGB images, and a row of image, centre, size and class for each shape."""
    samples = [mosaic(random) if random.random() < 0.5 else scene(random, SIDE) for _ in range(BATCH)]
    images = torch.from_numpy(np.stack([image for image, _ in samples])).flip(3).permute(0, 3, 1, 2) / 255
    rows = [
        [index, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, kind]
        for index, (_, boxes) in enumerate(samples)
        for x1, y1, x2, y2, kind in boxes.tolist()
    ]
    return images, torch.tensor(rows)


def complete_iou(centre: Tensor, size: Tensor, true_centre: Tensor, true_size: Tensor) -> Tensor:
    lows = torch.stack([centre - size / 2, true_centre - true_size / 2])
    highs = torch.stack([centre + size / 2, true_centre + true_size / 2])
    shared = (highs.amin(0) - lows.amax(0)).clamp(min=0).prod(1)
    iou = shared / (size.prod(1) + true_size.prod(1) - shared)
    distance = (centre - true_centre).square().sum(1) / (highs.amax(0) - lows.amin(0)).square().sum(1)
    aspect = (2 / math.pi * (torch.atan2(*size.T) - torch.atan2(*true_size.T))).square()
    return iou - distance - (aspect / (1 - iou + aspect + 1e-7)).detach() * aspect


def head_loss(output: Tensor, head: HeadSpec, targets: Tensor) -> Tensor:
    """As in YOLOv4, a shape trains every anchor of about its size, in the cell that holds its centre."""
    anchors, stride = torch.tensor(head.anchors), head.strides[0]
    logits = output.unflatten(1, (len(anchors), -1)).permute(0, 1, 3, 4, 2)
    target, anchor = torch.nonzero((targets[:, None, 3:5] / anchors).log().abs().amax(2) < math.log(1.8)).T
    image, centre, size, kind = targets[target].split([1, 2, 2, 1], dim=1)
    cell = (centre / stride).long().clamp(max=SIDE // stride - 1)
    where = image[:, 0].long(), anchor, cell[:, 1], cell[:, 0]
    chosen = logits[where]

    offset = chosen[:, :2].sigmoid() * head.scale_xy - (head.scale_xy - 1) / 2
    box = 1 - complete_iou((cell + offset) * stride, chosen[:, 2:4].clamp(max=3).exp() * anchors[anchor], centre, size)
    present = torch.zeros(logits.shape[:4]).index_put(where, torch.tensor(1.0))
    labels = one_hot(kind[:, 0].long(), chosen.shape[1] - 5) * (1 - LABEL_SMOOTHING) + LABEL_SMOOTHING / 2
    objectness = binary_cross_entropy_with_logits(logits[..., 4], present, reduction="sum")
    classes = binary_cross_entropy_with_logits(chosen[:, 5:], labels, reduction="sum")
    return (4 * box.sum() + objectness + classes) / BATCH


def train(steps: int, out: Path) -> None:
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    network = build_network(read_cfg(HERE / "shapes.cfg"), Dialect())
    model = network.module
    for conv in model.modules():
        if isinstance(conv, torch.nn.Conv2d) and conv.bias is not None:
            conv.bias.data.view(len(network.heads[0].anchors), -1)[:, 4] = -5  # most cells are empty
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.99), use_buffers=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 100, 0.5 + 0.5 * math.cos(math.pi * step / steps))
    )
    for _ in (progress := trange(steps)):
        images, targets = draw_batch(random)
        loss = sum(head_loss(output, head, targets) for output, head in zip(model(images), network.heads))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        average.update_parameters(model)
        progress.set_postfix(loss=f"{loss.item():.2f}", refresh=False)
    write_weights(average.module, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--out", type=Path, default=HERE / "shapes.weights")
    arguments = parser.parse_args()
    train(arguments.steps, arguments.out)
