"""Choosing a camera's low-latency settings from its caps, with a stand-in for a Jetson's decoder."""

import contextlib
import time

import pytest

from tests.doubles import jetson_video
from yolo_edge import YoloEdgeError
from yolo_edge.video.captures import gst_decoders
from yolo_edge.video.captures.gst_basics import launch, raise_any_error, shut_down

STREAM = "video/x-h264,stream-format=byte-stream,alignment=au"


@pytest.fixture
def connect(gst, monkeypatch):
    """Gives a camera's pipeline, and a function that sends a profile's caps and returns what the decoder then read."""
    monkeypatch.setattr(gst_decoders, "_mistrusted", set())

    @contextlib.contextmanager
    def connection():
        with jetson_video.installed(["capssetter replace=true join=false caps=video/x-raw,format=NV12"]) as board:
            pipeline = launch("appsrc name=camera ! nvv4l2decoder name=decoder ! fakesink async=false")
            camera = pipeline.get_by_name("camera")
            gst_decoders.lower_latency(None, None, pipeline.get_by_name("decoder"), "door")
            pipeline.set_state(gst.State.PLAYING)

            def send(profile):
                count, deadline = len(board.settings), time.monotonic() + 10
                camera.set_property("caps", gst.Caps.from_string(f"{STREAM},profile={profile}"))
                camera.emit("push-buffer", gst.Buffer.new_wrapped(b"frame"))
                while len(board.settings) == count and time.monotonic() < deadline:
                    time.sleep(0.01)
                return board.settings[count]

            try:
                yield pipeline, send
            finally:
                shut_down(pipeline)

    return connection


@pytest.mark.parametrize("profile", ["constrained-baseline", "baseline", "main", "high"])
def test_without_parameter_sets_only_a_profile_with_no_b_frames_is_trusted(connect, profile):
    with connect() as (_, send):
        settings = send(profile)
    assert "enable-max-performance" in settings and ("disable-dpb" in settings) == profile.endswith("baseline")


def test_a_camera_that_starts_to_reorder_is_reconnected_and_not_trusted_again(connect):
    with connect() as (pipeline, send):
        assert "disable-dpb" in send("baseline")
        send("constrained-baseline")
        raise_any_error(pipeline.get_bus())
        send("high")
        with pytest.raises(YoloEdgeError, match="may need reordering"):
            raise_any_error(pipeline.get_bus())
    with connect() as (_, send):
        assert send("baseline") == {"enable-max-performance"}
