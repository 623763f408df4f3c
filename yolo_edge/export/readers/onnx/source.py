"""A file cut at its decoded boxes and at its raw branches, and the input that it takes."""

from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.export.passes import editing as edit
from yolo_edge.export.readers.onnx.branches import branch_ends, require_detection
from yolo_edge.export.readers.onnx.loading import explained, load
from yolo_edge.export.readers.onnx.lowering import lift_constants
from yolo_edge.export.readers.onnx.metadata import Metadata
from yolo_edge.export.readers.onnx.reshaping import end_at, forget_shapes
from yolo_edge.export.readers.onnx.selection import Selection, cut_selection
from yolo_edge.model.spec import MAX_BATCH, MAX_SIDE

_USUAL_SIZE = 640, 640


class Source(NamedTuple):
    to_boxes: bytes  # a model whose outputs are the decoded boxes and scores, in whatever form
    to_branches: bytes  # one that ends before the decode
    metadata: Metadata
    selection: Selection
    batch: int
    channels: int
    size: tuple[int, int]  # width and height; the default ones, if they are free
    size_is_free: bool


def read_source(path: Path) -> Source:
    proto = load(path)
    metadata = Metadata(proto)
    require_detection(metadata.task)
    with explained("it is damaged"):
        model = ir.from_proto(proto)
        selection = cut_selection(model)
        forget_shapes(model.graph)  # a file's own can be stale
        to_boxes = ir.to_proto(model).SerializeToString()
        lift_constants(model)
        end_at(model, branch_ends(model.graph))
        to_branches = ir.to_proto(model).SerializeToString()
    batch, channels, height, width = _input_shape(model.graph)
    usual_width, usual_height = metadata.size or _USUAL_SIZE
    size = width or usual_width, height or usual_height
    if not all(0 < side <= MAX_SIDE for side in size) or (batch or 1) > MAX_BATCH:
        raise YoloEdgeError(f"its input is past the limits of {MAX_SIDE} pixels a side and {MAX_BATCH} images")
    return Source(to_boxes, to_branches, metadata, selection, batch or 1, channels or 3, size, not (width or height))


def _input_shape(graph: ir.Graph) -> list[int | None]:
    """With None for a free axis."""
    if len(graph.inputs) != 1:
        raise YoloEdgeError(f"it has {len(graph.inputs)} inputs, where a YOLO takes the images alone")
    (images,) = graph.inputs
    shape = [length if (length := edit.size(images, axis) or 0) > 0 else None for axis in range(4)]
    is_planar = images.shape is not None and len(images.shape) == 4 and shape[1] in (1, 3, None)
    if not is_planar or images.dtype != ir.DataType.FLOAT:
        lengths = [length if isinstance(length, int) else "any" for length in images.shape or ()]
        raise YoloEdgeError(
            f"it takes {images.dtype} {lengths}, which means another preprocessing; only models that take "
            "RGB from 0 to 1 as [batch, channels, height, width] are supported"
        )
    return shape
