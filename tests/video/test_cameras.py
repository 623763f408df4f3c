"""Cameras behind a real RTSP server, through GStreamer and through FFmpeg.

These wait generously for each change of state. benchmarks/cameras.py measures how long they take.
"""

import collections
import contextlib
import http.server
import itertools
import json
import shutil
import signal
import subprocess
import sys
import threading
import time

import cv2
import pytest

from tests.rtsp import PASSWORD, Server, encode_clip
from tests.support import assert_same_objects, contents, frame_count, need, rows_of, scene, start
from yolo_edge import Detector, Pipeline, YoloEdgeError
from yolo_edge.video.captures import gstreamer


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    need(shutil.which("mediamtx") and shutil.which("ffmpeg"), "mediamtx and ffmpeg")
    return tmp_path_factory.mktemp("clips")


def sends_raw_video(capture):
    """No registry has a decoder for GStreamer 1.14."""
    return capture == "gstreamer" and gstreamer.load().version() < (1, 16)


@pytest.fixture
def clip(clips, capture):
    raw = sends_raw_video(capture)
    return lambda seed, size=(320, 240), codec="libx264": encode_clip(clips, seed, size, "rawvideo" if raw else codec)


@pytest.fixture
def servers(clips, tmp_path):
    pair = Server(tmp_path), Server(tmp_path)
    yield pair
    for server in pair:
        server.kill()


@pytest.fixture(scope="module")
def detector(exported):
    with Detector(exported("shapes-batch"), conf=0.5) as opened:
        yield opened


def results_until(pipeline, done):
    seen, deadline = [], time.monotonic() + 30
    for result in pipeline:
        seen.append(result)
        if done(seen):
            return seen
        assert time.monotonic() < deadline, pipeline.status()


def states(pipeline):
    return [status.state for status in pipeline.status()]


def test_one_of_four_is_down_at_first_dies_and_returns_larger(detector, servers, clip, capture, caplog):
    steady, flaky = servers
    steady.start(clip(1), clip(2, codec="libx265"), clip(3))
    with Pipeline(detector, [*map(steady.url, range(3)), flaky.url()], capture=capture, timeout=4) as pipeline:
        names = [status.source for status in pipeline.status()]
        results_until(pipeline, lambda _: states(pipeline) == ["online"] * 3 + ["offline"])
        flaky.start(clip(4))
        results = results_until(pipeline, lambda seen: seen[-1].source == names[3])
        flaky.kill()
        results_until(pipeline, lambda _: states(pipeline)[3] == "offline")
        frames = pipeline.status()[3].frames
        counts = collections.Counter(result.source for result in itertools.islice(pipeline, 12, 42))
        assert sorted(counts) == sorted(names[:3]) and pipeline.status()[3].frames == frames
        flaky.start(clip(4, (640, 480)))
        results += results_until(pipeline, lambda seen: seen[-1].image.shape == (480, 640, 3))
        assert states(pipeline) == ["online"] * 4
    if sends_raw_video(capture):  # which has no key frames, so a connection's first frame may be a part of one
        firsts = {(result.source, result.image.shape): result for result in reversed(results)}
        results = [result for result in results if result not in firsts.values()]
    for result in results:
        expected = detector(scene(names.index(result.source) + 1, result.image.shape[1::-1])[0])
        assert_same_objects(rows_of(result.found), rows_of(expected), pixels=12, score=0.2, conf=0.5)
    assert "is offline" in caplog.text and "s3cr3t" not in caplog.text + repr(pipeline.status())


def test_a_frozen_server_is_offline_until_it_thaws(detector, servers, clip, capture):
    for seed, server in enumerate(servers, 1):
        server.start(clip(seed))
    with Pipeline(detector, [server.url() for server in servers], capture=capture, timeout=3) as pipeline:
        results_until(pipeline, lambda _: states(pipeline) == ["online"] * 2)
        servers[1].freeze()
        results_until(pipeline, lambda _: states(pipeline) == ["online", "offline"])
        servers[1].freeze(False)
        results_until(pipeline, lambda _: states(pipeline) == ["online"] * 2)


