"""The builder and Detector against the TensorRT double, with the real kernels emulated or, under --gpu, run."""

import gc
import json
import logging
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.doubles.gpu import FREE_BYTES
from tests.support import REAL_MODELS, assert_matches_reference, assert_same_objects, contents, rows_of, scene
from yolo_edge import Detector, YoloEdgeError
from yolo_edge.model import description
from yolo_edge.plugins import build
from yolo_edge.runtime.builder import build_engine
from yolo_edge.runtime.trt.cuda_graph import batch_sizes

VERSIONS = ["8.2.1", "8.5.2", "10.3.0", "11.1.0", "headers"]
SIZES = [(320, 240), (1280, 720), (200, 200), (640, 480), (333, 251), (1920, 1080), (320, 240)]
FRAMES = [scene(seed, size)[0] for seed, size in enumerate(SIZES, 1)]


@pytest.fixture
def engine(exported, tmp_path):
    return lambda name="shapes", **options: build_engine(exported(name), tmp_path / f"{name}.trt", **options)


def assert_like_the_export(results, export, frames, half=False, **options):
    with Detector(export, **options) as expected:
        assert len(results) == len(frames)
        for found, frame in zip(results, frames):
            assert len(found) >= 3
            assert_same_objects(rows_of(found), rows_of(expected(frame)), *((4, 0.02, 0.25) if half else ()))


@pytest.mark.parametrize("plugin", [True, False])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("version", VERSIONS)
def test_every_version_builds_and_runs_full_and_partial_batches(
    cuda, use_tensorrt, engine, exported, version, precision, plugin
):
    double = use_tensorrt(version)
    typed = double.version >= (11,)
    if typed and precision == "fp16":
        pytest.importorskip("onnx", reason="no board with Python 3.6 has TensorRT 11")
    path = engine("shapes-batch", precision=precision, plugin=plugin)
    assert double.configs[-1].flags == (set() if precision == "fp32" else {"TF32"} if typed else {"TF32", "FP16"})
    with Detector(path) as detector:
        assert (detector.engine.plugin, detector.engine.precision) == (plugin, precision)
        results = detector(FRAMES) + [detector(frame) for frame in FRAMES[:3]]
    assert_like_the_export(results, exported("shapes-batch"), FRAMES + FRAMES[:3], half=precision == "fp16")


@pytest.mark.parametrize("version, plugin", [("8.2.1", False), ("10.3.0", True), ("headers", True)])
@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models_give_their_frameworks_detections(cuda, use_tensorrt, engine, name, version, plugin):
    use_tensorrt(version)
    path = engine(name, plugin=plugin)
    assert description.load(path)[1].engine.plugin == plugin
    assert_matches_reference(lambda conf: Detector(path, conf=conf), name)


@pytest.mark.parametrize(
    "options",
    [{"conf": 0.001}, {"nms": "iou", "iou": 0.9}, {"beta": 1, "conf": 0.01, "agnostic": True}, {"max_detections": 3}],
)
def test_settings_change_without_a_new_engine(cuda, use_tensorrt, engine, exported, options):
    use_tensorrt("10.3.0")
    with Detector(engine(), **options) as detector:
        assert_like_the_export(detector(FRAMES), exported("shapes"), FRAMES, **options)


def test_two_models_and_four_threads_give_the_serial_results(cuda, use_tensorrt, engine):
    use_tensorrt("10.3.0")
    with Detector(engine("shapes")) as first, Detector(engine("shapes-subset")) as second:
        jobs = [(detector, frame) for frame in FRAMES * 2 for detector in (first, second)]
        serial = [rows_of(detector(frame)) for detector, frame in jobs]
        with ThreadPoolExecutor(4) as pool:
            for found, expected in zip(pool.map(lambda job: job[0](job[1]), jobs), serial):
                np.testing.assert_array_equal(rows_of(found), expected)
    assert set(serial[1][:, 5]) == {0, 2}


@pytest.mark.parametrize("plugin", [True, False])
def test_a_frame_is_one_graph_launch_at_any_resolution_with_no_allocation(emulator, use_tensorrt, engine, plugin):
    use_tensorrt("8.2.1")
    with Detector(engine(plugin=plugin)) as detector:
        detector(FRAMES[5])
        counters = emulator.counters
        before = counters.launches, counters.graph_launches + len(FRAMES), counters.allocations
        for frame in FRAMES:
            detector(frame)
        assert (counters.launches, counters.graph_launches, counters.allocations) == before


