"""What is copied and converted of a decoder's frames, and that the colours survive it."""

import contextlib
import itertools
import threading
import time

import cv2
import numpy as np
import pytest

from tests.rtsp import encode_clip
from tests.support import assert_same_objects, rows_of, scene
from yolo_edge import Detector, Nv12, Pipeline, YoloEdgeError
from yolo_edge.video.addresses import parse_live
from yolo_edge.video.captures import ffmpeg, gst_memory, gst_samples, gstreamer
from yolo_edge.video.captures.decoded import Decoded
from yolo_edge.video.pixels import Orientation, Pending, as_bgr, loaded


@pytest.fixture(scope="module")
def detector(exported):
    with Detector(exported("shapes-batch"), conf=0.5) as opened:
        yield opened


def connect(text):
    return contextlib.closing(gstreamer.frames(parse_live(f"gst:{text}"), 10, threading.Event()))


def first_pixels(text):
    with connect(text) as frames:
        return loaded(next(frames).pixels)


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_nv12_is_turned_as_its_image_would_be(degrees):
    frame = Nv12(np.random.RandomState(0).randint(0, 256, (18, 20)).astype(np.uint8), matrix="bt709")
    np.testing.assert_array_equal(as_bgr(Orientation(degrees).upright(frame)), np.rot90(as_bgr(frame), degrees // 90))


@pytest.mark.parametrize("size", [(64, 48), (66, 50), (65, 49)], ids=str)
@pytest.mark.parametrize(
    "layout",
    [
        *("NV12,colorimetry=bt709", "NV12,colorimetry=bt601", "I420,colorimetry=bt709", "I420,colorimetry=1:4:0:0"),
        *("BGR", "BGRx", "RGB", "Y444", "I420_10LE", "YUY2"),
    ],
)
def test_every_format_arrives_in_its_colours(gst, layout, size):
    source = "videotestsrc pattern=solid-color foreground-color=0xff30c060 ! video/x-raw,format=BGRx ! videoconvert"
    pixels = first_pixels("{} ! video/x-raw,format={},width={},height={}".format(source, layout, *size))
    assert isinstance(pixels, Nv12) == (layout.startswith(("NV12,", "I420,")) and size[0] % 2 == 0)
    assert as_bgr(pixels).shape == (size[1], size[0], 3)
    assert np.abs(as_bgr(pixels) - np.array([0x60, 0xC0, 0x30])).max() <= 6  # the wrong matrix is 20 levels off


def test_a_decoders_padded_planes_are_read_in_place(gst, tmp_path, monkeypatch):
    if gst.version() < (1, 16):
        pytest.skip("no registry has a decoder for GStreamer 1.14")
    layouts, planes_in = [], gst_memory.planes_in
    monkeypatch.setattr(gst_memory, "planes_in", lambda *given: layouts.append(given[1]) or planes_in(*given))
    image = next(gstreamer.file_frames(encode_clip(tmp_path, 1, (336, 256)), 10)).image
    assert np.percentile(np.abs(image.astype(int) - scene(1, (336, 256))[0]), 95) <= 6
    assert layouts[0].offsets[1] > 336 * 256


def test_a_buffer_that_is_too_short_is_an_error(gst):
    with pytest.raises(YoloEdgeError, match="shorter than its format"):
        first_pixels("fakesrc sizetype=fixed sizemax=4000 ! video/x-raw,format=NV12,width=64,height=48,framerate=1/1")


@pytest.fixture
def hardware(gst, monkeypatch):
    """A source whose buffers hold no pixels, and a converter that swallows them and gives red frames."""
    received, launch = [], gst_samples.launch

    def launch_watched(description):
        pipeline = launch(description)
        pipeline.get_by_name("hardware").connect("handoff", lambda _, buffer, __: received.append(buffer.get_size()))
        return pipeline

    def source(width):
        red = f"videotestsrc pattern=red ! video/x-raw,width={width},height=48 ! identity"
        converter = f"fakesink name=hardware signal-handoffs=true async=false {red}"
        monkeypatch.setattr(gst_samples, "HARDWARE_CONVERTER", converter)
        layout = f"format=NV12,width={width},height=48,framerate=30/1"
        return f"fakesrc sizetype=fixed sizemax=1008 ! video/x-raw(memory:NVMM),{layout}"

    monkeypatch.setattr(gst_samples, "launch", launch_watched)
    return source, received


@pytest.mark.parametrize("width", [64, 68])
def test_only_the_frames_that_are_asked_for_reach_the_hardware_converter(hardware, width):
    source, received = hardware
    with connect(source(width)) as frames:
        kept = [loaded(frame.pixels) for frame in itertools.islice(frames, 0, 30, 10)]
        deadline = time.monotonic() + 10
        while len(received) < 3 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert received == [1008] * 3
    for pixels in kept:  # after both pipelines have gone
        assert isinstance(pixels, Nv12) == (width % 8 == 0)
        assert np.abs(as_bgr(pixels) - np.array([0, 0, 255])).max() <= 4


@pytest.mark.parametrize("pixel_format", ["NV12", "YUY2"])
def test_kept_frames_stay_as_they_were_and_the_last_outlives_its_pipeline(gst, pixel_format):
    source = f"videotestsrc pattern=ball num-buffers=20 ! video/x-raw,format={pixel_format},framerate=1000/1"
    with connect(source) as frames:
        at_once = [frame.image for frame in frames]
    with connect(source) as frames:
        kept = [frame.loaded() if number < 19 else frame for number, frame in enumerate(frames)]
    np.testing.assert_array_equal([frame.image for frame in kept], at_once)
    assert not np.array_equal(at_once[0], at_once[-1])


def test_a_dropped_frame_is_never_fetched_and_a_result_is_bgr_only_on_request(gst, detector, monkeypatch):
    fetched, uploaded, fetch, upload = [], [], gst_samples.Samples._fetch, Detector.upload

    def slow_upload(self, frames):
        uploaded.extend(frames)
        time.sleep(0.03)
        return upload(self, frames)

    monkeypatch.setattr(gst_samples.Samples, "_fetch", lambda *given: fetched.append(1) or fetch(*given))
    monkeypatch.setattr(Detector, "upload", slow_upload)
    with Pipeline(detector, ["gst:videotestsrc pattern=red ! video/x-raw,format=NV12,framerate=500/1"]) as pipeline:
        result = next(result for result in pipeline if result.number > 200)
    assert len(fetched) <= len(uploaded) + 3 < 100  # the first frame, and those that wait at the end
    assert all(isinstance(frame, Nv12) for frame in uploaded) and isinstance(result.shot.pixels, Nv12)
    assert result.image is result.image and result.image.flags.writeable and result.image.shape == (240, 320, 3)


def test_ffmpeg_converts_only_the_frames_that_are_asked_for(tmp_path, monkeypatch):
    av = pytest.importorskip("av", reason="PyAV needs Python 3.8")
    converted, convert, clip = [], ffmpeg._as_bgr, encode_clip(tmp_path, 1)
    monkeypatch.setattr(ffmpeg, "_open_camera", lambda *_: av.open(str(clip)))
    monkeypatch.setattr(ffmpeg, "_as_bgr", lambda *given: converted.append(1) or convert(*given))
    frames = list(ffmpeg.frames(parse_live("usb://0"), 10, threading.Event()))
    assert cv2.absdiff(frames[7].image, scene(1)[0]).mean() < 3 and (len(frames), len(converted)) == (40, 1)


def test_without_images_a_result_has_none_on_any_machine(detector, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), scene(1)[0])
    with Pipeline(detector, [tmp_path / "a.png"], images=False) as pipeline:
        (result,) = pipeline
    assert len(result.found) == 3
    for name in ("image", "picture"):
        with pytest.raises(YoloEdgeError, match="opened with images=False"):
            getattr(result, name)


def test_a_frame_that_cannot_be_fetched_takes_only_its_own_camera_offline(detector, monkeypatch, caplog):
    def broken():
        raise YoloEdgeError("the converter failed")

    def frames(address, timeout, stop):
        for number in itertools.takewhile(lambda _: not stop.wait(0.005), itertools.count()):
            yield Decoded(Pending(broken if "bad" in address.location and number else lambda: scene(1)[0]), 30, None)

    monkeypatch.setattr(ffmpeg, "frames", frames)
    monkeypatch.setattr(ffmpeg, "is_installed", lambda: True)
    with Pipeline(detector, ["rtsp://good", "rtsp://bad"], capture="ffmpeg") as pipeline:
        next(result for result in pipeline if "the converter failed" in caplog.text)
        result = next(result for result in pipeline if result.source == "rtsp://good")
    assert_same_objects(rows_of(result.found), rows_of(detector(scene(1)[0])))
