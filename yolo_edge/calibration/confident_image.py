"""An image in which a model finds objects with confidence, for the check of its INT8 engines.

Weak scores are no use there, since two right INT8 engines can differ on them several times over. A photograph would
travel with the description. So the image is drawn by gradient ascent, from nothing but the weights.
"""

import math

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from yolo_edge.base.progress import progress
from yolo_edge.export.torch_graph import TorchGraph
from yolo_edge.export.verify import check_image
from yolo_edge.model.spec import Model

_FEWEST_STEPS, _MOST_STEPS, _RATE = 24, 96, 0.05
_ENOUGH_OBJECTS, _CONFIDENT_LOG_SCORE = 12, -0.5  # at which the ascent ends
_CELLS_A_HEAD = 16
_LONGEST_SIDE = 224  # which keeps the description near 200 kB
_NOISE = 0.02  # at each step, so that the objects do not depend on details that rounding changes
# The same cells must score low where the image is misread, so that an engine which does that cannot pass.
_MISREAD_WEIGHT, _MISREAD_LOG_SCORE = 0.3, -4


def confident_image(network: TorchGraph, model: Model) -> np.ndarray:
    """A BGR image of the network's shape."""
    pixels, generator = _start(model).to(network.device).requires_grad_(), torch.Generator().manual_seed(0)
    optimizer = torch.optim.Adam([pixels], _RATE, betas=(0.7, 0.9))
    for step in progress(range(_MOST_STEPS), "drawing a test image", _MOST_STEPS):
        noise = _NOISE * torch.randn(pixels.shape, generator=generator).to(network.device)
        optimizer.zero_grad()
        heads = _log_scores(network, model, pixels + noise)
        best = [_best_apart(head) for head in heads]
        scores = [head.take(cells) for head, cells in zip(heads, best)]
        if step >= _FEWEST_STEPS and (torch.cat(scores) > _CONFIDENT_LOG_SCORE).sum() >= _ENOUGH_OBJECTS:
            break
        torch.stack([-own.mean() for own in scores]).sum().backward()
        misread = _log_scores(network, model, _misread(pixels + noise, step))
        excess = [head.take(cells).clamp(min=_MISREAD_LOG_SCORE).mean() for head, cells in zip(misread, best)]
        (_MISREAD_WEIGHT * torch.stack(excess).sum()).backward()
        optimizer.step()
        pixels.data.nan_to_num_(0.5).clamp_(0, 1)
    image = (255 * pixels.detach()[0]).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR if model.channels == 3 else cv2.COLOR_GRAY2BGR)


def _start(model: Model) -> Tensor:
    """The plain test image at half its contrast, as [1, channels, rows, columns]."""
    shrink = max(math.ceil(max(model.width, model.height) / _LONGEST_SIDE), 2)
    size = max(round(model.width / shrink), 1), max(round(model.height / shrink), 1)
    image = cv2.resize(check_image(), size, interpolation=cv2.INTER_AREA)[..., : model.channels]
    return 0.25 + torch.from_numpy(image).permute(2, 0, 1)[None] / 510


def _best_apart(scores: Tensor) -> Tensor:
    """The flat indices of a head's best peaks. An NMS-free head is trained never to be sure of two neighbours."""
    scores = scores.detach()
    peaks = (scores == functional.max_pool2d(scores.amax(0, keepdim=True), 3, 1, 1)).flatten().nonzero()[:, 0]
    return peaks[scores.take(peaks).topk(min(_CELLS_A_HEAD, len(peaks))).indices]


def _misread(pixels: Tensor, step: int) -> Tensor:
    """By turns with red and blue swapped, and from -1 to 1. A model can be nearly blind to either."""
    has_colours = pixels.shape[1] == 3
    return pixels.flip(1) if has_colours and step % 2 else 2 * pixels - 1


def _log_scores(network: TorchGraph, model: Model, pixels: Tensor) -> list[Tensor]:
    """For each head, a value for each slot, row and column that rises to 0 as its best score rises to 1."""
    layout, scores = model.layout, []
    for head in network(functional.interpolate(pixels, (model.height, model.width), mode="bilinear")):
        planes = head.reshape(-1, layout.cell_channels, *head.shape[2:])
        gates, classes = planes[:, layout.gate_channels].amax(1), planes[:, layout.first_class :].amax(1)
        scores.append(functional.logsigmoid(gates) + functional.logsigmoid(classes))
    return scores