@pytest.mark.parametrize("gpu", ["jetson 53", "jetson 62", "jetson 72", "jetson 87", "70"])
def test_frames_are_uploaded_on_every_board(emulator, use_tensorrt, engine, exported, gpu):
    use_tensorrt("8.2.1")
    emulator.become(gpu)
    with Detector(engine()) as detector:
        before = emulator.counters.copies
        results = detector(FRAMES)
        assert emulator.counters.copies - before == len(FRAMES)
    assert_like_the_export(results, exported("shapes"), FRAMES)


def test_the_batch_sizes_that_get_a_graph():
    assert [batch_sizes(largest) for largest in (1, 4, 5, 16)] == [
        [1],
        [1, 2, 3, 4],
        [1, 2, 3, 4, 5],
        [1, 2, 3, 4, 6, 8, 12, 16],
    ]
    sizes = batch_sizes(256)
    assert all(3 * count > 2 * min(size for size in sizes if size >= count) for count in range(1, 257))


@pytest.mark.parametrize("version", ["8.2.1", "8.5.2", "10.3.0", "rtx"])
def test_any_run_of_batch_sizes_replays_graphs(emulator, use_tensorrt, engine, exported, version):
    use_tensorrt(version)
    counters, counts = emulator.counters, [7, 1, 5, 2, 7, 3, 6, 5, 4]
    with Detector(engine("shapes-seven")) as detector:
        before = counters.launches, counters.captures, counters.graph_launches + len(counts)
        results = [found for count in counts for found in detector(FRAMES[:count])]
        assert (counters.launches, counters.captures, counters.graph_launches) == before
    assert_like_the_export(results, exported("shapes-seven"), [frame for count in counts for frame in FRAMES[:count]])


@pytest.mark.parametrize(
    "version, gpu, precision, input_type, heads",
    [
        ("8.2.1", "jetson 53", "fp16", np.float16, (np.float16, "CHW2")),
        ("8.5.2", "jetson 72", "fp16", np.float16, (np.float16, "HWC8")),
        ("headers", "jetson 87", "fp16", np.float16, (np.float16, "HWC8")),
        ("8.2.1", "jetson 72", "int8", np.float32, (np.float32, "CHW32")),
        ("10.3.0", "jetson 87", "fp32", np.float32, (np.float32, "LINEAR")),
    ],
)
def test_neither_end_needs_a_conversion(emulator, use_tensorrt, engine, version, gpu, precision, input_type, heads):
    if use_tensorrt(version).version >= (11,):
        pytest.importorskip("onnx", reason="no board with Python 3.6 has TensorRT 11")
    emulator.become(gpu)
    path = engine("shapes-int8" if precision == "int8" else "shapes", precision=precision)
    plan = pickle.loads(path.read_bytes())
    assert (plan["inputs"][0][1], plan["heads"][0][0], plan["layout"]) == (input_type, *heads)
    with Detector(path, conf=0.5) as detector:
        assert detector.engine.plugin and sorted(detector(FRAMES[0]).names) == ["circle", "square", "triangle"]


@pytest.mark.parametrize("version", ["8.2.1", "8.5.2", "10.3.0"])
def test_tensorrt_8_tunes_each_batch_size_by_itself(emulator, use_tensorrt, engine, version):
    double = use_tensorrt(version)
    engine("shapes-seven")
    tuned = [profile.tuned["images"][0] for profile in double.configs[-1].profiles]
    assert tuned == ([7] if version == "10.3.0" else [1, 2, 3, 4, 6, 7])


def test_tensorrt_rtx_captures_its_final_kernels_and_compiles_them_once(emulator, use_tensorrt, engine):
    double = use_tensorrt("rtx")
    shutil.rmtree(str(build.cache_folder("kernels")))
    with Detector(engine("shapes-batch")) as detector:
        assert detector.uses_cuda_graphs and len(detector(FRAMES[0])) == 3
    assert double.compilations == 3  # for the check, and none for the Detector


