"""Files that a release wrote must open whole in every later one. Never regenerate them: add a folder."""

from pathlib import Path

from yolo_edge.jetson.report import measured_rows
from yolo_edge.model import description
from yolo_edge.runtime.builder.check import check_engine
from yolo_edge.runtime.ort.backend import OrtBackend

STORED = Path(__file__).parent.parent / "stored"


def test_exports_engine_descriptions_and_results_of_format_1():
    folder = STORED / "format-1"
    content, export = description.load(folder / "model.onnx")
    assert (export.model.names, export.model.nms.kind, export.model.heads[0].stride) == (("one", "two"), "diou", (4, 4))
    check_engine(OrtBackend(content, export.model), export.model, export.check, "fp32")
    engine = description.load(folder / "model.trt")[1]
    assert (engine.model, engine.engine.precision, engine.engine.export_sha256) == (export.model, "fp16", export.sha256)
    (row,) = measured_rows([folder / "bench.jsonl", folder / "eval.jsonl"])
    assert row.fps > 0 and row.ap is not None


def test_an_export_with_the_merged_convolutions_of_0_1():
    content, export = description.load(STORED / "format-1/siblings.onnx")
    assert b"siblings/0" in content
    check_engine(OrtBackend(content, export.model), export.model, export.check, "fp32")


def test_an_anchor_free_export_of_format_2():
    content, export = description.load(STORED / "format-2/model.onnx")
    assert (export.model.nms.kind, export.model.heads) == ("none", (("head0", (8, 8), 4),))
    check_engine(OrtBackend(content, export.model), export.model, export.check, "fp32")
