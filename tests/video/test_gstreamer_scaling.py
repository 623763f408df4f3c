"""Scaling in a Jetson's converter, on the real GStreamer with a stand-in for nvvidconv."""

import itertools
import json
import logging

import cv2
import numpy as np
import pytest

from tests.doubles import jetson_video
from tests.support import assert_same_objects, rows_of, scene
from yolo_edge import Detector, Nv12, Pipeline, YoloEdgeError
from yolo_edge.cli import detect
from yolo_edge.runtime.views.framing import Scaled
from yolo_edge.video.captures import gstreamer

FULL_HD = 1920, 1080
INTO_HARDWARE = "videoconvert ! video/x-raw,format=NV12 ! tohardware"
BILINEAR = 1


@pytest.fixture
def jetson(gst, monkeypatch):
    """Files, too, come out of their decoder in the hardware's memory."""
    start, key = gstreamer._SOURCES["file"]
    monkeypatch.setitem(gstreamer._SOURCES, "file", (f"{start} ! {INTO_HARDWARE}", key))
    with jetson_video.installed() as board:
        yield board


@pytest.fixture
def detector(exported):
    with Detector(exported("shapes-batch"), conf=0.5) as opened:  # 192x128
        yield opened


def video(path, images):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"I420"), 10, images[0].shape[1::-1])
    for image in images:
        writer.write(image)
    writer.release()
    return path


def camera(path, image):
    cv2.imwrite(str(path), image)
    return f"gst:filesrc location={path} ! pngdec ! imagefreeze ! video/x-raw,framerate=20/1 ! {INTO_HARDWARE}"


def results(detector, path, **options):
    with Pipeline(detector, [path], capture="gstreamer", **options) as pipeline:
        return list(pipeline)


def first_result(detector, source, **options):
    with Pipeline(detector, [source], **options) as pipeline:
        return next(pipeline)


def assert_same_shapes(scaled, whole, pixels):
    assert len(whole.found) == 3
    assert_same_objects(rows_of(scaled.found), rows_of(whole.found), pixels, score=0.15)


def test_a_1080p_frame_brings_under_half_a_megabyte_to_a_network_of_640(jetson, exported, tmp_path):
    path = video(tmp_path / "a.avi", [scene(1, FULL_HD)[0]])
    with Detector(exported("yolov5n"), tiles="1x1") as detector:
        (whole,), (scaled,) = results(detector, path), results(detector, path, images=False)
    assert (whole.shot.pixels.luma.nbytes, scaled.shot.pixels.image.luma.nbytes) == (3110400, 345600)
    assert whole.image.shape == (1080, 1920, 3) and jetson.filters[-1] == BILINEAR


@pytest.mark.parametrize(
    "size, output",
    [
        (FULL_HD, ("NV12", 192, 128)),
        ((1001, 751), ("NV12", 192, 128)),
        ((320, 240), ("NV12", 192, 128)),
        ((240, 180), ("NV12", 240, 180)),
        ((162, 300), ("BGRx", 162, 128)),
    ],
    ids=["1080p", "odd", "small", "little to gain", "never enlarged"],
)
def test_a_camera_gives_the_same_boxes_in_its_own_pixels(jetson, detector, tmp_path, caplog, size, output):
    source = camera(tmp_path / "a.png", scene(1, size)[0])
    whole = first_result(detector, source)
    caplog.clear()
    with caplog.at_level(logging.INFO, "yolo_edge"):
        scaled = first_result(detector, source, images=False)
    assert jetson.outputs[-1] == output and "online, at {}x{}".format(*size) in caplog.text
    assert_same_shapes(scaled, whole, pixels=max(size) / 100)


@pytest.mark.parametrize(
    "choices, output",
    [
        ({"region": "960,540,1920,1080"}, (384, 256)),
        ({"region": "0.5,0.5,1,1"}, (384, 256)),
        ({"tiles": "2x2"}, (360, 238)),
    ],
    ids=str,
)
def test_regions_and_tiles_keep_their_detail(jetson, exported, tmp_path, choices, output):
    image = np.full((1080, 1920, 3), scene(1)[0][0, 0], np.uint8)
    image[540:, 960:] = scene(1, (960, 540))[0]
    path = video(tmp_path / "a.avi", [image])
    with Detector(exported("shapes-batch"), conf=0.5, **choices) as detector:
        (whole,), (scaled,) = results(detector, path), results(detector, path, images=False)
    assert jetson.outputs[-1] == ("NV12", *output)
    assert_same_shapes(scaled, whole, pixels=12)