def test_an_earlier_releases_batch_engine_names_its_rebuild(emulator, use_tensorrt, engine, monkeypatch):
    use_tensorrt("8.5.2")
    path = engine("shapes-batch", precision="fp16")
    plan, described = description.load(path)
    before = emulator.counters.live_allocations
    for content in (pickle.dumps(dict(pickle.loads(plan), profiles=1)), b"not a plan"):
        description.save(path, content, described)
        with pytest.raises(YoloEdgeError, match=r"rebuild it with: yolo-export .*shapes-batch\.onnx --fp16$"):
            Detector(path)
    assert emulator.counters.live_allocations == before


def test_an_engine_that_cannot_be_captured_is_enqueued_plainly(emulator, use_tensorrt, engine, exported, caplog):
    use_tensorrt("8.5.2").synchronizes = True
    before = emulator.counters.graph_launches
    with Detector(engine()) as detector:
        assert_like_the_export(detector(FRAMES), exported("shapes"), FRAMES)
    assert emulator.counters.graph_launches == before and "cannot be captured" in caplog.text


@pytest.mark.parametrize("closed", [True, False])
def test_everything_is_freed_on_closing_or_with_the_last_reference(emulator, use_tensorrt, engine, closed):
    use_tensorrt("10.3.0")
    counters = emulator.counters
    before = counters.live_allocations, counters.live_graphs
    detector = Detector(engine("shapes-batch"))
    detector(FRAMES)
    for _ in range(3):
        assert list(detector.time_stages(FRAMES)) == ["upload", "preprocess", "network + NMS", "download"]
    if closed:
        detector.close()
    else:
        del detector
    gc.collect()
    assert (counters.live_allocations, counters.live_graphs) == before


def test_nan_is_an_error_and_the_next_frame_still_works(cuda, use_tensorrt, engine):
    double = use_tensorrt("10.3.0")
    with Detector(engine(precision="fp16")) as detector:
        double.distort = lambda head: head * np.nan
        with pytest.raises(YoloEdgeError, match=r"NaN or infinity.*FP32"):
            detector(FRAMES[0])
        double.distort = lambda head: head
        assert len(detector(FRAMES[0])) == 3


@pytest.mark.parametrize(
    "distort, message",
    [
        (lambda h: h * 1.05, "finds only"),
        (lambda h: h[..., ::-1], "finds only"),
        (lambda h: h - 50, "finds only 0%"),
        (lambda h: h * np.nan, "NaN"),
    ],
)
def test_a_miscompiled_engine_replaces_nothing(emulator, use_tensorrt, engine, tmp_path, distort, message):
    double = use_tensorrt("8.5.2")
    engine()
    before = contents(tmp_path)
    double.distort = distort
    with pytest.raises(YoloEdgeError, match=message):
        engine()
    assert contents(tmp_path) == before


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", ["shapes", *REAL_MODELS])
def test_an_engine_that_swaps_red_and_blue_is_refused(cuda, use_tensorrt, engine, name, precision):
    use_tensorrt("8.5.2").distort_input = lambda images: images[:, ::-1]
    with pytest.raises(YoloEdgeError, match="only if red and blue are swapped"):
        engine(name, precision=precision, plugin=False)


@pytest.mark.parametrize("mix", [lambda images: images[:1].repeat(len(images), 0), lambda images: images[::-1]])
def test_an_engine_that_mixes_up_a_batch_is_refused(cuda, use_tensorrt, engine, mix):
    use_tensorrt("10.3.0").distort_input = mix
    with pytest.raises(YoloEdgeError, match="mixes up the images"):
        engine("shapes-batch", plugin=False)


def test_an_fp16_engine_with_shifted_boxes_is_refused_too(emulator, use_tensorrt, engine):
    use_tensorrt("8.5.2").distort = lambda head: np.roll(head, 1, axis=3)
    with pytest.raises(YoloEdgeError, match="finds only"):
        engine(precision="fp16")


def test_without_headers_the_build_goes_on_and_records_why(
    emulator, use_tensorrt, engine, monkeypatch, tmp_path, caplog
):
    find_headers = build.find_headers
    use_tensorrt("10.3.0")
    monkeypatch.setattr(build, "find_headers", find_headers)
    monkeypatch.setenv("TENSORRT_INCLUDE_DIR", str(tmp_path))
    with caplog.at_level(logging.WARNING), Detector(engine()) as detector:
        assert not detector.engine.plugin and len(detector(FRAMES[0])) == 3
        assert "TENSORRT_INCLUDE_DIR" in detector.engine.plugin_note and "without the plugin" in caplog.text


