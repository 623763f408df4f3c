"""A stand-in for a Jetson's decoder, on H.264 and H.265 from real encoders and a real RTSP server."""

import contextlib
import logging
import re
import shutil
import subprocess
import threading
import time

import cv2
import pytest

from tests.doubles import jetson_video
from tests.rtsp import Server
from tests.support import need, scene
from yolo_edge import Detector, Pipeline, YoloEdgeError
from yolo_edge.jetson import self_test, video_check
from yolo_edge.jetson.doctor import Abilities
from yolo_edge.video.addresses import parse_live
from yolo_edge.video.captures import gstreamer
from yolo_edge.video.captures.frame_order import promises_order

AS_NV12 = "videoconvert", "capsfilter caps=video/x-raw,format=NV12"
H264, H265 = ("avdec_h264", *AS_NV12), ("avdec_h265", *AS_NV12)
FULL_CLOCK = {"enable-max-performance"}
BOTH = {"enable-max-performance", "disable-dpb"}


@pytest.fixture(scope="module")
def detector(exported):
    with Detector(exported("shapes-batch"), conf=0.5) as opened:
        yield opened


def encode(folder, options):
    need(shutil.which("ffmpeg"), "ffmpeg")
    cv2.imwrite(str(folder / "scene.png"), scene(1, (320, 200))[0])
    source = ["ffmpeg", "-nostdin", "-v", "error", "-loop", "1", "-framerate", "20", "-i", str(folder / "scene.png")]
    output = ["-t", "1", "-g", "5", "-pix_fmt", "yuv420p", *options.split(), str(folder / "clip.mp4")]
    subprocess.run([*source, *output], check=True, stderr=subprocess.DEVNULL)
    return folder / "clip.mp4"


@pytest.fixture
def serve(gst, tmp_path):
    need(shutil.which("mediamtx"), "mediamtx")
    server = Server(tmp_path)
    yield lambda options: server.start(encode(tmp_path, options)).url()
    server.kill()


def objects_in_first_frame(detector, source, **options):
    with Pipeline(detector, [source], capture="gstreamer", **options) as pipeline:
        return len(next(pipeline).found)


@pytest.mark.parametrize(
    "options, in_order",
    [
        ("-profile:v baseline", True),
        ("-profile:v main", False),
        ("-profile:v high -bf 0", True),
        ("-profile:v high -bf 1", False),
        ("-bf 0 -flags +ildct", True),
        ("-bf 0 -vf setsar=37/31 -color_primaries bt709 -x264-params interlaced=1:overscan=show:chromaloc=1", True),
        ("-bf 0 -b:v 1M -maxrate 1M -bufsize 1M -x264-params interlaced=1:nal-hrd=cbr", True),
        ("-bf 2 -b:v 1M -maxrate 1M -bufsize 1M -x264-params interlaced=1:nal-hrd=cbr", False),
        ("-bf 0 -pix_fmt yuv444p -x264-params interlaced=1:cqm=jvt", True),
        ("-c:v libx265", False),
        ("-c:v libx265 -x265-params bframes=0", True),
        ("-c:v libx265 -x265-params temporal-layers=1", False),
        ("-c:v libx265 -pix_fmt yuv444p -vf crop=318:198 -x265-params bframes=0", True),
    ],
)
def test_the_parameter_sets_say_whether_frames_are_reordered(tmp_path, options, in_order):
    media_type, box = ("video/x-h265", b"hvcC") if "libx265" in options else ("video/x-h264", b"avcC")
    record = encode(tmp_path, options).read_bytes().rpartition(box)[2]
    assert promises_order(media_type, record) == in_order
    assert not any(promises_order(media_type, record[:length]) for length in range(20))


@pytest.mark.parametrize(
    "options, elements, settings",
    [
        ("-profile:v high -bf 0", H264, BOTH),
        ("-profile:v high -bf 2", H264, FULL_CLOCK),
        ("-c:v libx265 -x265-params bframes=0", H265, BOTH),
    ],
)
def test_a_camera_is_decoded_with_the_lowest_latency_that_is_safe(detector, serve, caplog, options, elements, settings):
    with jetson_video.installed(elements) as board, caplog.at_level(logging.INFO, "yolo_edge"):
        assert objects_in_first_frame(detector, serve(options)) == 3
    assert board.settings[0] == settings and "decoded in hardware, by nvv4l2decoder" in caplog.text


def test_a_stream_that_is_joined_between_key_frames_starts_at_the_next(serve):
    """Four frames in five are no key frames, so one of these connections all but surely starts with such a one."""
    address = parse_live(serve("-bf 0"))
    with jetson_video.installed(H264):
        firsts, deadline = [], time.monotonic() + 20
        while len(firsts) < 4 and time.monotonic() < deadline:
            time.sleep(0.13)  # out of step with the key frames
            connection = contextlib.closing(gstreamer.frames(address, 10, threading.Event()))
            with contextlib.suppress(YoloEdgeError), connection as frames:  # The stream may not be published yet.
                firsts.append(next(frames).image)
    assert [cv2.absdiff(image, scene(1, (320, 200))[0]).mean() < 5 for image in firsts] == [True] * 4


def test_a_decoder_without_those_properties_works(detector, serve):
    with jetson_video.installed(H264, has_properties=False) as board:
        assert objects_in_first_frame(detector, serve("-profile:v baseline")) == 3
    assert board.settings[0] == set()


def test_a_converter_alone_is_not_logged_as_hardware_decoding(detector, serve, caplog):
    with jetson_video.installed(), caplog.at_level(logging.INFO, "yolo_edge"):
        assert objects_in_first_frame(detector, serve("-bf 0")) == 3 and not gstreamer.decodes_in_hardware()
    assert re.search(r"decoded by \w+", caplog.text) and "hardware" not in caplog.text


def test_files_and_a_users_own_pipeline_keep_their_settings(gst, detector, tmp_path):
    clip = encode(tmp_path, "-profile:v baseline")
    own = f"gst:filesrc location={clip} ! qtdemux ! h264parse ! nvv4l2decoder"
    for source, settings in ((clip, set()), (own, set()), (f"{own} disable-dpb=true", {"disable-dpb"})):
        with jetson_video.installed(H264) as board:
            assert objects_in_first_frame(detector, source) == 3
        assert board.settings[0] == settings


@pytest.mark.parametrize(
    "fault, message",
    [
        ("identity drop-probability=1", "gave 0 of the clip's 30 frames"),
        ("videobalance saturation=0", "another image"),
    ],
)
def test_the_self_test_fails_with_a_faulty_decoder(gst, fault, message):
    with jetson_video.installed((*H264, fault)), pytest.raises(YoloEdgeError, match=message):
        video_check.check_decoder()


def test_the_self_test_has_both_steps_where_there_is_a_hardware_decoder(gst, monkeypatch):
    monkeypatch.setattr(self_test, "in_child_process", lambda function, *arguments: function(*arguments))
    can = Abilities(use_gpu=False, run_engines=False, run_exports=True, use_gstreamer=True, decode_in_hardware=True)
    with jetson_video.installed(H264):
        *_, decoder, scaling = self_test.self_test(can)
    assert decoder[:2] == ("H.264 decoder", "ok") and scaling[:2] == ("frame scaling", "ok")
    assert re.search(r"the same objects.* 0\.09 MB scaled.* 3\.11 MB whole", scaling.detail)


def test_the_self_test_fails_if_nothing_was_scaled(gst):
    with jetson_video.installed(), pytest.raises(YoloEdgeError, match="decoded in software"):
        video_check.check_scaling(self_test.EXPORT)
