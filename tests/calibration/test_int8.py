"""INT8: the choice of images, the form of the graph, the gate, and the engines."""

import logging
import os
import runpy
import shutil
import tracemalloc

import cv2
import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

from tests.export.models import cfg, darknet_files, heads_of, model_of, random_images
from tests.export.test_darknet import OPENCV_CASES
from tests.support import (
    ROOT,
    SAMPLE,
    assert_same_objects,
    command,
    contents,
    data,
    rows_of,
    scene,
    write_labelled_scene,
    write_video,
)
from yolo_edge import Detector, YoloEdgeError
from yolo_edge.calibration import Budget, export_int8, pipeline, quantizer
from yolo_edge.calibration.images import Selection, choose_images
from yolo_edge.calibration.scales import activation_scale
from yolo_edge.calibration.statistics import MAGNITUDES
from yolo_edge.calibration.torch_graph import TorchGraph
from yolo_edge.export import export_file
from yolo_edge.export.passes import editing
from yolo_edge.model import description
from yolo_edge.model.onnx_file import without_decode
from yolo_edge.runtime.builder import build_engine
from yolo_edge.runtime.builder.half_precision import to_half
from yolo_edge.runtime.frames import as_frame
from yolo_edge.runtime.host.preprocess import Preprocessor

WEIGHTS = SAMPLE / "shapes.weights"


def write_scenes(folder, count, labelled=False):
    folder.mkdir(exist_ok=True)
    for seed in range(count):
        write_labelled_scene(seed, folder / f"{seed:04}.png", folder / f"{seed:04}.txt" if labelled else os.devnull)
    return folder


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), 48)


@pytest.fixture(scope="module")
def int8(scenes, tmp_path_factory):
    return export_int8(WEIGHTS, tmp_path_factory.mktemp("int8") / "shapes.onnx", scenes, batch=2)


def network_of(export):
    content, described = description.load(export)
    return without_decode(content, described.model).SerializeToString()


def test_it_finds_what_fp32_finds(int8, exported):
    with Detector(int8, conf=0.5) as quantized, Detector(exported("shapes"), conf=0.5) as original:
        for image in (scene(seed)[0] for seed in range(100, 105)):
            assert_same_objects(rows_of(quantized(image)), rows_of(original(image)), pixels=8, score=0.1, conf=0.5)


def test_the_same_images_give_the_same_file_and_others_another(int8, scenes, tmp_path):
    assert export_int8(WEIGHTS, tmp_path / "a.onnx", scenes, batch=2).read_bytes() == int8.read_bytes()
    assert export_int8(WEIGHTS, tmp_path / "a.onnx", scenes, batch=2, images=40).read_bytes() != int8.read_bytes()


def test_an_export_calibrates_as_its_weights_do(int8, scenes, tmp_path):
    export = export_file(WEIGHTS, tmp_path / "fp32.onnx", batch=2)
    assert export_int8(export, tmp_path / "int8.onnx", scenes).read_bytes() == int8.read_bytes()


def test_the_merged_convolutions_of_0_1_are_parted_and_calibrate(scenes, tmp_path):
    stored, out = ROOT / "tests/stored/format-1/siblings.onnx", tmp_path / "int8.onnx"
    description.save(out, *pipeline._quantized(stored, Selection(sorted(scenes.iterdir())[:8])))
    assert "Split" not in {node.op_type for node in onnx.load(out).graph.node}
    images = Preprocessor(model_of(out))([as_frame(scene(100)[0])])
    (expected,), (head,) = heads_of(stored, images), heads_of(out, images)
    assert np.abs(head - expected).mean() < 0.02 * expected.std()
    with Detector(stored) as before, Detector(out) as after:
        assert after(scene(100)[0]).scores[0] == pytest.approx(before(scene(100)[0]).scores[0], abs=0.005)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"size": (64, 64)}, "size applies to the trained model"),
        ({"names": "other.names"}, "names applies to the trained model"),
        ({"budget": Budget(max_ap_loss=2)}, "needs YOLO labels"),
    ],
)
def test_options_that_would_be_ignored_are_refused(exported, scenes, tmp_path, options, message):
    with pytest.raises(YoloEdgeError, match=message):
        export_int8(exported("shapes"), tmp_path / "model.onnx", scenes, **options)