def test_a_region_that_changes_gets_the_detail_that_it_needs(jetson, detector, tmp_path):
    path = video(tmp_path / "a.avi", [scene(1, (960, 540))[0]] * 30)
    with Pipeline(detector, [path], capture="gstreamer", images=False) as pipeline:
        seen = [next(pipeline)]
        detector.region = "0,0,480,540"
        seen += pipeline
    widths = [(result.region is not None, result.shot.pixels.image.luma.shape[1]) for result in seen]
    assert [key for key, _ in itertools.groupby(widths)] == [(False, 192), (True, 384)]
    assert len(seen[0].found) == 3 and 0 < seen[-1].found.xyxy[:, 2].max() <= 480


def test_a_region_outside_the_frame_is_still_an_error(jetson, detector, tmp_path):
    path = video(tmp_path / "a.avi", [scene(1, (960, 540))[0]])
    with pytest.raises(YoloEdgeError, match=r"a\.avi: the region .* outside the frame, which is 960x540"):
        results(detector, path, images=False, regions=["1000,0,1100,100"])


def test_a_camera_may_return_at_another_size(jetson, detector, tmp_path):
    source = camera(tmp_path / "a.png", scene(1, (640, 480))[0]).replace(
        " ! video", " ! identity error-after=4 ! video", 1
    )
    with Pipeline(detector, [source], images=False) as pipeline:
        before = next(pipeline)
        cv2.imwrite(str(tmp_path / "b.png"), scene(1, (1280, 960))[0])
        (tmp_path / "b.png").replace(tmp_path / "a.png")
        after = next(result for result in pipeline if result.shot.pixels.framing.source_size == (1280, 960))
    assert len(before.found) == 3
    assert_same_objects(rows_of(after.found), rows_of(before.found) * [2, 2, 2, 2, 1, 1], pixels=10, score=0.15)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_turned_video_is_scaled_for_its_upright_frame(jetson, detector, tmp_path, degrees):
    stored = np.ascontiguousarray(np.rot90(scene(1, (960, 720))[0], degrees // 90))
    source = camera(tmp_path / "a.png", stored) + f' ! taginject tags="image-orientation=rotate-{degrees}"'
    whole, scaled = first_result(detector, source), first_result(detector, source, images=False)
    assert whole.image.shape == (720, 960, 3) and scaled.shot.image.shape == (128, 192, 3)
    assert_same_shapes(scaled, whole, pixels=10)


def test_tracking_and_skipping_see_what_they_do_in_whole_frames(jetson, detector, tmp_path):
    """The image changes outside the region at frame 3, and inside it at frame 6."""
    still = np.hstack([np.full((540, 480, 3), 60, np.uint8), scene(1, (720, 540))[0]])
    outside, inside = still.copy(), still.copy()
    outside[50:150, 50:150] = inside[:40, 1100:] = 255
    path = video(tmp_path / "a.avi", [still] * 3 + [outside] * 3 + [inside] * 3)
    options = {"track": True, "skip_still": True, "regions": ["0,540 480,0 1200,0 1200,540"]}
    whole, scaled = results(detector, path, **options), results(detector, path, images=False, **options)
    assert isinstance(scaled[0].shot.pixels, Scaled)
    assert [result.number for result in scaled if not result.reused] == [0, 6]
    assert sorted(scaled[-1].found.track_ids) == sorted(whole[-1].found.track_ids) == [1, 2, 3]
    assert_same_shapes(scaled[-1], whole[-1], pixels=12)


def test_frames_in_ordinary_memory_stay_whole(jetson, detector):
    source = "gst:videotestsrc ! video/x-raw,format=NV12,width=1280,height=720"
    assert isinstance(first_result(detector, source, images=False).shot.pixels, Nv12) and not jetson.outputs


def test_the_command_scales_unless_it_draws(jetson, exported, tmp_path):
    path, lines = video(tmp_path / "a.avi", [scene(1, (960, 720))[0]]), tmp_path / "a.jsonl"
    boxes = []
    for options, size in (([], (192, 128)), (["--save", tmp_path / "out.avi"], (960, 720))):
        arguments = [exported("shapes-batch"), path, "--capture", "gstreamer", "--conf", 0.5, "--json", lines, *options]
        detect.main(list(map(str, arguments)))
        assert jetson.outputs[-1] == ("NV12", *size)
        boxes.append(sorted(each["xyxy"] for each in json.loads(lines.read_text())["detections"]))
    np.testing.assert_allclose(*boxes, atol=10)
