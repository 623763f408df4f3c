"""Cameras behind a real RTSP server, through GStreamer and through OpenCV.

These wait generously for each change of state. benchmarks/cameras.py measures how long they take.
"""

import collections
import itertools
import json
import shutil
import signal
import subprocess
import sys
import time

import cv2
import pytest

from tests.rtsp import PASSWORD, Server, encode_clip
from tests.support import assert_same_objects, command, need, rows_of, scene
from yolo_edge import Detector, Pipeline
from yolo_edge.runtime.streams import gstreamer


@pytest.fixture(params=["gstreamer", "opencv"])
def capture(request):
    if request.param == "gstreamer":
        request.getfixturevalue("gst")
    return request.param


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    need(shutil.which("mediamtx") and shutil.which("ffmpeg"), "mediamtx and ffmpeg")
    return tmp_path_factory.mktemp("clips")


@pytest.fixture
def clip(clips, capture):
    """No registry has a decoder for GStreamer 1.14, so there the cameras send raw video."""
    raw = capture == "gstreamer" and gstreamer.load().version() < (1, 16)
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
        results += results_until(pipeline, lambda seen: seen[-1].picture.shape == (480, 640, 3))
        assert states(pipeline) == ["online"] * 4
    for result in results:
        expected = detector(scene(names.index(result.source) + 1, result.picture.shape[1::-1])[0])
        assert_same_objects(rows_of(result.found), rows_of(expected), pixels=12, score=0.2, conf=0.5)
    assert "is offline" in caplog.text and "s3cr3t" not in caplog.text + repr(pipeline.status())


def test_a_frozen_server_is_offline_until_it_thaws(detector, servers, clip, capture):
    if capture == "opencv" and not hasattr(cv2, "CAP_PROP_READ_TIMEOUT_MSEC"):
        pytest.skip("this OpenCV has no read timeout")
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
    # A background job inherits an ignored SIGINT, so this gives it the handler that a terminal's job has.
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    program = [
        sys.executable,
        "-c",
        start + "from yolo_edge.cli.detect import main; main()",
        str(exported("shapes")),
        *sources,
    ]
    with subprocess.Popen(
        [*program, *options], stdout=subprocess.PIPE, stderr=subprocess.PIPE, universal_newlines=True
    ) as process:
        lines = "".join(process.stdout.readline() for _ in range(10))
        process.send_signal(signal.SIGINT)
        lines, messages = lines + process.stdout.read(), process.stderr.read()
    assert process.returncode == 128 + signal.SIGINT and capture in messages.lower() and "is offline" in messages
    assert {json.loads(line)["source"] for line in lines.splitlines()} == {server.url(password="***")}
    (video,) = (tmp_path / "out").iterdir()
    assert cv2.VideoCapture(str(video)).get(cv2.CAP_PROP_FRAME_COUNT) >= 9
    assert not any(secret in lines + messages + video.name for secret in (PASSWORD[:6], "wr0ng"))


def test_what_needs_gstreamer_says_so(exported):
    result = command("detect", exported("shapes"), "csi://0", "--capture", "opencv")
    assert result.returncode == 1 and "csi://0 needs GStreamer" in result.stderr
