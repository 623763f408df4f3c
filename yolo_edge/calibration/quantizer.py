"""From an FP32 graph and images to a Q/DQ graph."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import onnx_ir as ir
import torch
from tqdm import tqdm

from yolo_edge.calibration.images import Selection
from yolo_edge.calibration.placement import Group, find_groups
from yolo_edge.calibration.qdq import quantize_group
from yolo_edge.calibration.scales import activation_scale, round_weights
from yolo_edge.calibration.statistics import Statistics
from yolo_edge.calibration.torch_graph import TorchGraph
from yolo_edge.model.spec import Model
from yolo_edge.runtime.frames import as_frame
from yolo_edge.runtime.host.preprocess import Preprocessor

log = logging.getLogger(__name__)

MAX_FLOAT_SHARE = 0.1  # of the convolutions' multiply-accumulates
_MIN_ERROR_SHARE = 0.01  # each FP16 layer costs two conversions, so it must remove this much of the error


class Coverage(NamedTuple):
    share: float  # of the convolutions' multiply-accumulates that are INT8
    left_out: list[str]


def quantize(graph: ir.Graph, model: Model, images: Selection) -> Coverage:
    groups = find_groups(graph)
    statistics = Statistics(TorchGraph(graph), groups, model.layout)
    preprocess = Preprocessor(model._replace(batch=1))
    quiet = None if log.isEnabledFor(logging.INFO) else True
    for image in tqdm(images, "calibrating", unit=" images", leave=False, disable=quiet):
        statistics.see(preprocess([as_frame(image)]))

    scales = {group: activation_scale(statistics.histogram(group)) for group in groups}
    with _one_thread():
        weights = {conv: round_weights(conv, seen) for conv, seen in statistics.convs.items()}
    errors = {group: scales[group][1] + sum(weights[conv].error for conv in group.convs) for group in groups}
    work = {group: sum(statistics.convs[conv].multiply_accumulates for conv in group.convs) for group in groups}
    spared = _most_sensitive(errors, work)

    numbers = {conv: number for number, conv in enumerate(node for node in graph if node in weights)}
    left_out = [
        f"{numbers[conv]} ({'x'.join(map(str, weights[conv].kernel.shape))})"
        for conv in sorted((conv for group in spared for conv in group.convs), key=numbers.__getitem__)
    ]
    for group in groups:
        if group not in spared:
            quantize_group(graph, group, scales[group][0], weights)
    return Coverage(1 - sum(work[group] for group in spared) / max(sum(work.values()), 1), left_out)


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Rounding takes thousands of tiny steps. On a busy machine, each would wait until every thread had a core."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _most_sensitive(errors: Mapping[Group, float], work: Mapping[Group, int]) -> list[Group]:
    """The groups to leave in FP16: those that remove the most error for their work."""
    spared, room = [], MAX_FLOAT_SHARE * sum(work.values())
    for group in sorted(errors, key=lambda group: -errors[group] / (work[group] + 1)):
        if work[group] <= room and errors[group] > _MIN_ERROR_SHARE * sum(errors.values()):
            spared.append(group)
            room -= work[group]
    return spared
