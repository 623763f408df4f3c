"""Pipelines that never stop, as JetPack 4's decoder can cause."""

import subprocess
import sys
import threading

import pytest

from yolo_edge import Detector, Pipeline
from yolo_edge.video.captures import gst_basics, gst_samples, gstreamer


@pytest.fixture
def jam(gst, monkeypatch):
    """Gives a function after which a module's pipelines block in a streaming thread, so that they cannot stop."""
    released = threading.Event()
    monkeypatch.setattr(gst_basics, "_STOP_SECONDS", 0.05)

    def stick(pad, probe):
        pad.remove_probe(probe.id)
        pad.get_peer().chain(probe.get_buffer())  # The frame arrives, and then its thread never comes back.
        released.wait()
        return gst.PadProbeReturn.DROP

    def launch(description):
        pipeline = gst_basics.launch(description)
        pipeline.get_by_name("frames").get_static_pad("sink").get_peer().add_probe(gst.PadProbeType.BUFFER, stick)
        return pipeline

    yield lambda module: monkeypatch.setattr(module, "launch", launch)
    released.set()


@pytest.mark.parametrize("module", [gstreamer, gst_samples], ids=["decoder", "converter"])
def test_the_camera_is_retried_and_closing_ends_its_thread(jam, exported, caplog, module):
    jam(module)
    source = "gst:videotestsrc num-buffers=1 ! video/x-raw,format=YUY2"
    with Detector(exported("shapes-batch")) as detector, Pipeline(detector, [source], timeout=0.5) as pipeline:
        assert next(result for result in pipeline if result.number >= 2).image.shape == (240, 320, 3)
    assert "did not stop a pipeline" in caplog.text and pipeline.status()[0].state == "finished"


def test_a_connection_that_is_left_open_does_not_hold_up_the_exit(gst):
    program = (
        "import threading; from yolo_edge.video.addresses import parse_live\n"
        "from yolo_edge.video.captures import gstreamer\n"
        "frames = gstreamer.frames(parse_live('gst:videotestsrc num-buffers=1'), 10, threading.Event()); next(frames)"
    )
    assert subprocess.call([sys.executable, "-c", program], timeout=60) == 0