def test_the_command_stops_cleanly_and_shows_no_password(exported, servers, clip, capture, tmp_path):
    server = servers[0].start(clip(1))
    sources = server.url(), server.url(password="wr0ng"), servers[1].url()
    options = "--capture", capture, "--json", "-", "--save", str(tmp_path / "out"), "-v"
    with start(
        "detect", exported("shapes"), *sources, *options, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        lines = "".join(process.stdout.readline() for _ in range(10))
        process.send_signal(signal.SIGINT)
        lines, messages = lines + process.stdout.read(), process.stderr.read()
    assert process.returncode == 128 + signal.SIGINT and capture in messages.lower() and "is offline" in messages
    assert {json.loads(line)["source"] for line in lines.splitlines()} == {server.url(password="***")}
    (video,) = (tmp_path / "out").iterdir()
    assert frame_count(video) >= 9
    assert not any(secret in lines + messages + video.name for secret in (PASSWORD[:6], "wr0ng"))


def test_sixteen_cameras_connect_beside_one_that_never_answers(detector, servers, clip, capture):
    stuck, server = servers[1].start(), servers[0].start(clip(1, (160, 120)))
    stuck.freeze()
    with Pipeline(detector, [stuck.url(), *[server.url()] * 16], capture=capture, timeout=100) as pipeline:
        results_until(pipeline, lambda _: states(pipeline)[1:] == ["online"] * 16)
        stuck.kill()


def test_leaving_the_loop_at_exit_is_no_abort(exported, servers, clip, capture):
    program = (
        "import sys; from yolo_edge import *; _, model, capture, *urls = sys.argv; "
        "kept = Pipeline(Detector(model), urls, capture=capture); next(kept)"
    )
    url = servers[0].start(clip(1)).url()
    assert subprocess.call([sys.executable, "-c", program, str(exported("shapes")), capture, url, url]) == 0


def test_an_mjpeg_camera(detector, capture):
    if capture == "gstreamer" and not gstreamer.has_element("souphttpsrc"):
        pytest.skip("this GStreamer has no HTTP source")
    jpeg = cv2.imencode(".jpg", scene(1)[0])[1].tobytes()

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with contextlib.suppress(OSError):
                for _ in range(600):
                    self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg + b"\r\n")
                    time.sleep(0.05)

    with http.server.HTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with Pipeline(detector, [f"http://127.0.0.1:{server.server_port}/video"], capture=capture) as pipeline:
            for result in itertools.islice(pipeline, 5):
                assert_same_objects(rows_of(result.found), rows_of(detector(scene(1)[0])), pixels=4, score=0.1)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGHUP])
def test_a_recording_survives_its_end_and_a_restart(exported, servers, clip, capture, tmp_path, stop):
    sources, lines = tmp_path / "cameras.txt", tmp_path / "out.jsonl"
    sources.write_text(f"# the yard\n{servers[0].start(clip(1)).url()}\n")
    options = "--sources-from", sources, "--capture", capture, "--save", tmp_path / "out", "--json", lines

    def record(count):
        with start("detect", exported("shapes"), *options) as process:
            while not lines.exists() or lines.read_text().count("\n") < count:
                assert process.poll() is None
                time.sleep(0.05)
            process.send_signal(stop)
        return lines.read_text(), contents(tmp_path / "out")

    first_lines, first_videos = record(45)
    all_lines, all_videos = record(first_lines.count("\n") + 5)
    assert all_lines.startswith(first_lines) and first_videos.items() < all_videos.items()
    (name,) = first_videos
    lost = first_lines.count("\n") - frame_count(tmp_path / "out" / name)
    assert lost <= (25 if stop == signal.SIGKILL else 1)


def test_what_needs_gstreamer_says_so(detector, monkeypatch):
    monkeypatch.setattr(gstreamer, "load", lambda: None)
    with pytest.raises(YoloEdgeError, match="csi://0 needs GStreamer"):
        Pipeline(detector, ["csi://0"])
