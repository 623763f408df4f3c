"""Where the network ends and the decode begins: at the convolutions that feed no other."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.export.passes import editing as edit
from yolo_edge.model.heads.anchor_free import SIDES

_TASKS = {"segment": "segmentation", "pose": "pose", "obb": "rotated-box", "classify": "classification"}


class Branch(NamedTuple):
    value: ir.Value
    logits: np.ndarray  # for the check image: [channels, rows, columns]


Level = Sequence[Branch]  # those of one grid


def require_detection(task: str) -> None:
    """`task` is in Ultralytics' words."""
    if task != "detect":
        raise YoloEdgeError(f"it is a {_TASKS.get(task, repr(task[:40]))} model; only box detectors are supported")


def branch_ends(graph: ir.Graph) -> list[ir.Value]:
    """The tensors from which the decode starts."""
    convolutions = _last_convolutions(graph)
    if not edit.nodes(graph, "Conv") or not convolutions:
        raise YoloEdgeError("it has no convolutions, so it is not a YOLO")
    _refuse_other_kinds(graph, convolutions)
    return [result_of(conv) for conv in convolutions]


def _last_convolutions(graph: ir.Graph) -> list[ir.Node]:
    last: list[ir.Node] = []
    feeding: set[ir.Node] = set()
    for node in reversed(graph):
        is_layer = node.op_type in ("Conv", "ConvTranspose") and not _weighs_bins(node)
        if is_layer and node not in feeding:
            last.append(node)
        if is_layer or node in feeding:
            feeding.update(node.predecessors())
    return last[::-1]


def _weighs_bins(conv: ir.Node) -> bool:
    """Ultralytics takes the mean of a side's distribution by a convolution, which belongs to the decode."""
    maker = edit.operand(conv).producer()
    while maker is not None and maker.op_type in ("Transpose", "Reshape", "Cast"):
        maker = edit.operand(maker).producer()
    return maker is not None and maker.op_type == "Softmax"


def result_of(conv: ir.Node) -> ir.Value:
    """After any scale and shift of its channels, such as YOLOv7's implicit layers."""
    value = conv.outputs[0]
    while len(value.uses()) == 1 and _is_affine(reader := value.consumers()[0]):
        value = reader.outputs[0]
    return value


def _is_affine(node: ir.Node) -> bool:
    if node.op_type not in ("Mul", "Add"):
        return node.op_type == "BatchNormalization"
    return any(map(is_uniform, constant_operands(node)))


def constant_operands(node: ir.Node) -> list[np.ndarray]:
    return [values for index in range(len(node.inputs)) if (values := edit.array(node, index)) is not None]


def is_uniform(constant: np.ndarray) -> bool:
    """Whether it has the same values at every position of a map."""
    return set(constant.shape[-2:]) <= {1}


def _refuse_other_kinds(graph: ir.Graph, convolutions: Sequence[ir.Node]) -> None:
    """Name the models that are known by their structure, for files whose metadata does not say."""
    activated = [bool(edit.activation_after(result_of(conv))) for conv in convolutions]
    if len(activated) > 1 and sum(activated) == 1:  # the masks' prototypes
        require_detection("segment")
    if edit.nodes(graph, "Cos"):
        require_detection("obb")
    widths_by_source: dict[ir.Value, list[int | None]] = defaultdict(list)
    for conv in convolutions:
        widths_by_source[edit.operand(conv)].append(edit.size(edit.operand(conv, 1), 0))
    has_objectness_branch = any(widths in ([SIDES, 1], [1, SIDES]) for widths in widths_by_source.values())
    if has_objectness_branch and any(len(widths) == 1 for widths in widths_by_source.values()):
        raise YoloEdgeError(
            "its heads are those of YOLOX, which takes BGR from 0 to 255, padded at the right and bottom; "
            "only models that take RGB from 0 to 1 in a centred letterbox are supported"
        )


def as_levels(branches: Sequence[Branch]) -> list[Level]:
    """From the finest grid to the coarsest."""
    by_grid: dict[tuple[int, ...], list[Branch]] = defaultdict(list)
    for branch in branches:
        by_grid[branch.logits.shape[1:]].append(branch)
    if all(len(level) == 3 for level in by_grid.values()):  # boxes, classes and keypoints
        require_detection("pose")
    return [by_grid[grid] for grid in sorted(by_grid, reverse=True)]
