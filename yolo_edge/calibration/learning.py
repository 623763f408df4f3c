"""Winning back what rounding loses, with the FP32 graph as the teacher and no labels."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from yolo_edge.base.progress import progress
from yolo_edge.calibration.statistics import head_costs
from yolo_edge.calibration.student import Student
from yolo_edge.data.augmentation import Augmenter, Strengths, View
from yolo_edge.data.examples import COLUMNS, Example
from yolo_edge.export.learning import as_input, as_pixels, rate_factor
from yolo_edge.export.torch_graph import TorchGraph
from yolo_edge.model.spec import Model

# Low, since nearly all of a gradient is the noise of rounding. Three times these rates lose more than they win.
_RATES = {"scales": 0.002, "kernels": 3e-5, "biases": 1e-4}
_AUGMENTATION = Strengths(mosaic=0.7, mixup=0, zoom=1.5, rotation=0, flip=0.5, colour=0.5)
_IMAGES_AT_ONCE = 8


def learn(student: Student, teacher: TorchGraph, model: Model, images: Iterable[np.ndarray], steps: int) -> None:
    parameters = {
        "scales": [student.log_scales],
        "kernels": list(student.kernel_changes.values()),
        "biases": list(student.bias_changes.values()),
    }
    groups = [{"params": own, "lr": _RATES[name]} for name, own in parameters.items()]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(step, steps))
    for sample in progress(itertools.islice(_samples(images, model), steps), "learning", steps):
        inputs = as_input(as_pixels([sample], model.channels), teacher.device)
        # The root keeps a crowded sample from outweighing many others.
        (drift(student, teacher, model, inputs) + 1e-12).sqrt().backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def drift(student: Student, teacher: TorchGraph, model: Model, image: Tensor) -> Tensor:
    """The squared change of the heads, each value weighted by what it costs the detections."""
    with torch.no_grad():
        wanted = teacher(image)
    parts = zip(student(image), wanted, head_costs(model.layout, wanted))
    return torch.stack([((head - target).square() * costs).sum() for head, target, costs in parts]).sum()


def _samples(images: Iterable[np.ndarray], model: Model) -> Iterator[Example]:
    """Without end. `images` is read again for each pass, a few at a time."""
    augmenter, view = Augmenter(model, _AUGMENTATION, np.random.default_rng(0)), View(model.width, model.height)
    while True:
        examples = (Example(image, np.empty((0, COLUMNS), np.float32)) for image in images)
        while sources := list(itertools.islice(examples, _IMAGES_AT_ONCE)):
            yield from augmenter.samples(sources, view)
