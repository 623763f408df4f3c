import pickle

import numpy as np
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from tests.support import SAMPLE
from yolo_edge import YoloEdgeError
from yolo_edge.cli import export
from yolo_edge.plugins.abi import Config
from yolo_edge.runtime.builder.hosts.triton import build_repository

TYPES = {np.float32: model_config_pb2.TYPE_FP32, np.int32: model_config_pb2.TYPE_INT32}


@pytest.mark.parametrize("version", ["8.5.2", "11.1.0", "headers"])
def test_the_config_fits_tritons_schema_and_the_engine(emulator, use_tensorrt, tmp_path, monkeypatch, version):
    use_tensorrt(version)
    monkeypatch.chdir(tmp_path)
    export.main([str(SAMPLE / "shapes.weights"), "--for", "triton", "--fp16", "--conf", "0.5", "--classes", "triangle"])
    folder = tmp_path / "shapes-triton/shapes"
    config = text_format.Parse((folder / "config.pbtxt").read_text(), model_config_pb2.ModelConfig())
    plan = pickle.loads((folder / "1/model.plan").read_bytes())

    assert (config.name, config.platform, config.max_batch_size) == ("shapes", "tensorrt_plan", plan["batch"])
    assert config.HasField("dynamic_batching") and plan["batch"] == 8
    for declared, actual in ((config.input, plan["inputs"]), (config.output, plan["outputs"])):
        expected = [(name, TYPES[dtype], shape) for name, dtype, shape in actual]
        assert [(tensor.name, tensor.data_type, (-1, *tensor.dims)) for tensor in declared] == expected
    assert Config.from_buffer_copy(plan["plugin"]).settings[0] == 0.5 and plan["gather"] == [2]
    assert (folder / "names.txt").read_text() == "circle\nsquare\ntriangle\n"
    assert (folder / "libyolo_edge.so").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize("version, setting", [("8.2.1", "LD_PRELOAD="), ("8.5.2", "plugins=")])
def test_the_command_loads_the_plugin_as_that_triton_can(
    emulator, use_tensorrt, exported, tmp_path, caplog, version, setting
):
    use_tensorrt(version)
    with caplog.at_level("INFO", "yolo_edge"):
        build_repository(exported("shapes-batch"), tmp_path)
    assert f"{setting}{tmp_path}/shapes-batch/libyolo_edge.so" in caplog.messages[-1]


def test_an_export_without_a_batch_is_refused(exported, tmp_path):
    with pytest.raises(YoloEdgeError, match="--batch"):
        build_repository(exported("shapes"), tmp_path)
