"""INT8 exports of real models meet TensorRT's missing kernels, and the engine check."""

import functools
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

from tests.calibration.test_int8 import first_of, network_of, quantized, write_scenes
from tests.export.models import skip_unless_fp16_rounds
from tests.runtime.test_missing_kernels import int8_convolutions
from tests.support import EXPORTS, REAL_MODELS, data
from yolo_edge import YoloEdgeError
from yolo_edge.calibration import placement
from yolo_edge.export import export_file
from yolo_edge.export.verify import check_image, check_input, expected_result, run_graph
from yolo_edge.model import description
from yolo_edge.model.onnx_file import attribute, drop_unused, without_decode
from yolo_edge.runtime.builder import build_engine
from yolo_edge.runtime.builder.check import CONFIDENT_SCORE, check_engine
from yolo_edge.runtime.builder.half_precision import to_half
from yolo_edge.runtime.builder.missing_kernels import Remedies, leave_in_float
from yolo_edge.runtime.builder.plan import Recipe, compile_plan
from yolo_edge.runtime.host.postprocess import Postprocessor
from yolo_edge.runtime.host.preprocess import Preprocessor
from yolo_edge.runtime.trt.api import load_tensorrt

SEEDS = 20
FAULTS = {
    "swapped channels": {"before": lambda images: images[:, ::-1]},
    "input from 0 to 255": {"before": lambda images: images * 255},
    "input from -1 to 1": {"before": lambda images: images * 2 - 1},
    "input with its channels last": {"before": lambda images: images.transpose(0, 2, 3, 1).reshape(images.shape)},
    "heads with their channels last": {"after": lambda head: head.transpose(1, 2, 0).reshape(head.shape)},
    "heads with rows for columns": {"after": lambda head: head.transpose(0, 2, 1).reshape(head.shape)},
}