def test_the_timing_cache_carries_over_and_survives_damage(emulator, use_tensorrt, engine):
    double = use_tensorrt("8.6.7")
    engine(), engine()
    (cache,) = build.cache_folder("timing").glob("*8.6.7*")
    cache.write_bytes(b"damaged")
    engine()
    assert [config.timing_cache.stored for config in double.configs] == [b"", b"+", b""]
    assert double.configs[0].workspace == FREE_BYTES // 2


def test_an_engine_from_another_stack_names_both_sides(emulator, use_tensorrt, engine):
    use_tensorrt("8.2.1")
    path = engine(precision="fp16")
    emulator.become("87")
    with pytest.raises(YoloEdgeError, match=r"sm_70.*sm_87.*yolo-export .*shapes\.onnx --fp16$"):
        Detector(path)
    emulator.become("70")
    use_tensorrt("10.3.0")
    with pytest.raises(YoloEdgeError, match=r"8\.2\.1.*10\.3\.0"):
        Detector(path)


def test_a_description_with_other_shapes_is_refused_before_any_kernel_runs(emulator, use_tensorrt, engine):
    use_tensorrt("10.3.0")
    path = engine(plugin=False)
    document = json.loads(description.description_path(path).read_text())
    document["model"]["width"] *= 2
    description.description_path(path).write_text(json.dumps(document))
    with pytest.raises(YoloEdgeError, match="its description says"):
        Detector(path)


def test_no_gpu_names_the_way_out(emulator, use_tensorrt, engine, monkeypatch):
    use_tensorrt("10.3.0")
    path = engine()
    emulator.become("none")
    with pytest.raises(YoloEdgeError, match=r"no CUDA-capable device.*use .*shapes\.onnx"):
        Detector(path)
    monkeypatch.setattr("yolo_edge.runtime.builder.engine.installed_libraries", lambda: ["tensorrt"])
    with pytest.raises(YoloEdgeError, match=r"no CUDA-capable device.*--onnx-only"):
        engine()


def test_no_nvcc_is_reported_before_the_build(emulator, use_tensorrt, engine, monkeypatch):
    double = use_tensorrt("10.3.0")
    monkeypatch.setenv("CUDA_HOME", os.devnull)
    with pytest.raises(YoloEdgeError, match=r"nvcc was not found.*CUDA_HOME"):
        engine()
    assert not double.configs


@pytest.mark.parametrize(
    "name, flags", [("model.trt", "--fp16 --no-plugin"), ("model.fp16.trt", "--fp16 --no-plugin -o ")]
)
def test_an_engine_does_not_run_beside_another_export(emulator, use_tensorrt, exported, tmp_path, name, flags):
    use_tensorrt("8.2.1")
    export = tmp_path / "model.onnx"
    description.save(export, *description.load(exported("shapes")))
    path = build_engine(export, tmp_path / name, precision="fp16", plugin=False)
    Detector(path).close()
    description.save(export, *description.load(exported("shapes-batch")))
    with pytest.raises(YoloEdgeError, match=f"not built from the model.onnx.*yolo-export {export} {flags}"):
        Detector(path)
    with pytest.raises(YoloEdgeError, match="would pass for the engine of"):
        build_engine(exported("shapes"), path)


@pytest.mark.parametrize("name", ["model.onnx", "best.weights", "theirs.trt", "overwritten.trt", "notes.trt"])
def test_an_engine_replaces_only_an_engine_of_ours(emulator, use_tensorrt, exported, tmp_path, name):
    use_tensorrt("8.2.1")
    description.save(tmp_path / "model.onnx", *description.load(exported("shapes")))
    build_engine(tmp_path / "model.onnx", tmp_path / "overwritten.trt")
    for other in ("best.weights", "theirs.trt", "overwritten.trt", "notes.trt.json"):
        (tmp_path / other).write_text("irreplaceable")
    before = contents(tmp_path)
    with pytest.raises(YoloEdgeError, match="would replace"):
        build_engine(tmp_path / "model.onnx", tmp_path / name)
    assert contents(tmp_path) == before
