"""Where the network ends and the decode begins: at the convolutions that feed no other."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.export.passes import editing as edit

_TASKS = {"segment": "segmentation", "pose": "pose", "obb": "rotated-box", "classify": "classification"}


class Branch(NamedTuple):
    value: ir.Value
    logits: np.ndarray  # for the check image: [channels, rows, columns]


Level = Sequence[Branch]  # those of one grid


def require_detection(task: str) -> None:
    """`task` is in Ultralytics' words."""
    if task != "detect":
        raise YoloEdgeError(f"it is a {_TASKS.get(task, repr(task[:40]))} model; only box detectors are supported")


def last_convolutions(graph: ir.Graph) -> list[ir.Node]:
    last, feeding = [], set()
    for node in reversed(graph):
        is_layer = node.op_type in ("Conv", "ConvTranspose") and not _weighs_bins(node)
        if is_layer and node not in feeding:
            last.append(node)
        if is_layer or node in feeding:
            feeding.update(node.predecessors())
    if not last:
        raise YoloEdgeError("it has no convolutions, so it is not a YOLO")
    return last[::-1]


def _weighs_bins(conv: ir.Node) -> bool:
    """Ultralytics takes the mean of a distribution by a convolution with 0, 1, 2, ..., which belongs to the decode."""
    kernel = edit.array(conv, 1)
    return kernel is not None and len(kernel) == 1 and np.array_equal(kernel.ravel(), np.arange(kernel.size))


def result_of(conv: ir.Node) -> ir.Value:
    """After any scale and shift of its channels, such as YOLOv7's implicit layers."""
    value = conv.outputs[0]
    while len(value.uses()) == 1 and _is_affine(reader := value.consumers()[0]):
        value = reader.outputs[0]
    return value


def _is_affine(node: ir.Node) -> bool:
    if node.op_type not in ("Mul", "Add"):
        return node.op_type == "BatchNormalization"
    constants = [values for index in (0, 1) if (values := edit.array(node, index)) is not None]
    return any(set(values.shape[-2:]) <= {1} for values in constants)


def refuse_other_kinds(convolutions: Sequence[ir.Node]) -> None:
    """Name the models that are known by their branches, for files whose metadata does not say."""
    activated = [bool(edit.activation_after(result_of(conv))) for conv in convolutions]
    if len(activated) > 1 and sum(activated) == 1:  # the masks' prototypes
        require_detection("segment")
    by_grid: dict[int | None, list[ir.Node]] = defaultdict(list)
    for conv in convolutions:
        by_grid[edit.size(conv.outputs[0], 2)].append(conv)
    if any(len(level) != 3 for level in by_grid.values()):
        return
    level = next(iter(by_grid.values()))
    if len({edit.operand(conv) for conv in level}) < 3:  # the box and the objectness, from one tensor
        raise YoloEdgeError(
            "its heads are those of YOLOX, which takes BGR from 0 to 255, padded at the right and bottom; "
            "only models that take RGB from 0 to 1 in a centred letterbox are supported"
        )
    widths = [edit.size(conv.outputs[0], 1) or 0 for conv in level]
    if 1 not in widths:
        require_detection("pose")
    # A lone channel is an angle, or the only class of a pose model, whose keypoints have 2 or 3 channels each.
    raise YoloEdgeError(
        f"it is a {'rotated-box' if widths.count(1) > 1 else 'rotated-box or pose'} model; "
        "only box detectors are supported"
    )


def as_levels(branches: Sequence[Branch]) -> list[Level]:
    """From the finest grid to the coarsest."""
    by_grid: dict[tuple[int, ...], list[Branch]] = defaultdict(list)
    for branch in branches:
        by_grid[branch.logits.shape[1:]].append(branch)
    return [by_grid[grid] for grid in sorted(by_grid, reverse=True)]
