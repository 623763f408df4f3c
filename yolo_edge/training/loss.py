"""CIoU for the boxes, and cross-entropy for objectness and the classes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import one_hot

from yolo_edge.data.examples import CERTAINTY, CLASS, CORNERS
from yolo_edge.model.heads.anchor_based import CENTRE, FIRST_CLASS, OBJECTNESS, SIZE, AnchorHead
from yolo_edge.training.assignment import Targets

_BOX_WEIGHT = 5
_LEVEL_WEIGHTS = 1, 1, 1.6  # of a cell's objectness, from the finest head; a coarser head has few cells to learn from
_LARGEST_SIZE_LOGIT = 4  # e^t would overflow 16 bits early in a run


def detection_loss(
    outputs: Sequence[Tensor], targets: Sequence[Targets], heads: Sequence[AnchorHead], label_smoothing: float
) -> Tensor:
    """Its three parts, of the boxes, the objectness and the classes, for each cell that learns a box."""
    strides = sorted({head.stride for head in heads})
    levels = []
    for output, own, head in zip(outputs, targets, heads):
        box, objectness, classes = _level_loss(output, own, head, label_smoothing)
        weight = _LEVEL_WEIGHTS[min(strides.index(head.stride), len(_LEVEL_WEIGHTS) - 1)]
        levels.append(torch.stack([_BOX_WEIGHT * box, weight * objectness, classes]))
    # A batch with hardly any object must not weigh its background all the more.
    count = max(sum(len(own.cells) for own in targets), len(outputs[0]))
    return torch.stack(levels).sum(0) / count


def _level_loss(output: Tensor, targets: Targets, head: AnchorHead, smoothing: float) -> tuple[Tensor, Tensor, Tensor]:
    logits = output.permute(0, 2, 3, 1).unflatten(3, (len(head.anchors), -1))
    where = targets.cells.unbind(1)
    chosen, certainty = logits[where].float(), targets.boxes[:, CERTAINTY]
    overlap = complete_iou(decode(chosen, targets, head), targets.boxes[:, CORNERS])

    # Objectness learns how good the cell's own box is, so that NMS keeps the best of several.
    objectness = logits[..., OBJECTNESS].float()
    quality = torch.zeros_like(objectness).index_put(where, overlap.detach().clamp(min=0) * certainty)
    counted = targets.background[..., None].float().expand_as(objectness).index_put(where, quality.new_ones(()))

    class_count = chosen.shape[1] - FIRST_CLASS
    labels = one_hot(targets.boxes[:, CLASS].long(), class_count).float()
    if class_count > 1:
        labels = labels * (1 - smoothing) + smoothing / 2
    return (
        ((1 - overlap) * certainty).sum(),
        cross_entropy(objectness, quality, counted, reduction="sum"),
        cross_entropy(chosen[:, FIRST_CLASS:], labels, certainty[:, None], reduction="sum"),
    )


def decode(logits: Tensor, targets: Targets, head: AnchorHead) -> Tensor:
    """The corners of the target cells' boxes, as AnchorLayout.boxes gives them but with gradients."""
    positions = targets.cells[:, 1:3].flip(1)
    offsets = logits[:, CENTRE].sigmoid() * head.scale_xy - (head.scale_xy - 1) / 2
    centres = (positions + offsets) * logits.new_tensor(head.stride)
    if head.decode == "squared":
        factors = (2 * logits[:, SIZE].sigmoid()).square()
    else:
        factors = logits[:, SIZE].clamp(max=_LARGEST_SIZE_LOGIT).exp()
    halves = factors * targets.anchors / 2
    return torch.cat([centres - halves, centres + halves], 1)


def complete_iou(boxes: Tensor, truths: Tensor) -> Tensor:
    """IoU, less penalties for the distance of the centres and for the aspect ratio (Zheng et al., 2020)."""
    (low, high), (true_low, true_high) = boxes.split(2, 1), truths.split(2, 1)
    (width, height), (true_width, true_height) = (high - low).unbind(1), (true_high - true_low).unbind(1)
    shared_width, shared_height = (high.minimum(true_high) - low.maximum(true_low)).clamp(min=0).unbind(1)
    shared = shared_width * shared_height
    iou = shared / (width * height + true_width * true_height - shared)
    diagonal = (high.maximum(true_high) - low.minimum(true_low)).square().sum(1)
    distance = ((low + high - true_low - true_high) / 2).square().sum(1) / diagonal
    aspect = (2 / math.pi * ((width / (height + 1e-6)).atan() - (true_width / true_height).atan())).square()
    return iou - distance - (aspect / (1 - iou + aspect + 1e-7)).detach() * aspect
