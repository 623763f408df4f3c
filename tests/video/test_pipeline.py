"""Pipeline on files and on scripted cameras."""

import itertools
import random
import threading
import time

import pytest

from tests.support import assert_same_objects, command, rows_of, scene, write_video
from yolo_edge import Detector, Pipeline, YoloEdgeError
from yolo_edge.runtime.builder import build_engine
from yolo_edge.video.captures import ffmpeg
from yolo_edge.video.captures.decoded import Decoded


@pytest.fixture(scope="module")
def detector(exported):
    with Detector(exported("shapes-batch")) as opened:
        yield opened


def test_files_lose_no_frame_and_each_gets_its_own_boxes(detector, tmp_path):
    lengths = {str(write_video(tmp_path / f"{count}.avi", count)): count for count in (1, 7, 30, 31)}
    before = threading.active_count()
    with Pipeline(detector, list(lengths)) as pipeline:
        results = list(pipeline)
    assert threading.active_count() == before
    for source, count in lengths.items():
        assert [result.number for result in results if result.source == source] == list(range(count))
    for result in results:
        assert abs(result.image.astype(int) - scene(result.number % 20)[0]).mean() < 5
        assert_same_objects(rows_of(result.found), rows_of(detector(result.image)))
    assert [(s.state, s.frames, s.dropped) for s in pipeline.status()] == [("finished", n, 0) for n in lengths.values()]


@pytest.fixture
def cameras(monkeypatch):
    """rtsp://fast gives frames as quickly as it can, and rtsp://stuck none."""

    def frames(address, timeout, stop):
        image = scene(1)[0]
        while not stop.wait(0.001):
            if "fast" in address.location:
                yield Decoded(image, 30, None)

    monkeypatch.setattr(ffmpeg, "frames", frames)
    monkeypatch.setattr(ffmpeg, "is_installed", lambda: True)


def test_more_cameras_than_the_batch_take_turns_and_a_stuck_one_holds_up_none(detector, cameras):
    names = [f"rtsp://fast/{number}" for number in range(5)]
    with Pipeline(detector, ["rtsp://stuck", *names], capture="ffmpeg", timeout=0.01) as pipeline:
        sources = [result.source for result in itertools.islice(pipeline, 50, 350)]
        stuck = pipeline.status()[0]
    assert min(map(sources.count, names)) >= 45
    assert (stuck.state, stuck.frames, stuck.age) == ("offline", 0, None)


def test_a_slow_caller_gets_new_frames_and_the_rest_are_counted(detector, cameras):
    with Pipeline(detector, ["rtsp://fast"], capture="ffmpeg") as pipeline:
        next(pipeline)
        while pipeline.status()[0].frames < 200:
            time.sleep(0.01)
        seen = pipeline.status()[0].frames
        while pipeline.status()[0].frames < seen + 500:
            time.sleep(0.01)
        assert next(pipeline).number >= seen and pipeline.status()[0].dropped >= seen


def test_closing_from_another_thread_ends_the_loop(detector, cameras):
    with Pipeline(detector, ["rtsp://stuck"], capture="ffmpeg") as pipeline:
        threading.Timer(0.05, pipeline.close).start()
        assert list(pipeline) == []


def test_errors_of_a_file_and_of_the_detector_reach_the_caller(exported, detector, tmp_path):
    (tmp_path / "broken.mp4").write_text("not a video")
    with Pipeline(detector, [tmp_path / "broken.mp4"]) as pipeline, pytest.raises(YoloEdgeError, match="damaged"):
        list(pipeline)
    with Detector(exported("shapes")) as closed:
        pipeline = Pipeline(closed, write_video(tmp_path / "clip.avi", 20))
    with pipeline, pytest.raises(YoloEdgeError, match="closed"):
        list(pipeline)


def test_a_window_needs_a_display(exported, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert "--show needs a display" in command("detect", exported("shapes"), "a.jpg", "--show").stderr


def test_leaving_the_loop_ends_the_threads(detector, cameras):
    before = threading.active_count()
    for result in Pipeline(detector, ["rtsp://fast"], capture="ffmpeg"):
        if result.number > 5:
            break
    assert threading.active_count() == before


def test_four_unsynchronised_cameras_replay_graphs_and_upload_beside_them(
    emulator, use_tensorrt, exported, tmp_path, monkeypatch
):
    def frames(address, timeout, stop):
        seed = int(address.location[-1])
        image, jitter = scene(seed)[0], random.Random(seed)
        while not stop.wait(jitter.uniform(0.005, 0.03 * seed)):
            yield Decoded(image, 30, None)

    monkeypatch.setattr(ffmpeg, "frames", frames)
    monkeypatch.setattr(ffmpeg, "is_installed", lambda: True)
    use_tensorrt("8.2.1")
    counters, sources = emulator.counters, [f"rtsp://camera/{seed}" for seed in range(1, 5)]
    with Detector(build_engine(exported("shapes-subset"), tmp_path / "model.trt")) as detector:
        expected = {source: rows_of(detector(scene(seed)[0])) for seed, source in enumerate(sources, 1)}
        before = counters.launches, counters.captures, counters.overlapped_uploads
        with Pipeline(detector, sources, capture="ffmpeg") as pipeline:
            for result in itertools.islice(pipeline, 100):
                assert_same_objects(rows_of(result.found), expected[result.source])
    assert (counters.launches, counters.captures) == before[:2] and counters.overlapped_uploads > before[2]
