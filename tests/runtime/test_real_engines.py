"""Engines built and run by a real TensorRT or TensorRT-RTX on a real GPU."""

import pytest

from tests.support import REAL_MODELS, assert_matches_reference, assert_same_objects, rows_of, scene
from yolo_edge import Detector
from yolo_edge.model import description
from yolo_edge.runtime.builder import build_engine
from yolo_edge.runtime.trt.api import installed_libraries


@pytest.fixture(autouse=True)
def real_tensorrt(request):
    if not request.config.getoption("--gpu") or not installed_libraries():
        pytest.skip("needs --gpu and TensorRT")


def build(export, folder, plugin=True, **options):
    """A fallback from the plugin is a failure here, since the engine would pass every other check."""
    path = build_engine(export, folder / "model.trt", plugin=plugin, **options)
    engine = description.load(path)[1].engine
    assert engine.plugin == (plugin and engine.library == "tensorrt"), engine.plugin_note
    return path


@pytest.mark.parametrize("precision, pixels, score", [("fp32", 1, 0.005), ("fp16", 2, 0.02)])
@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models_give_their_frameworks_detections(exported, tmp_path, caplog, name, precision, pixels, score):
    path = build(exported(name), tmp_path, precision=precision)
    assert_matches_reference(lambda conf: Detector(path, conf=conf), name, pixels, score)
    assert "cannot be captured" not in caplog.text


def test_an_int8_engine_finds_what_its_graph_finds(exported, tmp_path):
    path = build(exported("shapes-int8"), tmp_path, precision="int8")
    with Detector(path, conf=0.5) as detector, Detector(exported("shapes-int8"), conf=0.5) as expected:
        for frame in (scene(seed)[0] for seed in range(100, 105)):
            assert_same_objects(rows_of(detector(frame)), rows_of(expected(frame)), pixels=8, score=0.1, conf=0.5)


@pytest.mark.parametrize("plugin", [True, False])
def test_full_and_partial_batches(exported, tmp_path, plugin):
    frames = [scene(seed)[0] for seed in range(7)]
    path = build(exported("shapes-batch"), tmp_path, plugin=plugin)
    with Detector(path) as detector, Detector(exported("shapes-batch")) as expected:
        for count in (7, 1, 1, 1, 2, 6):
            for found, frame in zip(detector(frames[:count]), frames):
                assert_same_objects(rows_of(found), rows_of(expected(frame)))
