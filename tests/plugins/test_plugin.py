"""The compiled plugin through the interface of the headers in TENSORRT_INCLUDE_DIR."""

import numpy as np
import pytest

from tests.doubles.plugins import laid_out
from tests.plugins.kernels import as_heads, cell_count, make_model
from yolo_edge.jetson.kernel_check import detect_on_gpu, to_device
from yolo_edge.model.settings import Settings
from yolo_edge.plugins.abi import HEAD_FORMATS, PLUGIN_FIELD, PLUGIN_NAME, PLUGIN_VERSION, kernel_config
from yolo_edge.plugins.library import load_library
from yolo_edge.runtime.trt.cuda import Gpu
from yolo_edge.runtime.trt.outputs import OutputBuffer

MODEL = make_model((96, 64), (8, 16), classes=5)
SETTINGS = Settings(conf=0.3, beta=0.6, multi_label=True, max_detections=100)


@pytest.fixture
def plugins(cuda, use_tensorrt):
    double = use_tensorrt("headers")
    assert load_library(Gpu().architecture, double.version[0]).has_plugin
    assert double.plugins.registered(PLUGIN_NAME, PLUGIN_VERSION)
    return double.plugins


def words(model=MODEL, **changes):
    config = kernel_config(model, SETTINGS, overridable=False)
    for name, value in changes.items():
        setattr(config, name, value)
    return np.frombuffer(bytes(config), np.int32)


def enqueue(plugins, plugin, heads, layout="LINEAR"):
    """The plugin's answers, or None if it refuses."""
    inputs, gpu, batch = [(head.dtype.type, head.shape) for head in heads], Gpu(), len(heads[0])
    outputs = plugins.outputs(plugin, inputs, layout)
    with gpu:
        stream, results = gpu.stream(), OutputBuffer(gpu, batch, SETTINGS.max_detections)
        addresses = [to_device(gpu, laid_out(head, layout), stream) for head in heads] + results.addresses
        workspace = gpu.allocate(plugins.workspace_bytes(plugin, inputs, outputs))
        accepted = plugins.enqueue(plugin, inputs, outputs, addresses, workspace, stream.handle, layout)
        gpu.download(results.buffer, stream)
        stream.synchronize()
        gpu.release_all()
        return results.read(batch) if accepted else None


def random_heads(model, dtype=np.float32):
    shape = (3, cell_count(model), 5 + len(model.class_ids))
    return as_heads(model, np.random.RandomState(0).normal(0, 1, shape), dtype)


@pytest.mark.parametrize("dtype, layout", HEAD_FORMATS)
def test_two_models_through_create_serialize_deserialize_clone_and_enqueue(plugins, dtype, layout):
    models = MODEL, make_model((64, 128), (16,), anchors=4, classes=1, decode="exponential")
    stored = [plugins.serialize(plugins.clone(plugins.create(PLUGIN_FIELD, words(model)))) for model in models]
    loaded = [plugins.clone(plugins.deserialize(data)) for data in stored]
    for model, plugin in zip(models, loaded):
        heads = random_heads(model, dtype)
        for found, expected in zip(
            enqueue(plugins, plugin, heads, layout), detect_on_gpu(model, heads, [SETTINGS] * 3)
        ):
            assert len(found.scores) > 10 and found.status == expected.status
            np.testing.assert_array_equal(found.rows(), expected.rows())


def test_outputs_have_a_fixed_size_and_the_batch_of_the_heads(plugins):
    plugin = plugins.create(PLUGIN_FIELD, words())
    inputs = [(np.float16, (-1, *MODEL.layout.shape(head))) for head in MODEL.heads]
    one, rows = (-1, 1), (-1, 100)
    expected = [(np.int32, one), (np.float32, (*rows, 4)), (np.float32, rows), (np.int32, rows), (np.int32, one)]
    assert plugins.outputs(plugin, inputs) == expected
    assert plugins.outputs(plugin, [inputs[0], (np.float32, inputs[1][1])]) is None
    assert plugins.outputs(plugin, inputs[:1]) is None
    assert plugins.outputs(plugin, inputs, "CHW4") is None and plugins.outputs(plugin, inputs, "CHW32") is None


@pytest.mark.parametrize(
    "damaged",
    [
        words(version=1),
        words(head_kind=7),
        words(first_class=0),
        words(head_count=9),
        words(class_count=0),
        words(capacity=1001),
        words(head_count=3),
        words()[:-1],
    ],
)
def test_damaged_or_newer_settings_are_refused(plugins, damaged, capfd):
    assert plugins.create(PLUGIN_FIELD, damaged) is None and plugins.deserialize(damaged.tobytes()) is None
    assert PLUGIN_NAME in capfd.readouterr().err


def test_heads_of_another_shape_are_refused(plugins):
    assert enqueue(plugins, plugins.create(PLUGIN_FIELD, words()), random_heads(MODEL._replace(width=64))) is None
