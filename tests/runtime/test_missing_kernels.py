"""When TensorRT has no kernel for a layer, the next try changes that layer."""

import pickle
from types import SimpleNamespace

import pytest

from tests.doubles.gpu import FREE_BYTES
from tests.support import scene
from yolo_edge import Detector, YoloEdgeError
from yolo_edge.base.files import cache_folder
from yolo_edge.model import description
from yolo_edge.model.onnx_file import without_decode
from yolo_edge.runtime.builder import build_engine
from yolo_edge.runtime.builder.missing_kernels import layers_named

CUDNN_AND_CUBLAS = 0b111


@pytest.fixture
def engine(emulator, exported, tmp_path):
    def build(name="shapes", **options):
        precision = "int8" if name.endswith("int8") else "fp16"
        return build_engine(exported(name), tmp_path / "model.trt", precision=precision, **options)

    emulator.become("jetson 87")
    return build


def plan_of(path):
    return pickle.loads(path.read_bytes())


def int8_convolutions(graph):
    rounded = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    return [node.name for node in graph.node if node.op_type == "Conv" and node.input[1] in rounded]


@pytest.fixture
def convolutions(exported):
    content, described = description.load(exported("shapes-int8"))
    return int8_convolutions(without_decode(content, described.model).graph)


@pytest.mark.parametrize(
    "layer, expected",
    [
        ("w + Conv_1 + PWN(Sigmoid_2, Mul_3).)", ["Conv_1", "Mul_3"]),
        ("Conv_10.", ["Conv_10"]),
        ("/model.0/conv/Conv + PWN(PWN(/model.0/act/Sigmoid), /model.0/act/Mul).", ["/model.0/conv/Conv"]),
        ("{ForeignNode[Conv_1...Mul_3]}.)", ["Conv_1", "Mul_3"]),
        ("my conv (2).", ["my conv (2)"]),
        ("/model.0/conv/Conv.weight", []),
        ("(Unnamed Layer* 14) [PluginV2DynamicExt].", []),
    ],
)
def test_layers_are_found_by_their_whole_names(layer, expected):
    names = "Conv_1", "Conv_10", "Mul_3", "/model.0/conv/Conv", "my conv (2)", "Error", "node", ""
    graph = SimpleNamespace(node=[SimpleNamespace(name=name) for name in names])
    message = f"Error Code 10 | Internal Error (Could not find any implementation for node {layer}"
    assert [node.name for node in layers_named(graph, message)] == expected


@pytest.mark.parametrize("widest_own_pool, sources", [(3, CUDNN_AND_CUBLAS), (5, 0)])
@pytest.mark.parametrize("name", ["shapes", "shapes-batch", "shapes-int8"])
def test_tensorrt_8_2_tries_the_pools_alone_and_builds_the_model_once(
    use_tensorrt, engine, name, widest_own_pool, sources
):
    double = use_tensorrt("8.2.1")
    double.widest_own_pool = widest_own_pool
    plan = plan_of(engine(name))
    assert plan["tactic_sources"] == sources and plan["plugin"]
    _pools, model = double.configs
    assert model.max_workspace_size == FREE_BYTES // 2


def test_cudnn_is_not_tried_again_if_the_pools_brought_it(use_tensorrt, engine, exported):
    content, described = description.load(exported("shapes"))
    layer, double = without_decode(content, described.model).graph.node[0].name, use_tensorrt("8.2.1")
    double.build_error = f"Could not find any implementation for node {layer}."
    with pytest.raises(YoloEdgeError, match="larger --workspace"):
        engine()
    assert [config.tactic_sources for config in double.configs] == [0, CUDNN_AND_CUBLAS]


def test_cudnn_is_added_only_for_a_layer_that_needs_it_and_is_then_remembered(use_tensorrt, engine, caplog):
    double = use_tensorrt("8.5.3")
    own_sources = plan_of(engine())["tactic_sources"]
    assert not own_sources & CUDNN_AND_CUBLAS
    double.needs_cudnn, double.configs = True, []
    for _ in range(2):
        plan = plan_of(engine())
        assert plan["tactic_sources"] == own_sources | CUDNN_AND_CUBLAS and plan["plugin"]
    failed, second, _remembered = double.configs
    assert second.timing_cache.stored == failed.timing_cache.serialize()
    assert "as an earlier build had to" in caplog.text

    (record,) = cache_folder("remedies").iterdir()
    record.write_text("damaged")
    assert plan_of(engine())["plugin"]


@pytest.mark.parametrize("version", ["8.5.2", "8.6.2", "10.3.0"])
def test_an_int8_convolution_without_a_kernel_runs_in_fp16(use_tensorrt, engine, convolutions, version):
    double = use_tensorrt(version)
    double.lacks_int8 = {convolutions[1], convolutions[4]}
    path = engine("shapes-int8")
    assert set(convolutions) - set(int8_convolutions(double.parsed.graph)) == double.lacks_int8
    assert len(double.configs) == 3 and plan_of(path)["plugin"]
    assert version == "10.3.0" or not plan_of(path)["tactic_sources"] & CUDNN_AND_CUBLAS
    with Detector(path, conf=0.5) as detector:
        assert sorted(detector(scene(1)[0]).names) == ["circle", "square", "triangle"]


def test_the_tries_come_to_an_end_and_the_next_run_goes_on(use_tensorrt, engine, convolutions):
    double = use_tensorrt("10.3.0")
    double.lacks_int8 = set(convolutions[:10])
    with pytest.raises(YoloEdgeError, match=r"implementation for node .*run it again to go on"):
        engine("shapes-int8")
    assert len(double.configs) == 8
    assert plan_of(engine("shapes-int8"))["plugin"] and len(double.configs) == 8 + 3


@pytest.mark.parametrize("version, builds", [("8.5.2", 2), ("10.3.0", 1)])
def test_the_plugin_is_not_blamed_for_a_layer_of_the_model(use_tensorrt, engine, exported, version, builds):
    content, described = description.load(exported("shapes"))
    layer, double = without_decode(content, described.model).graph.node[0].name, use_tensorrt(version)
    double.build_error = f"Could not find any implementation\nfor node {layer}."
    with pytest.raises(YoloEdgeError, match=f"{version} could not build the engine: .* for node {layer}"):
        engine()
    assert len(double.configs) == builds


def test_cudnn_is_not_blamed_for_the_plugin(use_tensorrt, engine):
    double = use_tensorrt("8.5.2")
    double.lacks_plugin_kernel = True
    plan = plan_of(engine())
    assert len(double.configs) == 2 and not plan["plugin"] and not plan["tactic_sources"] & CUDNN_AND_CUBLAS
