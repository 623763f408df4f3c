"""Rewrites of an export that pay on ONNX Runtime's CPU provider. They change nothing but the rounding."""

from typing import Any, NamedTuple, Sequence

from yolo_edge.runtime.cpu_graph.concats import dissolve_concats
from yolo_edge.runtime.cpu_graph.editing import Editor
from yolo_edge.runtime.cpu_graph.mish import vectorize_mish
from yolo_edge.runtime.cpu_graph.objectness import Predictor, keep_only_objectness
from yolo_edge.runtime.cpu_graph.stem import read_packed_pixels
from yolo_edge.runtime.cpu_graph.winograd import pair_rows
from yolo_edge.runtime.model import Model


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
