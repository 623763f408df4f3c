"""Rewrites of an export that pay on ONNX Runtime's CPU provider. They change nothing but the rounding."""

from typing import Any, NamedTuple, Sequence

from yolo_edge.model.spec import Model
from yolo_edge.runtime.host.heads import Predictor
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


def rewrite_for_cpu(graph: Any, model: Model) -> Ends:
    """For a graph whose outputs are the heads, with the export's shapes kept."""
    editor = Editor(graph)
    predictors = keep_only_objectness(editor, model)
    for rewrite in (vectorize_mish, dissolve_concats, pair_rows):
        rewrite(editor)
        editor.tidy()
    packed = read_packed_pixels(editor)
    editor.tidy()
    return Ends(packed, predictors)
