"""Every reference model against its original framework, and through TensorRT-RTX's builder."""

import json
import runpy

import onnx
import pytest

from tests.support import DATA, assert_matches_reference, data
from yolo_edge import Detector
from yolo_edge.export import export_file
from yolo_edge.runtime.builder import build_engine

NAMES = sorted(path.stem for path in DATA.glob("reference/*.json")) or ["yolov5n"]
# Of those that TensorRT 8.2 lists as supported.
OPERATORS = {
    *("Add", "BatchNormalization", "Concat", "Conv", "Exp", "GlobalAveragePool", "HardSigmoid", "LeakyRelu", "MaxPool"),
    *("Mul", "Relu", "Reshape", "Resize", "Sigmoid", "Slice", "Softplus", "SpaceToDepth", "Split", "Tanh", "Transpose"),
}


@pytest.fixture(scope="module", params=NAMES)
def export(request, tmp_path_factory):
    path, folder = data(f"reference/{request.param}.json"), tmp_path_factory.mktemp("reference")
    case = json.loads(path.read_text())
    source = path.parent / case["model"] if "model" in case else folder / "seeded.weights"
    if "recipe" in case:
        runpy.run_path(str(data("tools/make_weights.py")))["write"](path.parent / case["recipe"], source)
    cfg = path.parent / case["cfg"] if "cfg" in case else None
    size = tuple(map(int, case["size"].split("x")))
    yield export_file(source, folder / f"{request.param}.onnx", cfg=cfg, size=size, decode=case.get("decode"))
    for large in folder.iterdir():
        large.unlink()


def test_detections_are_the_frameworks(export):
    assert_matches_reference(lambda conf: Detector(export, conf=conf), export.stem)


def test_the_graph_is_one_that_jetpack_4_reads(export):
    model = onnx.load(export)
    onnx.checker.check_model(export)
    assert (model.ir_version, [(opset.domain, opset.version) for opset in model.opset_import]) == (7, [("", 13)])
    assert {node.op_type for node in model.graph.node} <= OPERATORS


def test_tensorrt_rtx_builds_it(export, rtx):
    assert build_engine(export, precision="fp16").stat().st_size > export.stat().st_size / 3
