"""Every reference model against its original framework, and through TensorRT-RTX's builder."""

import functools
import json
import runpy

import cv2
import onnx
import pytest

from tests.support import DATA, assert_matches_reference, assert_same_objects, data, rows_of
from yolo_edge import Detector, YoloEdgeError
from yolo_edge.export import export_file
from yolo_edge.runtime.builder import build_engine

NAMES = sorted(path.stem for path in DATA.glob("reference/*.json")) or ["yolov5n"]
LATER = sorted(f"later/{path.stem}" for path in DATA.glob("reference/later/*.json"))
TASKS = sorted(path.stem for path in DATA.glob("reference/tasks/*.json"))
# Of those that TensorRT 8.2 lists as supported.
OPERATORS = {
    *("Add", "BatchNormalization", "Concat", "Conv", "Exp", "GlobalAveragePool", "HardSigmoid", "LeakyRelu", "MaxPool"),
    *("Mul", "Relu", "Reshape", "Resize", "Sigmoid", "Slice", "Softplus", "SpaceToDepth", "Split", "Tanh", "Transpose"),
    *("AveragePool", "MatMul", "ReduceSum", "Softmax", "Sub"),
}


def read_case(name):
    path = data(f"reference/{name}.json")
    return path, json.loads(path.read_text())


def size_of(case):
    return tuple(map(int, case["size"].split("x")))


@pytest.fixture(scope="module", params=[*NAMES, *LATER])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def export(name, tmp_path_factory):
    (path, case), folder = read_case(name), tmp_path_factory.mktemp("reference")
    source = path.parent / case["model"] if "model" in case else folder / "seeded.weights"
    if "recipe" in case:
        runpy.run_path(str(data("tools/make_weights.py")))["write"](path.parent / case["recipe"], source)
    cfg = path.parent / case["cfg"] if "cfg" in case else None
    yield export_file(source, folder / f"{path.stem}.onnx", cfg=cfg, size=size_of(case), decode=case.get("decode"))
    for large in folder.iterdir():
        large.unlink()


def test_detections_are_the_frameworks(cuda, use_tensorrt, export, name, tmp_path):
    assert_matches_reference(functools.partial(Detector, export), name)
    if name in LATER:  # the full-size Darknet models would take minutes on the double
        use_tensorrt("8.2.1")
        assert_matches_reference(functools.partial(Detector, build_engine(export, tmp_path / "model.trt")), name)


def test_the_graph_is_one_that_jetpack_4_reads(export):
    model = onnx.load(export)
    onnx.checker.check_model(export)
    assert (model.ir_version, [(opset.domain, opset.version) for opset in model.opset_import]) == (7, [("", 13)])
    assert {node.op_type for node in model.graph.node} <= OPERATORS


def test_tensorrt_rtx_builds_it(export, rtx):
    assert build_engine(export, precision="fp16").stat().st_size > export.stat().st_size / 3


@pytest.mark.parametrize("case_name", ["yolo26n", "yolov10n-narrow"])
def test_the_nms_free_branches_in_a_batch(cuda, use_tensorrt, case_name, tmp_path):
    path, case = read_case(f"later/{case_name}")
    export = export_file(path.parent / case["model"], tmp_path / "model.onnx", size=size_of(case), nms="none", batch=2)
    assert {node.op_type for node in onnx.load(export).graph.node} <= OPERATORS
    use_tensorrt("10.3.0")
    for model in (export, build_engine(export)):
        assert_matches_reference(functools.partial(Detector, model), f"later/{case_name}", answers="one2one")


def test_yolov5_lite(tmp_path):
    """The box is the best that the project's own code gives for this image."""
    export = export_file(data("models/pytorch/custom-v5lite.pt"), tmp_path / "model.onnx", size=(384, 256), batch=2)
    assert {node.op_type for node in onnx.load(export).graph.node} <= OPERATORS
    with Detector(export, conf=0.1) as detector:
        found = detector(cv2.imread(str(data("media/dog-384x256.png"))))
    assert_same_objects(rows_of(found)[:1], [138.14, 196.96, 155.28, 211.49, 0.12107, 0], score=1e-4)


@pytest.mark.parametrize("case_name", TASKS)
def test_other_tasks_are_refused_by_name(case_name, tmp_path):
    path, case = read_case(f"tasks/{case_name}")
    task = {"segment": "segmentation", "pose": "pose", "obb": "rotated-box"}[case["task"]]
    with pytest.raises(YoloEdgeError, match=f"is a {task} .*only box detectors"):
        export_file(path.parent / case["model"], tmp_path / "model.onnx")
