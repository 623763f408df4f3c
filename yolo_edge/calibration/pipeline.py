"""From a trained model or an FP32 export to an INT8 export that has passed the gate."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.files import PathLike
from yolo_edge.base.outputs import Inputs
from yolo_edge.calibration.gate import Budget, judge
from yolo_edge.calibration.images import DEFAULT_IMAGES, Selection, choose_images
from yolo_edge.calibration.quantizer import quantize
from yolo_edge.calibration.siblings import part_siblings
from yolo_edge.export import passes
from yolo_edge.export.decode import add_decode
from yolo_edge.export.options import Options, Size
from yolo_edge.export.pipeline import export_with
from yolo_edge.export.verify import check_input, expected_result
from yolo_edge.model import description
from yolo_edge.model.description import Description
from yolo_edge.model.onnx_file import without_decode
from yolo_edge.model.spec import INPUT_NAME
from yolo_edge.runtime.ort.backend import open_session

log = logging.getLogger(__name__)


def export_int8(
    model: PathLike,
    out: PathLike,
    calibration: PathLike,
    *,
    budget: Budget = Budget(),  # noqa: B008 (a tuple)
    images: int = DEFAULT_IMAGES,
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

    Returns:
        The path of the export.

    Raises:
        YoloEdgeError: If the export loses more accuracy than the budget allows. Nothing is written then.

    Example:
        >>> export_int8("shapes.onnx", "shapes-int8.onnx", "held-out", budget=Budget(min_agreement=85))
        PosixPath('shapes-int8.onnx')
    """
    out, options = Path(out), Options(size, camera, batch, classes, drop_levels, nms, beta, decode)
    budget.validate()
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
        content, described = _quantized(original, chosen.calibration)
        description.save(draft, content, described)
        judge(original, draft, chosen, budget)
    rule = described.model.with_nms(nms, beta)
    description.save(out, content, described._replace(model=rule))
    return out


def _check_export(path: Path, given: Sequence[str], nms: str | None, beta: float | None) -> None:
    for name in given:
        if name not in ("nms", "beta"):
            raise YoloEdgeError(f"{name} applies to the trained model, not to an export of it such as {path}")
    described = description.load(path)[1]
    if described.engine is not None:
        raise YoloEdgeError(f"{path} is an engine; calibrate its export, {path.with_suffix('.onnx')}")
    described.model.with_nms(nms, beta)  # a wrong rule fails before the work


def _quantized(original: Path, images: Selection) -> tuple[bytes, Description]:
    content, (model, *_) = description.load(original)
    if model.int8:
        raise YoloEdgeError(f"{original} is INT8 already; leave out --calib to build its engine")
    network = ir.from_proto(onnx.load_from_string(without_decode(content, model).SerializeToString()))
    del content
    part_siblings(network.graph)
    passes.tidy(network)
    coverage = quantize(network.graph, model, images)
    log.info("INT8     %.1f%% of the multiply-accumulates, from %d images", 100 * coverage.share, len(images))
    log.info("FP16     convolutions, by number and shape: %s", ", ".join(coverage.left_out) or "none")

    model = model._replace(int8=True)
    passes.tidy(network)
    add_decode(network.graph, model)
    passes.tidy(network)
    content = ir.to_proto(network).SerializeToString()
    session = open_session(without_decode(content, model).SerializeToString())
    return content, Description(model, expected_result(model, session.run(None, {INPUT_NAME: check_input(model)})))
