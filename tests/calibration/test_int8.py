"""INT8: the choice of images, the form of the graph, the gate, and the engines."""

import logging
import os
import re
import runpy
import shutil
import tracemalloc
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

from tests.export.models import (
    cfg,
    conv,
    darknet_files,
    heads_of,
    model_of,
    random_images,
    run_graph,
    skip_unless_fp16_rounds,
)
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
from yolo_edge.calibration import Budget, channels, equalization, export_int8, pipeline, quantizer
from yolo_edge.calibration.channels import Gains, find_gains
from yolo_edge.calibration.gate import Gate
from yolo_edge.calibration.histograms import Histogram
from yolo_edge.calibration.images import choose_images
from yolo_edge.calibration.placement import Group, find_groups
from yolo_edge.calibration.scales import Grid
from yolo_edge.calibration.statistics import Statistics
from yolo_edge.evaluation.footage import Clip, Footage
from yolo_edge.export import export_file, passes
from yolo_edge.export.passes import editing
from yolo_edge.export.readers.choice import read_model
from yolo_edge.export.readers.darknet.weights import write_weights
from yolo_edge.export.torch_graph import TorchGraph
from yolo_edge.model import description
from yolo_edge.model.onnx_file import without_decode
from yolo_edge.runtime.builder import build_engine
from yolo_edge.runtime.builder.half_precision import to_half
from yolo_edge.runtime.frames import as_frame
from yolo_edge.runtime.host.preprocess import Preprocessor
from yolo_edge.runtime.trt.api import load_tensorrt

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
    return export_int8(WEIGHTS, tmp_path_factory.mktemp("int8") / "shapes.onnx", scenes, batch=2, steps=4)


def network_of(export):
    content, described = description.load(export)
    return without_decode(content, described.model).SerializeToString()


def first_of(folder, count):
    return Footage(map(Clip, sorted(folder.iterdir())[:count]))


def quantized(export, images, out, share=1, steps=0, **options):
    """With no gate."""
    calibrated = pipeline.calibrate(export, images, steps, **options)
    description.save(out, *pipeline.as_export(calibrated, calibrated.form(0, share)))
    return out


def drift(export, original):
    """The squared change of the heads where it matters to the boxes, on scenes that calibration did not see."""
    model, total = model_of(export), 0
    for seed in range(100, 106):
        images = Preprocessor(model)([as_frame(scene(seed)[0])])
        own, wanted = (model.layout.rows([head[0] for head in heads_of(path, images)]) for path in (export, original))
        total += ((own - wanted) ** 2 * model.layout.curvature(wanted)).sum()
    return total


def test_it_finds_what_fp32_finds(int8, exported):
    with Detector(int8, conf=0.5) as quantized, Detector(exported("shapes"), conf=0.5) as original:
        for image in (scene(seed)[0] for seed in range(100, 105)):
            assert_same_objects(rows_of(quantized(image)), rows_of(original(image)), pixels=8, score=0.1, conf=0.5)


def test_the_same_images_give_the_same_file_and_others_another(int8, scenes, tmp_path):
    assert export_int8(WEIGHTS, tmp_path / "a.onnx", scenes, batch=2, steps=4).read_bytes() == int8.read_bytes()
    assert (
        export_int8(WEIGHTS, tmp_path / "a.onnx", scenes, batch=2, images=40, steps=4).read_bytes() != int8.read_bytes()
    )


def test_an_export_calibrates_as_its_weights_do(int8, scenes, tmp_path):
    export = export_file(WEIGHTS, tmp_path / "fp32.onnx", batch=2)
    assert export_int8(export, tmp_path / "int8.onnx", scenes, steps=4).read_bytes() == int8.read_bytes()


