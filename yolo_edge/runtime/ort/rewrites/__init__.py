"""Rewrites of an export that pay on ONNX Runtime's CPU provider. They change nothing but the rounding."""

from typing import Any, NamedTuple, Optional, Sequence

from yolo_edge.model.spec import Model
from yolo_edge.runtime.host.heads import Predictor
from yolo_edge.runtime.ort.rewrites.box_branches import BoxBranches, part_box_branches
from yolo_edge.runtime.ort.rewrites.concats import dissolve_concats
from yolo_edge.runtime.ort.rewrites.editing import Editor
from yolo_edge.runtime.ort.rewrites.mish import vectorize_mish
from yolo_edge.runtime.ort.rewrites.objectness import keep_only_objectness
from yolo_edge.runtime.ort.rewrites.stem import read_packed_pixels
from yolo_edge.runtime.ort.rewrites.winograd import pair_rows


class Ends(NamedTuple):
    """How a graph's input and outputs differ from the export's."""

    packed: bool = False  # see read_packed_pixels
    predictors: Sequence[Predictor] = ()  # see keep_only_objectness
    box_branches: Optional[BoxBranches] = None  # see part_box_branches


def rewrite_for_cpu(network: Any, model: Model) -> Ends:
    """For an ONNX model whose outputs are the heads, with the export's shapes kept."""
    editor = Editor(network.graph)
    predictors = keep_only_objectness(editor, model)
    box_branches = part_box_branches(editor, network, model.layout)
    editor.tidy()
    for rewrite in (vectorize_mish, dissolve_concats, pair_rows):
        rewrite(editor)
        editor.tidy()
    packed = read_packed_pixels(editor)
    editor.tidy()
    return Ends(packed, predictors, box_branches)