def test_the_commands_threads_sleep_rather_than_spin(tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "OMP_WAIT_POLICY"}
    result = command("export", WEIGHTS, "--onnx-only", cwd=tmp_path, env={**environment, "OMP_DISPLAY_ENV": "verbose"})
    assert "GOMP_SPINCOUNT = '0'" in result.stderr


def test_weights_are_rounded_on_one_thread_and_the_callers_count_comes_back(exported, scenes, monkeypatch):
    counts, round_weights, before = set(), quantizer.round_weights, torch.get_num_threads()
    monkeypatch.setattr(quantizer, "round_weights", lambda *a: counts.add(torch.get_num_threads()) or round_weights(*a))
    torch.set_num_threads(2)
    try:
        pipeline._quantized(exported("shapes"), Selection(sorted(scenes.iterdir())[:1]))
        assert (counts, torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(before)


def test_every_chain_can_stay_in_int8(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(quantizer, "MAX_FLOAT_SHARE", 0)
    export = export_int8(WEIGHTS, tmp_path / "model.onnx", scenes)
    onnx.checker.check_model(export, full_check=True)
    model = ir.load(export)
    graph = model.graph
    assert model.opset_imports[""] == 13

    def scale_of(value):
        """Of the Q/DQ pair that a value comes from, through any operators that only move values."""
        node = value.producer()
        if node.op_type == "DequantizeLinear":
            return editing.array(node, 1)
        assert node.op_type in ("Concat", "MaxPool", "Resize")
        (scale,) = {float(scale_of(part)) for part in node.inputs[: None if node.op_type == "Concat" else 1]}
        return scale

    for node in editing.nodes(graph, "QuantizeLinear"):
        scale, zero = editing.array(node, 1), editing.array(node, 2)
        assert zero.dtype == np.int8 and not zero.any() and (scale > 0).all()
        assert (scale == scale.astype(np.float16)).all()
        maker = node.inputs[0].producer()
        assert maker is None or maker.op_type in ("Mul", "LeakyRelu", "Add", "Concat"), "not before an activation"
        if maker is not None and maker.op_type == "Concat":
            assert scale_of(node.inputs[0]) == scale
    for conv in editing.nodes(graph, "Conv"):
        assert {value.producer().op_type for value in conv.inputs[:2]} == {"DequantizeLinear"}
        assert scale_of(conv.inputs[0]).shape == () and scale_of(conv.inputs[1]).shape == editing.array(conv, 2).shape
    residuals = [add for add in editing.nodes(graph, "Add") if not add.name.startswith("decode/")]
    assert [sorted(v.producer().op_type for v in add.inputs) for add in residuals] == [["DequantizeLinear", "Mul"]] * 2
    assert not [node for node in graph if node.name.startswith("decode/") and "Linear" in node.op_type]


def test_the_gate_fails_on_black_images_and_replaces_nothing(exported, tmp_path):
    for number in range(40):
        cv2.imwrite(str(tmp_path / f"{number}.png"), np.zeros((48, 64, 3), np.uint8))
    export_file(WEIGHTS, tmp_path / "shapes.onnx")
    before = contents(tmp_path)
    result = command("export", WEIGHTS, "--int8", "--calib", ".", cwd=tmp_path)
    assert result.returncode == 1 and "the INT8 gate failed: the FP32 model finds 0 objects" in result.stderr
    assert contents(tmp_path) == before


def test_the_gate_judges_on_images_that_calibration_never_saw(scenes, tmp_path):
    shutil.copytree(scenes, tmp_path / "dark")
    for path in choose_images(tmp_path / "dark").calibration.files:
        cv2.imwrite(str(path), cv2.imread(str(path)) // 64)
    with pytest.raises(YoloEdgeError, match=r"gate failed: its recall against FP32 is \d+\.\d%, under --min-agreement"):
        export_int8(WEIGHTS, tmp_path / "model.onnx", tmp_path / "dark")
    assert not (tmp_path / "model.onnx").exists()


def test_with_labels_the_gate_measures_ap(tmp_path, caplog, monkeypatch):
    write_scenes(tmp_path / "train", 40, labelled=True)
    (tmp_path / "data.yaml").write_text("train: train\nnames: [circle, square, triangle]")
    with caplog.at_level(logging.INFO, "yolo_edge"):
        export_int8(WEIGHTS, tmp_path / "model.onnx", tmp_path / "data.yaml", budget=Budget(max_ap_loss=5))
    assert all(words in caplog.text for words in ("against the labels: AP", "of the multiply-accumulates", "FP16  "))
    monkeypatch.setattr(quantizer, "activation_scale", lambda histogram: (activation_scale(histogram)[0] * 16, 0))
    with pytest.raises(YoloEdgeError, match=r"it loses \d+\.\d AP, over --max-ap-loss 2"):
        export_int8(WEIGHTS, tmp_path / "model.onnx", tmp_path / "data.yaml", budget=Budget(min_agreement=0))


def test_images_are_sampled_evenly_past_stray_and_broken_files(tmp_path, caplog):
    folder = write_scenes(tmp_path / "all", 200)
    for name in ("0001.png", "0100.png", "Thumbs.db"):
        (folder / name).write_text("junk")
    (tmp_path / "list.txt").write_text("".join(f"all\\{number:04}.png\r\n" for number in range(203)))
    with caplog.at_level(logging.INFO, "yolo_edge"):
        chosen, everything = choose_images(folder, 40), choose_images(tmp_path / "list.txt")
    numbers = sorted(int(path.stem) for path in [*chosen.calibration.files, *chosen.held_out.files])
    assert [number // 5 for number in numbers] == list(range(40)) and len(chosen.held_out) == 10
    assert chosen == choose_images(folder, 40)
    assert len(list(everything.calibration)) + len(list(everything.held_out)) == 198
    assert "passing over 1 files" in caplog.text and "skipped 5 missing or broken" in caplog.text


def test_a_video_is_sampled_from_end_to_end(tmp_path):
    chosen = choose_images(write_video(tmp_path / "clip.avi", 120), 40)
    assert sorted(number // 3 for number in [*chosen.calibration.frames, *chosen.held_out.frames]) == list(range(40))
    for number, image in zip(chosen.held_out.frames, chosen.held_out, strict=True):
        assert np.abs(image.astype(int) - scene(number % 20)[0]).mean() < 3


def test_memory_does_not_grow_with_the_images(exported, scenes):
    peaks, files = [], sorted(scenes.iterdir())
    for count in (1, 1, 8):
        tracemalloc.start()
        pipeline._quantized(exported("shapes"), Selection(files[:16] * count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 4 * scene(0)[0].nbytes


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--int8"], "--int8 needs --calib"),
        (["--calib", "."], "--calib needs --int8"),
        (["--int8", "--calib", "missing"], "missing does not exist"),
        (["--int8", "--calib", "few"], "has 5 readable images; INT8 needs at least 32"),
    ],
)
def test_missing_calibration_data_is_refused(tmp_path, arguments, message):
    write_scenes(tmp_path / "few", 5)
    result = command("export", WEIGHTS, *arguments, cwd=tmp_path)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and message in line


def test_a_range_gives_up_an_unimportant_outlier_but_not_an_important_one():
    histogram = np.where((MAGNITUDES > 1) & (MAGNITUDES < 4), 1.0, 0)
    for importance, limit in ((1e-9, 4), (1, 64)):
        histogram[np.searchsorted(MAGNITUDES, 64)] = importance
        assert 127 * activation_scale(histogram)[0] == pytest.approx(limit, rel=0.05)


@pytest.mark.parametrize("body", [*OPENCV_CASES.values(), "[local_avgpool]\nsize=2\n[reorg3d]\nstride=2\n[batchnorm]"])
def test_every_kind_of_layer_calibrates(tmp_path, scenes, body):
    export = export_file(darknet_files(tmp_path, cfg(body)), tmp_path / "model.onnx")
    images, graph = random_images(model_of(export)), ir.from_proto(onnx.load_from_string(network_of(export))).graph
    (expected,), (head,) = heads_of(export, images), TorchGraph(graph)(torch.from_numpy(images), lambda _, x: x)
    np.testing.assert_allclose(head.cpu(), expected, atol=1e-4)
    description.save(export, *pipeline._quantized(export, Selection(sorted(scenes.iterdir())[:8])))
    assert np.abs(heads_of(export, images)[0] - expected).mean() < 0.1 * expected.std()


@pytest.mark.parametrize("version", ["8.2.1", "10.3.0", "11.1.0"])
def test_the_builder_takes_it_on_every_version(emulator, use_tensorrt, int8, tmp_path, version):
    double = use_tensorrt(version)
    with Detector(build_engine(int8, tmp_path / "model.trt", precision="int8")) as detector:
        assert len(detector(scene(1)[0])) == 3
    assert double.configs[-1].flags - {"TF32"} == (set() if version == "11.1.0" else {"FP16", "INT8"})


def test_the_typed_graph_is_valid_onnx(int8):
    onnx.checker.check_model(to_half(network_of(int8), half_input=True), full_check=True)


@pytest.mark.parametrize("capability", ["jetson 53", "jetson 62"])
def test_nano_and_tx2_are_told_to_use_fp16(emulator, use_tensorrt, int8, tmp_path, capability):
    use_tensorrt("8.2.1")
    emulator.become(capability)
    with pytest.raises(YoloEdgeError, match=r"has no INT8.*yolo-export MODEL\.onnx --fp16"):
        build_engine(int8, tmp_path / "model.trt", precision="int8")


def test_an_engines_precision_must_fit_its_export(int8, exported, tmp_path):
    with pytest.raises(YoloEdgeError, match="build it with --int8"):
        build_engine(int8, tmp_path / "model.trt", precision="fp16")
    with pytest.raises(YoloEdgeError, match="has no INT8 scales"):
        build_engine(exported("shapes"), tmp_path / "model.trt", precision="int8")


@pytest.mark.parametrize("name", ["pytorch/yolov5n.pt", "pytorch/yolov5n-mish.pt", "darknet/yolov4-tiny.weights"])
def test_real_models_pass_the_gate_and_tensorrt_rtx_builds_them(rtx, tmp_path, name):
    arguments = data(f"models/{name}"), "--int8", "--calib", data("coco/calib"), "--pictures", 32
    result = command("export", *arguments, "-o", tmp_path / "model.onnx")
    assert result.returncode == 0, result.stderr
    assert float(result.stderr.partition("\nINT8")[2].partition("%")[0]) >= 90
    plan, described = description.load(tmp_path / "model.trt")
    assert (described.engine.precision, described.engine.library) == ("int8", "tensorrt_rtx") and len(plan) > 2e6


def test_tensorrt_rtx_builds_full_size_yolov4(rtx, tmp_path):
    """Its weights are seeded, so there is nothing for the gate to judge."""
    write = runpy.run_path(str(data("tools/make_weights.py")))["write"]
    write(data("models/darknet/yolov4.recipe.json"), tmp_path / "model.weights")
    options = {"cfg": data("models/darknet/yolov4.cfg"), "size": (384, 256)}
    export = export_file(tmp_path / "model.weights", tmp_path / "model.onnx", **options)
    description.save(export, *pipeline._quantized(export, Selection(sorted(data("coco/calib").iterdir())[:4])))
    assert build_engine(export, precision="int8").stat().st_size < 0.35 * export.stat().st_size
    shutil.rmtree(tmp_path)
