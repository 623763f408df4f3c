"""yolo-bench, and yolo-export on a board."""

import json
import shutil

import cv2
import pytest

from tests.jetson.boards import jetson
from tests.support import ROOT, command, scene
from yolo_edge.cli import bench, export
from yolo_edge.jetson.board import read_board
from yolo_edge.jetson.sensors import Sensors
from yolo_edge.model.description import description_path
from yolo_edge.runtime.builder import build_engine


@pytest.fixture
def results(capsys):
    def run(*arguments):
        capsys.readouterr()
        bench.main([*map(str, arguments), "--runs", "2", "--json", "-"])
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return run


def assert_percentiles(result, stages):
    assert list(result["latency_ms"]) == stages
    assert all(0 <= times["p50"] <= times["p95"] <= times["p99"] for times in result["latency_ms"].values())
    assert result["throughput"]["frames_per_second"] > 0 and result["peak_memory_mb"]["process"] > 10


def test_exports_by_stage_and_batch_size(exported, results, tmp_path):
    cv2.imwrite(str(tmp_path / "scene.png"), scene(1)[0])
    single, batched = results(exported("shapes"), exported("shapes-batch"), "--source", tmp_path / "scene.png")
    assert (single["detections_per_frame"], [times["batch"] for times in batched["batches"]]) == (3, [1, 2, 3])
    assert_percentiles(single, ["preprocess", "network", "decode + NMS", "frame to boxes"])
    text = command("bench", exported("shapes-batch"), "--runs", 2).stdout
    assert all(words in text for words in ("p99", "at batch 2", "frames a second", "MB process"))


@pytest.mark.parametrize("version", ["8.2.1", "8.5.2"])
def test_building_and_timing_on_a_jetson(
    emulator, use_tensorrt, exported, results, tmp_path, monkeypatch, capsys, version
):
    use_tensorrt(version)
    root = jetson(tmp_path / "root", "TX2")
    files = {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
    monkeypatch.setattr(bench, "read_board", lambda: read_board(root))
    monkeypatch.setattr(bench, "Sensors", lambda: Sensors(root))
    export.main([str(exported("shapes")), "--fp16", "--no-plugin", "--nms", "iou", "-o", str(tmp_path)])
    assert capsys.readouterr().out == f"{tmp_path / 'shapes.trt'}\n"
    assert json.loads((tmp_path / "shapes.trt.json").read_text())["model"]["nms"]["kind"] == "iou"

    (result,) = results(tmp_path / "shapes.trt", "--layers", "--sustain", 1)
    assert_percentiles(result, ["upload", "preprocess", "network", "decode + NMS", "download", "frame to boxes"])
    assert (result["precision"], result["hardware"]["power_mode"]) == ("fp16", "MAXP_CORE_ARM") and version in result[
        "backend"
    ]
    for load in (result["throughput"], *result["sustained"]):
        assert (load["watts"], load["celsius"], load["throttled"]) == (4, 51.25, False)
        assert load["joules_per_frame"] == pytest.approx(4 / load["frames_per_second"])
    assert result["layers_ms"] == {"the double's one layer": 1.5}
    assert all(
        words in bench.as_text(result) for words in ("Jetson TX2", "4.0 W", "J a frame", "GPU 922 MHz", "1.500 ms")
    )
    assert files == {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("version", ["8.2.1", "10.3.0"])
@pytest.mark.parametrize("prefix", [b"", b'\x0b\0\0\0{"task": 1}'])
def test_an_engine_from_another_tool(emulator, use_tensorrt, exported, results, tmp_path, version, prefix):
    double = use_tensorrt(version)
    plan = build_engine(exported("shapes-batch"), tmp_path / "ours.trt", plugin=False).read_bytes()
    (tmp_path / "theirs.engine").write_bytes(prefix + plan)
    seen, graph_launches = [], emulator.counters.graph_launches
    double.distort = lambda head: seen.append(head[:, 4::8].max()) or head
    (result,) = results(tmp_path / "theirs.engine", "--layers")
    assert emulator.counters.graph_launches - graph_launches >= 2 + 5  # timed as ours is
    assert max(seen) > 0, "the engine was given frames with objects in them"
    assert (result["size"], result["batch"], len(result["layers_ms"])) == ([192, 128], 3, 1)
    assert_percentiles(result, ["network"])
    assert "192x128" in bench.as_text(result)


@pytest.mark.parametrize("gpu, precisions", [("jetson 72", ["fp32", "fp16", "int8"]), ("jetson 53", ["fp32", "fp16"])])
def test_the_whole_matrix_in_one_command(emulator, use_tensorrt, exported, results, tmp_path, gpu, precisions):
    use_tensorrt("8.2.1")
    emulator.become(gpu)
    for path in (exported("shapes"), exported("shapes-int8")):
        for file in (path, description_path(path)):
            shutil.copyfile(str(file), str(tmp_path / file.name))
    found = results("--matrix", tmp_path / "shapes.onnx", tmp_path / "shapes-int8.onnx")
    assert [result["precision"] for result in found] == precisions


@pytest.mark.parametrize("name, least", [("shapes", 6), ("yolov5n", 5), ("yolov4-tiny", 5)])
def test_the_default_frames_hold_objects(exported, results, name, least):
    (result,) = results(exported(name))
    assert result["conf"] == 0.25 and result["detections_per_frame"] >= least


def test_a_model_that_knows_none_of_them_runs_at_a_lower_threshold(results):
    export = ROOT / "tests/stored/format-1/siblings.onnx"
    (lowered,), (given,) = results(export), results(export, "--conf", 0.9)
    assert lowered["detections_per_frame"] >= 3 and (given["conf"], given["detections_per_frame"]) == (0.9, 0)
