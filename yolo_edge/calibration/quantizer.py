"""From an FP32 graph and images to scales and weights for INT8, and from those to Q/DQ graphs."""

import collections
import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir
import torch

from yolo_edge.base.progress import progress
from yolo_edge.calibration.channels import find_gains
from yolo_edge.calibration.confident_image import confident_image
from yolo_edge.calibration.equalization import apply_gains, equalize
from yolo_edge.calibration.learning import learn
from yolo_edge.calibration.placement import Group, find_groups, plain_convolutions
from yolo_edge.calibration.qdq import write_scales
from yolo_edge.calibration.scales import Grid, round_weights
from yolo_edge.calibration.statistics import Statistics
from yolo_edge.calibration.student import Student
from yolo_edge.calibration.traffic import Traffic
from yolo_edge.evaluation.footage import Footage
from yolo_edge.export.learning import best_device
from yolo_edge.export.passes import editing as edit
from yolo_edge.export.passes import tidy
from yolo_edge.export.torch_graph import TorchGraph
from yolo_edge.model.spec import Model
from yolo_edge.runtime.frames import as_frame
from yolo_edge.runtime.host.preprocess import Preprocessor

log = logging.getLogger(__name__)

_STEPS_FOR_AN_IMAGE = 3
_CPU_WORK = 1e12  # multiply-accumulates of the forward passes, which keeps learning to minutes


class Form(NamedTuple):
    """One choice of the groups that stay in FP16."""

    spared: Sequence[Group]
    share: float  # of the traffic, that is in INT8
    error: float  # the estimated squared change of an object's logits


class Quantizer:
    def __init__(self, network: ir.Model, model: Model, images: Footage, steps: int | None, unfused: bool) -> None:
        self._network, self.model, self._unfused = network, model, unfused
        graph, device = network.graph, best_device()
        self._groups = find_groups(graph, unfused)
        original = TorchGraph(graph, device)
        self.test_image = confident_image(original, model)  # before the weights have learnt from anyone's images
        statistics = Statistics(original, self._groups, model.layout)
        preprocess = Preprocessor(model._replace(batch=1))
        for image in progress(images, "calibrating", len(images)):
            statistics.see(preprocess([as_frame(image)]))

        gains = find_gains(original, statistics.shapes)
        factors, self._grids, errors = equalize(self._groups, statistics, gains)
        apply_gains(graph, statistics, gains, factors)
        tidy(network)
        del original
        if steps is None:
            work = sum(seen.multiply_accumulates for seen in statistics.convs.values())
            steps = _STEPS_FOR_AN_IMAGE * len(images)
            steps = steps if device.type == "cuda" else min(steps, int(_CPU_WORK / max(work, 1)))
        if steps:
            self._grids = self._learnt(TorchGraph(graph, device), model, images, steps)

        with _one_thread():
            self._weights = {conv: round_weights(conv, seen) for conv, seen in statistics.convs.items()}
        self._errors: dict[Group, float] = collections.defaultdict(float)  # of the groups that can be spared
        for group in self._groups:
            error = errors[group] + sum(self._weights[conv].error for conv in group.convs)
            self._errors[group.leader or group] += error / statistics.objects
        self._traffic = Traffic(graph, self._groups, statistics.shapes)

    def _learnt(self, teacher: TorchGraph, model: Model, images: Footage, steps: int) -> dict[Group, Grid]:
        student = Student(teacher, self._grids)
        learn(student, teacher, model, images, steps)
        for conv, weights in student.weights().items():
            edit.set_weights(teacher.graph, conv, *(tensor.detach().cpu().numpy() for tensor in weights))
        tidy(self._network)
        return student.grids()

    def form(self, error: float, floor: float) -> Form:
        """Spare groups until the error is that low, or until the share of traffic would fall below `floor`."""
        spared: list[Group] = []
        left = sum(self._errors.values())
        while left > error and (group := self._traffic.next_to_spare(spared, self._errors, floor)) is not None:
            spared.append(group)
            left -= self._errors[group]
        return Form(spared, self._traffic.share(spared), left)

    def left_out(self, form: Form) -> list[str]:
        """The convolutions that read FP16, by number and shape."""
        spared = {conv for group in form.spared for conv in group.convs}
        return [
            f"{number} ({'x'.join(map(str, self._weights[conv].kernel.shape))})"
            for number, conv in enumerate(plain_convolutions(self._network.graph))
            if conv in spared
        ]

    def written(self, form: Form) -> ir.Model:
        """A copy of the network, with Q/DQ nodes."""
        copy = self._network.clone()
        twins = zip(self._groups, find_groups(copy.graph, self._unfused), strict=True)
        grids = {twin: self._grids[group] for group, twin in twins if (group.leader or group) not in form.spared}
        convs = zip(plain_convolutions(self._network.graph), plain_convolutions(copy.graph), strict=True)
        write_scales(copy.graph, grids, {twin: self._weights[conv] for conv, twin in convs})
        tidy(copy)
        return copy


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Rounding takes thousands of tiny steps. On a busy machine, each would wait until every thread had a core."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