@pytest.fixture(scope="module")
def real_int8(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")

    @functools.cache
    def make(name, unfused=False):
        data(EXPORTS[name][0])
        export = export_file(EXPORTS[name][0], folder / f"{name}-{unfused}.onnx", size=256)
        return quantized(export, first_of(data("coco/calib"), 6), export, share=0.9, unfused=unfused)

    return make


def engine_of(graph, model, before=lambda images: images, after=lambda head: head):
    """A backend that computes the graph node by node, so that an FP16 one rounds between its layers."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(graph, options)

    def detect(frames, settings):
        runs = (session.run(None, {"images": before(Preprocessor(model)([frame])).copy()}) for frame in frames)
        return [Postprocessor(model)([after(head[0].astype(np.float32)) for head in heads], settings) for heads in runs]

    return SimpleNamespace(detect=detect)


def in_fp16(graph):
    skip_unless_fp16_rounds()
    return to_half(graph, half_input=False)


def with_ranges_unused(export, seed):
    """As on Xavier, where TensorRT may run any layer in FP16, and so leave its tensors unrounded."""
    content, described = description.load(export)
    message, random = without_decode(content, described.model), np.random.default_rng(seed)
    makers, share = {node.output[0]: node for node in message.graph.node}, random.uniform(0.1, 1)
    pairs = [node for node in message.graph.node if node.op_type == "DequantizeLinear" and random.random() < share]
    unrounded = {node.output[0]: makers[node.input[0]].input[0] for node in pairs}
    for node in message.graph.node:
        node.input[:] = [unrounded.get(name, name) for name in node.input]
    drop_unused(message.graph)
    return message.SerializeToString()


@pytest.mark.parametrize("name", REAL_MODELS)
def test_the_check_accepts_the_fp16_graph_that_tensorrt_11_is_given(real_int8, name):
    model, check, *_ = description.read(real_int8(name))
    assert len(check.rows) >= 10 and check.rows[:, 4].min() >= CONFIDENT_SCORE
    check_engine(engine_of(in_fp16(network_of(real_int8(name))), model), model, check, "int8")


@pytest.mark.parametrize("name", ["yolo11n", "yolo26n"])
def test_the_check_accepts_any_choice_of_precisions_on_xavier(real_int8, name):
    export = real_int8(name, unfused=True)
    model, check, *_ = description.read(export)
    assert check.rows[:, 4].min() >= CONFIDENT_SCORE
    for seed in range(SEEDS):
        check_engine(engine_of(with_ranges_unused(export, seed), model), model, check, "int8")


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", REAL_MODELS)
def test_the_check_refuses_a_wrong_engine(real_int8, name, fault):
    model, check, *_ = description.read(real_int8(name))
    with pytest.raises(YoloEdgeError, match=r"finds only|red and blue"):
        check_engine(engine_of(network_of(real_int8(name)), model, **FAULTS[fault]), model, check, "int8")


def test_an_nms_free_model_gets_confident_objects_too(tmp_path):
    export = export_file(data(EXPORTS["yolo26n"][0]), tmp_path / "model.onnx", size=128, nms="none")
    model, check, *_ = description.read(quantized(export, first_of(data("coco/calib"), 6), export, share=0.9))
    check_engine(engine_of(in_fp16(network_of(export)), model), model, check, "int8")
    with pytest.raises(YoloEdgeError, match="red and blue"):
        check_engine(engine_of(network_of(export), model, **FAULTS["swapped channels"]), model, check, "int8")


def test_a_stored_export_with_weak_candidates_is_checked_for_gross_faults(real_int8, caplog):
    export = real_int8("yolo26n", unfused=True)
    model, graph = description.read(export).model, network_of(export)
    check = expected_result(model, check_image(), run_graph(graph, check_input(model)))
    check_engine(engine_of(in_fp16(graph), model), model, check, "int8")
    assert "only gross faults" in caplog.text
    for fault in ("input from 0 to 255", "heads with their channels last"):
        with pytest.raises(YoloEdgeError, match="finds only"):
            check_engine(engine_of(graph, model, **FAULTS[fault]), model, check, "int8")


def test_the_test_image_owes_nothing_to_the_calibration_images(exported, tmp_path):
    sets = first_of(write_scenes(tmp_path / "scenes", 4), 4), first_of(data("coco/calib"), 4)
    exports = (quantized(exported("shapes"), images, tmp_path / "model.onnx", steps=2) for images in sets)
    np.testing.assert_array_equal(*(description.read(export).check.image for export in exports))


def depthwise_in_int8(graph):
    depthwise = {node.name for node in graph.node if attribute(node, "group", [1]) != [1]}
    return depthwise.intersection(int8_convolutions(graph))


@pytest.mark.parametrize("name", ["yolo11n", "yolo26n"])
def test_depthwise_convolutions_build_at_once_on_orin(emulator, use_tensorrt, real_int8, tmp_path, caplog, name):
    double = use_tensorrt("8.5.2")
    emulator.become("jetson 87")
    build_engine(real_int8(name), tmp_path / "model.trt", precision="int8")
    assert len(double.configs) == 1 and depthwise_in_int8(double.parsed.graph) and not caplog.text


def test_fused_depthwise_convolutions_all_leave_int8_at_the_second_try(emulator, use_tensorrt, tmp_path, monkeypatch):
    """As stored exports have them."""
    export = export_file(data(EXPORTS["yolo11n"][0]), tmp_path / "model.onnx", size=128)
    monkeypatch.setattr(placement, "_is_grouped", lambda conv: False)
    content, described = description.load(quantized(export, first_of(data("coco/calib"), 4), export))
    double, before = use_tensorrt("8.5.2"), without_decode(content, described.model).graph
    emulator.become("jetson 87")
    assert description.read(build_engine(export, precision="int8")).engine.plugin
    changed = set(int8_convolutions(before)) - set(int8_convolutions(double.parsed.graph))
    assert len(double.configs) == 2 and len(changed) >= 6 and changed <= depthwise_in_int8(before)


def test_on_xavier_a_convolution_without_a_kernel_loses_its_ranges(emulator, use_tensorrt, real_int8, tmp_path):
    double, export = use_tensorrt("8.5.2"), real_int8("yolo11n", unfused=True)
    double.lacks_int8 = {
        int8_convolutions(without_decode(export.read_bytes(), description.read(export).model).graph)[3]
    }
    emulator.become("jetson 72")
    build_engine(export, tmp_path / "model.trt", precision="int8")
    (conv,) = (node for node in double.parsed.graph.node if node.name in double.lacks_int8)
    assert len(double.ranges) > 100 and not {conv.input[0], conv.output[0]} & set(double.ranges)


def test_a_convolution_that_leaves_int8_computes_the_same(real_int8):
    content, (model, *_) = description.load(real_int8("yolo11n"))
    message = without_decode(content, model)
    leave_in_float(message.graph, int8_convolutions(message.graph))
    assert not int8_convolutions(message.graph)
    images = check_input(model)
    for head, expected in zip(
        run_graph(message.SerializeToString(), images), run_graph(network_of(real_int8("yolo11n")), images)
    ):
        assert np.abs(head - expected).mean() < 0.02 * expected.std()


@pytest.mark.parametrize("name", ["yolo11n", "yolo26n"])
def test_tensorrt_rtx_builds_them_also_with_convolutions_left_in_fp16(rtx, real_int8, tmp_path, name):
    assert description.read(build_engine(real_int8(name), tmp_path / "model.trt", precision="int8")).precision == "int8"
    content, (model, *_) = description.load(real_int8(name))
    remedies = Remedies(float_layers=tuple(depthwise_in_int8(without_decode(content, model).graph)))
    assert (
        len(compile_plan(load_tensorrt("tensorrt_rtx"), None, content, model, Recipe("int8", False, remedies=remedies)))
        > 2e6
    )
