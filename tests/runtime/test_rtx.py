"""NVIDIA's real parser and builder, which TensorRT-RTX runs without a GPU, and the typed FP16 graph."""

import shutil

import cv2
import numpy as np
import onnx
import pytest

from tests.export.models import heads_of, run_graph
from tests.support import REAL_MODELS, assert_same_objects, command, data
from yolo_edge import YoloEdgeError
from yolo_edge.model import description
from yolo_edge.model.onnx_file import without_decode
from yolo_edge.runtime.builder import build_engine
from yolo_edge.runtime.builder.half_precision import to_half
from yolo_edge.runtime.builder.plan import Recipe, _pools_alone, compile_plan
from yolo_edge.runtime.frames import as_frame
from yolo_edge.runtime.host.postprocess import Postprocessor
from yolo_edge.runtime.host.preprocess import Preprocessor
from yolo_edge.runtime.trt.api import load_tensorrt


@pytest.mark.parametrize("name", [*REAL_MODELS, "shapes-batch"])
def test_fp32_and_fp16_engines_build(rtx, exported, tmp_path, name):
    sizes = {}
    for precision in ("fp32", "fp16"):
        plan, described = description.load(build_engine(exported(name), tmp_path / "model.trt", precision=precision))
        assert (described.engine.precision, described.engine.library) == (precision, "tensorrt_rtx")
        sizes[precision] = len(plan)
    assert sizes["fp32"] > exported(name).stat().st_size * 0.8
    assert sizes["fp16"] < sizes["fp32"]


def test_the_whole_graph_keeps_its_batch_axis_in_tensorrt(rtx, exported):
    tensorrt = load_tensorrt("tensorrt_rtx")
    builder = tensorrt.start("Builder")
    network, _parser = tensorrt.parse(builder, exported("shapes-batch").read_bytes())
    assert tuple(network.get_output(0).shape) == (-1, 3 * (24 * 16 + 12 * 8), 8)


@pytest.mark.parametrize("name", ["shapes-batch", "yolov4-tiny", "yolo11n"])
def test_a_models_pools_build_alone(rtx, exported, name):
    content, described = description.load(exported(name))
    tensorrt = load_tensorrt("tensorrt_rtx")
    builder = tensorrt.start("Builder")
    network, _parser = tensorrt.parse(builder, _pools_alone(without_decode(content, described.model)))
    assert network.num_outputs == 3
    assert builder.build_serialized_network(network, tensorrt.configure(builder, "fp32", None))


def test_a_graph_that_tensorrt_rejects_gives_its_reason(rtx, exported):
    content, described = description.load(exported("shapes"))
    model = onnx.load_from_string(content)
    model.graph.node[1].op_type = "Imaginary"
    with pytest.raises(YoloEdgeError, match=r"could not read the ONNX graph: .*Imaginary"):
        compile_plan(
            load_tensorrt("tensorrt_rtx"), None, model.SerializeToString(), described.model, Recipe("fp32", False)
        )


def test_the_main_job_and_its_error_without_a_gpu(rtx, tmp_path):
    shutil.copy(data("models/pytorch/yolov5n.pt"), tmp_path)
    result = command("export", "yolov5n.pt", "--fp16", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "yolov5n.onnx\nyolov5n.trt\n")
    assert "1.87 M parameters, 4.47 GFLOPs" in result.stderr
    result = command("bench", "yolov5n.trt", cwd=tmp_path)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and line.endswith("without a GPU, use yolov5n.onnx")


@pytest.mark.parametrize("name", REAL_MODELS)
def test_the_typed_fp16_graph_finds_what_fp32_finds(exported, name):
    content, (model, *_) = description.load(exported(name))
    half = to_half(without_decode(content, model).SerializeToString(), half_input=True)
    onnx.checker.check_model(half, full_check=True)
    for image in ("dog", "bus", "person"):
        images = Preprocessor(model)([as_frame(cv2.imread(str(data(f"media/{image}.jpg"))))])
        heads = run_graph(half, images.astype(np.float16))
        assert {head.dtype for head in heads} == {np.dtype(np.float16)}
        found, expected = (
            Postprocessor(model)([head[0] for head in outputs], model.nms.settings()).rows()
            for outputs in (heads, heads_of(exported(name), images))
        )
        assert len(expected) >= 3
        assert_same_objects(found, expected, pixels=1, score=0.01, conf=0.25)
