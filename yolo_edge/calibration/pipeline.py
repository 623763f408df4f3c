"""From a trained model or an FP32 export to an INT8 export that has passed the gate."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.files import PathLike
from yolo_edge.base.outputs import Inputs
from yolo_edge.calibration.gate import Budget, Gate
from yolo_edge.calibration.images import DEFAULT_IMAGES, choose_images
from yolo_edge.calibration.quantizer import Form, Quantizer
from yolo_edge.evaluation.footage import Footage
from yolo_edge.export import passes
from yolo_edge.export.decode import add_decode
from yolo_edge.export.options import Options, Size
from yolo_edge.export.pipeline import export_with
from yolo_edge.export.verify import expected_result
from yolo_edge.model import description
from yolo_edge.model.description import Check, Description
from yolo_edge.model.onnx_file import without_decode
from yolo_edge.model.spec import INPUT_NAME, Model
from yolo_edge.runtime.builder.check import CONFIDENT_SCORE
from yolo_edge.runtime.frames import as_frame
from yolo_edge.runtime.host.preprocess import Preprocessor
from yolo_edge.runtime.ort.backend import open_session

log = logging.getLogger(__name__)

# While the estimated error of an object's logits is over the first, layers may leave INT8 down to the second.
_ERRORS_AND_SHARES = (0.02, 0.95), (0.08, 0.9)
_LOWER_SHARES = 0.85, 0.7, 0.5  # tried in turn while the gate fails
_FEWEST_CONFIDENT = 4


def export_int8(
    model: PathLike,
    out: PathLike,
    calibration: PathLike,
    *,
    budget: Budget = Budget(),  # noqa: B008 (a tuple)
    images: int = DEFAULT_IMAGES,
    steps: int | None = None,
    board: str | None = None,
    cfg: PathLike | None = None,
    names: PathLike | None = None,
    size: Size | None = None,
    camera: tuple[int, int] | None = None,
    batch: int = 1,
    classes: Sequence[str | int] | None = None,
    drop_levels: int = 0,
    nms: str | None = None,
    beta: float | None = None,
    decode: str | None = None,
) -> Path:
    """Export a model with INT8 scales, if it keeps its accuracy on images that were held out of calibration.

    The arguments from `cfg` on are those of `export_file`. For an export of yolo-edge, only `nms` and `beta` apply.

    Args:
        model: What `export_file` takes, or an FP32 export.
        out: The `.onnx` file to write.
        calibration: Images of the real scene: a folder, a list file, a dataset yaml, `obj.data` or a video.
        budget: How much accuracy may be lost.
        images: The largest number of images to use, 256 by default.
        steps: How many steps to learn for. By default 3 for each image, or fewer for a large model on a CPU.
        board: "xavier" for the form that suits GPUs which do not fuse a convolution with its activation.

    Returns:
        The path of the export.

    Raises:
        YoloEdgeError: If the export loses more accuracy than the budget allows. Nothing is written then.

    Example:
        >>> export_int8("shapes.onnx", "shapes-int8.onnx", "held-out", budget=Budget(min_agreement=85), steps=20)
        PosixPath('shapes-int8.onnx')
    """
    out, options = Path(out), Options(size, camera, batch, classes, drop_levels, nms, beta, decode)
    budget.validate()
    if board not in (None, "xavier"):
        raise YoloEdgeError(f"board is 'xavier' or None, not {board!r}")
    if not (steps is None or (isinstance(steps, int) and steps >= 0)):
        raise YoloEdgeError(f"steps is a whole number from 0, not {steps!r}")
    exported = description.is_export_or_engine(Path(model))
    if exported:
        files = [name for name, path in (("cfg", cfg), ("names", names)) if path is not None]
        _check_export(Path(model), files + options.given(), nms, beta)
    description.require_target(out, for_engine=False, inputs=Inputs([Path(model)]))
    chosen = choose_images(Path(calibration), images)
    if budget.max_ap_loss is not None and chosen.labels is None:
        raise YoloEdgeError(f"--max-ap-loss needs YOLO labels, which {calibration} lacks; add them, or leave it out")
    with tempfile.TemporaryDirectory() as scratch:
        original, draft = Path(model), Path(scratch) / "int8.onnx"
        if not exported:
            original = export_with(Path(model), Path(scratch) / "fp32.onnx", options, cfg, names)
        gate = Gate(original, chosen, budget)
        quantizer = calibrate(original, chosen.calibration, steps, unfused=board == "xavier")
        content, described = _first_to_pass(quantizer, gate, draft)
    if described.check.rows[:, 4].min() < CONFIDENT_SCORE:
        log.warning("the model is sure of nothing in its test image, so engines are checked only for gross faults")
    description.save(out, content, described._replace(model=described.model.with_nms(nms, beta)))
    return out


def _check_export(path: Path, given: Sequence[str], nms: str | None, beta: float | None) -> None:
    for name in given:
        if name not in ("nms", "beta"):
            raise YoloEdgeError(f"{name} applies to the trained model, not to an export of it such as {path}")
    described = description.read(path)
    if described.engine is not None:
        raise YoloEdgeError(f"{path} is an engine; calibrate its export, {path.with_suffix('.onnx')}")
    if described.model.int8:
        raise YoloEdgeError(f"{path} is INT8 already; leave out --calib to build its engine")
    described.model.with_nms(nms, beta)  # a wrong rule fails before the work


def calibrate(original: Path, images: Footage, steps: int | None, unfused: bool = False) -> Quantizer:
    content, (model, *_) = description.load(original)
    network = ir.from_proto(onnx.load_from_string(without_decode(content, model).SerializeToString()))
    del content
    passes.optimize(network)  # a stored export may predate a pass
    return Quantizer(network, model, images, steps, unfused)


def _first_to_pass(quantizer: Quantizer, gate: Gate, draft: Path) -> tuple[bytes, Description]:
    form = min((quantizer.form(*limits) for limits in _ERRORS_AND_SHARES), key=lambda form: form.error)
    lower_shares = list(_LOWER_SHARES)
    while True:
        content, described = as_export(quantizer, form)
        description.save(draft, content, described)
        verdict = gate.judge(draft)
        if not (verdict.failures and lower_shares):
            break
        log.info("with %.1f%% in INT8, %s; leaving more in FP16", 100 * form.share, "; ".join(verdict.failures))
        form = quantizer.form(0, lower_shares.pop(0))
    log.info("INT8     %.1f%% of the activations' traffic", 100 * form.share)
    log.info("FP16     convolutions, by number and shape: %s", ", ".join(quantizer.left_out(form)) or "none")
    verdict.report()
    if verdict.failures:
        raise YoloEdgeError(
            f"the INT8 gate failed: {'; '.join(verdict.failures)}; calibrate on more images of the real scene, "
            "or use --fp16. Nothing was written"
        )
    return content, described


def as_export(quantizer: Quantizer, form: Form) -> tuple[bytes, Description]:
    network, model = quantizer.written(form), quantizer.model._replace(int8=True)
    add_decode(network.graph, model)
    passes.tidy(network)
    content = ir.to_proto(network).SerializeToString()
    return content, Description(model, _check_of(content, model, quantizer.test_image))


def _check_of(content: bytes, model: Model, image: np.ndarray) -> Check:
    """The confident candidates that the INT8 graph finds in the image or, if those are too few, the best ones."""
    session = open_session(without_decode(content, model).SerializeToString())
    heads = session.run(None, {INPUT_NAME: Preprocessor(model._replace(batch=1))([as_frame(image)])})
    check = expected_result(model, image, heads)
    confident = check.rows[check.rows[:, 4] >= CONFIDENT_SCORE]
    return check._replace(rows=confident) if len(confident) >= _FEWEST_CONFIDENT else check
