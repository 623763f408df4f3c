"""From a trained model or an FP32 export to an INT8 export that has passed the gate."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from yolo_edge.calibration.gate import Budget, judge
from yolo_edge.calibration.pictures import DEFAULT_PICTURES, Selection, choose_pictures
from yolo_edge.calibration.quantizer import quantize
from yolo_edge.calibration.siblings import part_siblings
from yolo_edge.errors import YoloEdgeError
from yolo_edge.export import export_file, passes
from yolo_edge.export.decode import add_decode
from yolo_edge.export.original import check_input, expected_result
from yolo_edge.files import PathLike
from yolo_edge.outputs import Inputs
from yolo_edge.runtime import description
from yolo_edge.runtime.description import Description
from yolo_edge.runtime.detector import with_nms
from yolo_edge.runtime.model import INPUT_NAME
from yolo_edge.runtime.onnx_file import without_decode
from yolo_edge.runtime.ort_backend import open_session

log = logging.getLogger(__name__)


def export_int8(
    model: PathLike,
    out: PathLike,
    calibration: PathLike,
    *,
    budget: Budget = Budget(),  # noqa: B008 (a tuple)
    pictures: int = DEFAULT_PICTURES,
    **options: Any,
) -> Path:
    """`model` and `options` are those of export_file, or `model` is an FP32 export. No scale is ever cached."""
    out = Path(out)
    budget.validate()
    exported = Path(model).suffix.lower() in (".onnx", ".trt")
    if exported:
        _check_export(Path(model), options)
    description.require_target(out, for_engine=False, inputs=Inputs([Path(model)]))
    chosen = choose_pictures(Path(calibration), pictures)
    if budget.max_ap_loss is not None and chosen.labels is None:
        raise YoloEdgeError(f"--max-ap-loss needs YOLO labels, which {calibration} lacks; add them, or leave it out")
    with tempfile.TemporaryDirectory() as scratch:
        original, draft = Path(model), Path(scratch) / "int8.onnx"
        if not exported:
            original = export_file(model, Path(scratch) / "fp32.onnx", **options)
        content, described = _quantized(original, chosen.calibration)
        description.save(draft, content, described)
        judge(original, draft, chosen, budget)
    rule = with_nms(described.model, options.get("nms"), options.get("beta"))
    description.save(out, content, described._replace(model=rule))
    return out


def _check_export(path: Path, options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value is not None and name not in ("nms", "beta"):
            raise YoloEdgeError(f"{name} applies to the trained model, not to an export of it such as {path}")
    described = description.load(path)[1]
    if described.engine is not None:
        raise YoloEdgeError(f"{path} is an engine; calibrate its export, {path.with_suffix('.onnx')}")
    with_nms(described.model, options.get("nms"), options.get("beta"))  # a wrong rule fails before the work


def _quantized(original: Path, pictures: Selection) -> tuple[bytes, Description]:
    content, (model, *_) = description.load(original)
    if model.int8:
        raise YoloEdgeError(f"{original} is INT8 already; leave out --calib to build its engine")
    network = ir.from_proto(onnx.load_from_string(without_decode(content, model).SerializeToString()))
    del content
    part_siblings(network.graph)
    passes.tidy(network)
    coverage = quantize(network.graph, model, pictures)
    log.info("INT8     %.1f%% of the multiply-accumulates, from %d pictures", 100 * coverage.share, len(pictures))
    log.info("FP16     convolutions, by number and shape: %s", ", ".join(coverage.left_out) or "none")

    model = model._replace(int8=True)
    passes.tidy(network)
    add_decode(network.graph, model)
    passes.tidy(network)
    content = ir.to_proto(network).SerializeToString()
    session = open_session(without_decode(content, model).SerializeToString())
    return content, Description(model, expected_result(model, session.run(None, {INPUT_NAME: check_input(model)})))
