"""What the original model itself computes, which the export and every engine must reproduce."""

from collections.abc import Sequence

import numpy as np
import onnxruntime
import torch
from torch import nn

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.export.readers.pytorch.refusals import OTHER_ROUTE
from yolo_edge.model.description import Check
from yolo_edge.model.spec import Model
from yolo_edge.runtime.builder.check import candidate_settings
from yolo_edge.runtime.frames import as_frame
from yolo_edge.runtime.host.postprocess import Postprocessor
from yolo_edge.runtime.host.preprocess import Preprocessor

_CHECKED_CANDIDATES = 50
_FATAL_ONLY = 4
# Of a logit. Float32 rounding grows with the values, so past a trained model's range the tolerance does too.
_TOLERANCE, _TRAINED_RANGE = 5e-3, 50


def check_image() -> np.ndarray:
    """Overlapping rectangles of many sizes: something for every head, and small once compressed."""
    random = np.random.RandomState(0)
    image = np.full((240, 320, 3), 128, np.uint8)
    for side in np.geomspace(200, 8, 80):
        top, left = random.randint(-8, 232), random.randint(-8, 312)
        height, width = (side * random.uniform(0.3, 1, 2)).astype(int) + 8
        image[max(top, 0) : top + height, max(left, 0) : left + width] = random.randint(0, 256, 3)
    return image


def check_input(model: Model) -> np.ndarray:
    """Two different images where the model takes a batch, to show up a batch size fixed in the graph."""
    images = [check_image(), check_image()[::-1]][: model.batch]
    return Preprocessor(model._replace(batch=len(images)))([as_frame(image) for image in images])


def run_module(module: nn.Module, model: Model, images: np.ndarray, every_weight: bool) -> list[np.ndarray]:
    """The module's heads. With `every_weight`, a layer that has weights and never runs is an error."""
    for name, tensor in module.state_dict().items():
        if not tensor.isfinite().all():
            raise YoloEdgeError(f"the weights ({name}) hold NaN or infinity, as after a diverged training run")
    idle = {layer: name for name, layer in module.named_modules() if list(layer.parameters(recurse=False))}

    def mark_as_run(layer: nn.Module, _: object) -> None:
        idle.pop(layer, None)

    hooks = [layer.register_forward_pre_hook(mark_as_run) for layer in idle]
    try:
        with torch.no_grad():
            heads = [head.numpy() for head in module(torch.from_numpy(images))]
    except (RuntimeError, AttributeError, IndexError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise YoloEdgeError(f"the model does not run at {model.width}x{model.height}: {reason}") from error
    finally:
        for hook in hooks:
            hook.remove()
    if every_weight and idle:
        layer_name = next(iter(idle.values()))
        raise YoloEdgeError(
            f"{layer_name} is not part of the standard block, so this model was modified; {OTHER_ROUTE}"
        )
    require_described(heads, model)
    return heads


def require_described(heads: Sequence[np.ndarray], model: Model) -> None:
    shapes, wanted = [head.shape[1:] for head in heads], [model.layout.shape(head) for head in model.heads]
    if shapes != wanted:
        raise YoloEdgeError(f"the heads' channels, rows and columns are {shapes}, but their description gives {wanted}")
    require_finite(heads)


def require_finite(heads: Sequence[np.ndarray]) -> None:
    if not all(np.isfinite(head).all() for head in heads):
        raise YoloEdgeError("the model gives NaN or infinity for a plain image, so its weights are damaged")


def expected_result(model: Model, image: np.ndarray, heads: Sequence[np.ndarray]) -> Check:
    found = Postprocessor(model)([head[0] for head in heads], candidate_settings(0, _CHECKED_CANDIDATES))
    if not len(found.scores):
        raise YoloEdgeError("the model scores every box of a plain image as exactly 0, so its weights are damaged")
    return Check(image, found.rows())


def run_graph(content: bytes, images: np.ndarray) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    # The graph as it is written, and without the copies of the weights that optimising it would make.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False
    options.log_severity_level = _FATAL_ONLY  # an error is raised as well
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return list(session.run(None, {session.get_inputs()[0].name: images}))


def verify_export(content: bytes, model: Model, images: np.ndarray, heads: Sequence[np.ndarray]) -> None:
    """Compare every value that the ONNX file gives with the original's, decoded apart from the graph."""
    actual = run_graph(content, images)[0]
    wanted_shape = len(images), model.layout.cell_count, model.layout.prediction_columns
    if actual.shape != wanted_shape:
        raise YoloEdgeError(f"the ONNX graph gives the shape {actual.shape}, not {wanted_shape}; nothing was written")
    for predicted, own_heads in zip(actual, zip(*heads)):
        part = disagreement(predicted, model, own_heads)
        if part is not None:
            raise YoloEdgeError(f"the ONNX graph's {part} differ from the original model's; nothing was written")


def disagreement(predicted: np.ndarray, model: Model, heads: Sequence[np.ndarray]) -> str | None:
    """The part, if any, in which rows of centre, size and probabilities differ from the decode of one image's heads."""
    layout, tolerance = model.layout, _tolerance(heads)
    strides = np.repeat([head.stride for head in model.heads], [layout.cells_of(head) for head in model.heads], axis=0)
    with np.errstate(all="ignore"):
        centres, sizes, scores = np.split(predicted, [2, 4], axis=1)
        wanted_centres, wanted_sizes, wanted_scores = np.split(layout.predictions(heads), [2, 4], axis=1)
        agreement = {
            "box centres": np.allclose(centres / strides, wanted_centres / strides, 0, tolerance),
            "box sizes": np.allclose(sizes, wanted_sizes, tolerance, 0.01),
            "scores": scores_agree(scores, wanted_scores, heads),
        }
    return next((part for part, agrees in agreement.items() if not agrees), None)


def scores_agree(scores: np.ndarray, wanted: np.ndarray, heads: Sequence[np.ndarray]) -> bool:
    return np.allclose(scores, wanted, _tolerance(heads), 1e-5)


def _tolerance(heads: Sequence[np.ndarray]) -> float:
    return _TOLERANCE * max(max(float(np.abs(head).max()) for head in heads) / _TRAINED_RANGE, 1)