def test_the_merged_convolutions_of_0_1_are_parted_and_calibrate(scenes, tmp_path):
    stored, out = ROOT / "tests/stored/format-1/siblings.onnx", tmp_path / "int8.onnx"
    quantized(stored, first_of(scenes, 8), out)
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
        ({"board": "orin"}, "board is 'xavier' or None"),
        ({"steps": -1}, "steps is a whole number"),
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
        pipeline.calibrate(exported("shapes"), first_of(scenes, 1), 0)
        assert (counts, torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(before)


def test_every_chain_can_stay_in_int8(exported, scenes, tmp_path):
    export = quantized(exported("shapes"), first_of(scenes, 8), tmp_path / "model.onnx")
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
    for node in editing.nodes(graph, "Conv"):
        assert {value.producer().op_type for value in node.inputs[:2]} == {"DequantizeLinear"}
        assert scale_of(node.inputs[0]).shape == () and scale_of(node.inputs[1]).shape == editing.array(node, 2).shape
    sums = [add for add in editing.nodes(graph, "Add") if not add.name.startswith("decode/")]
    residuals, shifts = ([add for add in sums if add.inputs[1].is_initializer() == kind] for kind in (False, True))
    assert shifts and all(editing.array(add, 1).shape == () for add in shifts), "TensorRT fuses only scalars"
    assert {add.inputs[0].producer().op_type for add in shifts} <= {"Mul", "Add"}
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
        export_int8(WEIGHTS, tmp_path / "model.onnx", tmp_path / "dark", steps=0)
    assert not (tmp_path / "model.onnx").exists()


def test_with_labels_the_gate_measures_ap(tmp_path, caplog, monkeypatch):
    write_scenes(tmp_path / "train", 40, labelled=True)
    (tmp_path / "data.yaml").write_text("train: train\nnames: [circle, square, triangle]")
    with caplog.at_level(logging.INFO, "yolo_edge"):
        export_int8(WEIGHTS, tmp_path / "model.onnx", tmp_path / "data.yaml", budget=Budget(max_ap_loss=5), steps=0)
    assert all(
        words in caplog.text
        for words in ("against the labels: AP", "of the activations' traffic", "FP16  ", "triangle")
    )
    monkeypatch.setattr(equalization._GroupErrors, "grid", lambda *_: Grid(4.0))
    with pytest.raises(YoloEdgeError, match=r"it loses \d+\.\d AP, over --max-ap-loss 2"):
        export_int8(WEIGHTS, tmp_path / "model.onnx", tmp_path / "data.yaml", budget=Budget(min_agreement=0), steps=0)


def test_images_are_sampled_evenly_past_stray_and_broken_files(tmp_path, caplog):
    folder = write_scenes(tmp_path / "all", 200)
    for name in ("0001.png", "0100.png", "Thumbs.db"):
        (folder / name).write_text("junk")
    (tmp_path / "list.txt").write_text("".join(f"all\\{number:04}.png\r\n" for number in range(203)))
    with caplog.at_level(logging.INFO, "yolo_edge"):
        chosen, everything = choose_images(folder, 40), choose_images(tmp_path / "list.txt")
    numbers = sorted(int(path.stem) for path in [*chosen.calibration.files, *chosen.held_out.files])
    assert [number // 5 for number in numbers] == list(range(40)) and len(chosen.held_out) == 10
    assert chosen.calibration.files == choose_images(folder, 40).calibration.files
    assert len(list(everything.calibration)) + len(list(everything.held_out)) == 198
    assert "passing over 1 files" in caplog.text and "skipped 5 missing or broken" in caplog.text


def test_a_video_is_sampled_from_end_to_end(tmp_path):
    chosen = choose_images(write_video(tmp_path / "clip.avi", 120), 40)
    ((_, fitted),), ((_, held_out),) = chosen.calibration.clips, chosen.held_out.clips
    assert sorted(number // 3 for number in [*fitted, *held_out]) == list(range(40))
    for number, image in zip(held_out, chosen.held_out, strict=True):
        assert np.abs(image.astype(int) - scene(number % 20)[0]).mean() < 3


def test_memory_does_not_grow_with_the_images(exported, scenes):
    peaks = []
    for count in (1, 1, 3):
        tracemalloc.start()
        pipeline.calibrate(exported("shapes"), Footage(first_of(scenes, 16).clips * count), 2)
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


@pytest.mark.parametrize("importance, limit", [(1e-9, 4), (1, 64)])
def test_a_range_gives_up_an_unimportant_outlier_but_not_an_important_one(importance, limit):
    source, histogram = ir.Value(), Histogram(1)
    histogram.see(torch.linspace(1, 4, 128).view(1, 1, -1), torch.ones(1, 1, 128))
    histogram.see(torch.tensor([[[64.0]]]), torch.tensor([[[importance**0.5]]]))
    statistics, group = SimpleNamespace(histograms={source: histogram}), Group([source])
    grids = equalization.equalize([group], statistics, Gains({source: np.zeros(1, int)}, 1)).grids
    assert 127 * grids[group].scale == pytest.approx(limit, rel=0.05)


@pytest.mark.parametrize("body", [*OPENCV_CASES.values(), f"{conv(16, extra='groups=4')}{conv(16, activation='relu')}"])
def test_gains_change_no_result(tmp_path, scenes, body):
    export = export_file(darknet_files(tmp_path, cfg(body)), tmp_path / "model.onnx")
    network, images = ir.from_proto(onnx.load_from_string(network_of(export))), random_images(model_of(export))
    runner = TorchGraph(network.graph, torch.device("cpu"))
    statistics = Statistics(runner, find_groups(network.graph, unfused=False), model_of(export).layout)
    statistics.see(images)
    gains = find_gains(runner, statistics.shapes)
    factors = np.r_[1, np.random.default_rng(0).uniform(0.2, 5, gains.total - 1)]
    equalization.apply_gains(network.graph, statistics, gains, factors)
    passes.tidy(network)
    (head,) = run_graph(ir.to_proto(network).SerializeToString(), images)
    np.testing.assert_allclose(head, heads_of(export, images)[0], atol=2e-4)


def test_gains_rescue_channels_of_unequal_range(tmp_path, scenes, monkeypatch):
    weights = darknet_files(tmp_path, cfg(conv()))
    module = read_model(weights).module
    (_, norm), (reader, _) = module.operations[:2]
    factors = torch.tensor([8.0, 1, 1, 1, 1, 1, 1, 0.25])
    norm.weight.data *= factors
    norm.bias.data *= factors
    reader.weight.data /= factors.view(1, -1, 1, 1)
    write_weights(module, weights)
    export = export_file(weights, tmp_path / "model.onnx")
    equalized = drift(quantized(export, first_of(scenes, 16), tmp_path / "a.onnx"), export)
    monkeypatch.setattr(channels, "_HOMOGENEOUS", ())
    assert equalized < drift(quantized(export, first_of(scenes, 16), tmp_path / "b.onnx"), export) / 2


def test_shifts_and_layers_in_fp16_each_lower_the_error(exported, scenes, tmp_path, monkeypatch):
    export, images = exported("shapes"), first_of(scenes, 24)
    half, whole = (drift(quantized(export, images, tmp_path / "a.onnx", share), export) for share in (0.5, 1))
    monkeypatch.setattr(equalization, "can_shift", lambda group: False)
    assert half < whole < drift(quantized(export, images, tmp_path / "a.onnx"), export)


def test_shifts_add_no_kernel_in_tensorrt_rtx(rtx, exported, scenes, tmp_path, monkeypatch):
    tensorrt = load_tensorrt("tensorrt_rtx")

    def kernels():
        """By its verbose log, which without a GPU lists those that it runs before it has specialised them."""
        messages, export = [], quantized(exported("shapes"), first_of(scenes, 4), tmp_path / "model.onnx")
        monkeypatch.setattr(type(tensorrt.logger), "log", lambda _, severity, message: messages.append(message))
        builder = tensorrt.start("Builder")
        network, _parser = tensorrt.parse(builder, to_half(network_of(export), half_input=True))
        config = tensorrt.configure(builder, "int8", None)
        config.profiling_verbosity = tensorrt.api.ProfilingVerbosity.DETAILED
        config.num_compute_capabilities = 1
        config.set_compute_capability(tensorrt.api.ComputeCapability.SM86, 0)
        assert builder.build_serialized_network(network, config)
        return re.findall(r"Name: (\S+), LayerType: (?:kgen|correlation)", "\n".join(messages))

    shifted = kernels()
    monkeypatch.setattr(equalization, "can_shift", lambda group: False)
    plain = kernels()
    assert 20 < len(shifted) <= len(plain) and "".join(shifted).count("Add") > "".join(plain).count("Add")


def test_learning_wins_back_accuracy_that_poor_scales_lose(exported, scenes, tmp_path, monkeypatch):
    grid = equalization._GroupErrors.grid
    monkeypatch.setattr(equalization._GroupErrors, "best_limit", lambda self, _: self._limits[24])
    monkeypatch.setattr(equalization._GroupErrors, "grid", lambda self, limit: grid(self, limit)._replace(lowest=None))
    export, images = exported("shapes"), first_of(scenes, 16)
    before, after = (drift(quantized(export, images, tmp_path / "a.onnx", steps=steps), export) for steps in (0, 100))
    assert after < 0.8 * before


def test_layers_leave_int8_only_while_the_gate_fails(exported, scenes, tmp_path, monkeypatch, caplog):
    judge, failures = Gate.judge, [["it is poor"], ["it is poor"], []]
    monkeypatch.setattr(Gate, "judge", lambda *given: judge(*given)._replace(failures=failures.pop(0)))
    with caplog.at_level(logging.INFO, "yolo_edge"):
        export_int8(exported("shapes"), tmp_path / "model.onnx", scenes, steps=0)
    shares = [float(share) for share in re.findall(r"([\d.]+)% (?:in INT8|of the act)", caplog.text)]
    assert shares[0] >= 90 and shares[0] > shares[1] >= 85 > shares[2] >= 70 and not failures


@pytest.mark.parametrize(
    "gpu, version, board, ranges, warning",
    [
        ("jetson 72", "8.2.1", "xavier", True, ""),
        ("jetson 72", "8.5.2", None, False, "with --board xavier may run faster"),
        ("jetson 87", "10.3.0", "xavier", False, "without --board xavier is faster"),
    ],
)
def test_xavier_gets_ranges_in_place_of_q_and_dq(
    emulator, use_tensorrt, int8, scenes, tmp_path, caplog, gpu, version, board, ranges, warning
):
    export = export_int8(WEIGHTS, tmp_path / "model.onnx", scenes, board=board, steps=0) if board else int8
    double = use_tensorrt(version)
    emulator.become(gpu)
    with Detector(build_engine(export, tmp_path / "model.trt", precision="int8")) as detector:
        assert len(detector(scene(1)[0])) == 3
    nodes = double.parsed.graph.node
    assert any("Linear" in node.op_type for node in nodes) != ranges and bool(double.ranges) == ranges
    assert warning in caplog.text and ("--board" in caplog.text) == bool(warning)
    if ranges:
        convs, heads = [node for node in nodes if node.op_type == "Conv"], {"head0", "head1"}
        rounded = [name for node in convs for name in (node.input[0], node.output[0]) if name in double.ranges]
        assert len(rounded) > 0.85 * (2 * len(convs) - len(heads)) and not heads & set(double.ranges)
        assert double.ranges["images"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("body", [*OPENCV_CASES.values(), "[local_avgpool]\nsize=2\n[reorg3d]\nstride=2\n[batchnorm]"])
def test_every_kind_of_layer_calibrates(tmp_path, scenes, body):
    export = export_file(darknet_files(tmp_path, cfg(body)), tmp_path / "model.onnx")
    images, graph = random_images(model_of(export)), ir.from_proto(onnx.load_from_string(network_of(export))).graph
    (expected,), (head,) = heads_of(export, images), TorchGraph(graph, torch.device("cpu"))(torch.from_numpy(images))
    np.testing.assert_allclose(head.cpu(), expected, atol=1e-4)
    quantized(export, first_of(scenes, 8), export, steps=2)
    assert np.abs(heads_of(export, images)[0] - expected).mean() < 0.1 * expected.std()


@pytest.mark.parametrize("version", ["8.2.1", "10.3.0", "11.1.0"])
def test_the_builder_takes_it_on_every_version(emulator, use_tensorrt, int8, tmp_path, version):
    if version == "11.1.0":
        skip_unless_fp16_rounds()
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
    arguments = data(f"models/{name}"), "--int8", "--calib", data("coco/calib"), "--pictures", 32, "--steps", 2
    result = command("export", *arguments, "-o", tmp_path / "model.onnx")
    assert result.returncode == 0, result.stderr
    assert float(result.stderr.partition("\nINT8")[2].partition("%")[0]) >= 95
    share = runpy.run_path(str(data("tools/int8_traffic.py")))["measure"](str(tmp_path / "model.onnx"))[0]
    assert f"INT8     {100 * share:.1f}%" in result.stderr
    plan, described = description.load(tmp_path / "model.trt")
    assert (described.engine.precision, described.engine.library) == ("int8", "tensorrt_rtx") and len(plan) > 2e6


def test_tensorrt_rtx_builds_full_size_yolov4(rtx, tmp_path):
    """Its weights are seeded, so there is nothing for the gate to judge."""
    write = runpy.run_path(str(data("tools/make_weights.py")))["write"]
    write(data("models/darknet/yolov4.recipe.json"), tmp_path / "model.weights")
    options = {"cfg": data("models/darknet/yolov4.cfg"), "size": (384, 256)}
    export = export_file(tmp_path / "model.weights", tmp_path / "model.onnx", **options)
    quantized(export, first_of(data("coco/calib"), 2), export)
    assert build_engine(export, precision="int8").stat().st_size < 0.35 * export.stat().st_size
    shutil.rmtree(tmp_path)
