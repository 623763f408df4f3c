"""One table of inputs through every reader."""

import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support import need, scene
from yolo_edge import YoloEdgeError
from yolo_edge.video.captures import gstreamer
from yolo_edge.video.images import read_image
from yolo_edge.video.sources import Shots, files_below, find_sources

COUNT = 12
H264 = "-c:v libx264 -preset ultrafast -qp 10 -pix_fmt yuv420p"
AS_709 = "-vf scale=out_color_matrix=bt709"
TAGS_709 = "-colorspace bt709 -color_primaries bt709 -color_trc bt709"
# A file's name, its size, how ffmpeg makes it, and the quarter turns anticlockwise that a player gives it.
TABLE = {
    "plain.mp4": ((320, 240), H264, 0),
    "b-frames.mkv": ((320, 240), H264 + " -bf 2", 0),
    "h265.mp4": ((320, 240), "-c:v libx265 -preset ultrafast -crf 12 -pix_fmt yuv420p10le -x265-params log-level=0", 0),
    "raw.h264": ((320, 240), H264, 0),
    "sound.ts": ((320, 240), "-f lavfi -i sine=d=1 " + H264, 0),
    "tagged-709.mp4": ((320, 240), f"{H264} {AS_709} -color_range tv {TAGS_709}", 0),
    "full-range.ts": ((1280, 720), f"{H264} {AS_709}:out_range=pc -color_range pc {TAGS_709}", 0),
    "untagged-hd.mp4": ((1280, 720), f"{H264} {AS_709}", 0),
    "odd.avi": ((321, 241), "-c:v rawvideo -pix_fmt bgr24", 0),
    "jpeg.avi": ((320, 240), "-c:v mjpeg -q:v 2", 0),
    "camera.mjpeg": ((320, 240), "-c:v mjpeg -q:v 2", 0),
    "animated.gif": ((320, 240), "-vf split[a][b];[a]palettegen[p];[b][p]paletteuse", 0),
    "animated.png": ((320, 240), "-f apng", 0),
    "vid\udce9o: 100%d ! x.avi": ((320, 240), "-c:v rawvideo -pix_fmt yuv420p -metadata title=\udce9", 0),
    **{f"turned-{turns}.mov": ((320, 240), H264, turns) for turns in (1, 2, 3)},
}
NEED_NO_DECODER = ("odd", "animated", "vid")


def ffmpeg(*arguments):
    need(shutil.which("ffmpeg"), "ffmpeg")
    subprocess.run(["ffmpeg", "-v", "error", "-nostdin", "-y", *map(str, arguments)], check=True)


def make(folder, name, size, options, count=COUNT):
    for number in range(count):
        cv2.imwrite(str(folder / f"{number}.bmp"), scene(number, size)[0])
    ffmpeg("-framerate", 10, "-i", folder / "%d.bmp", *options.split(), f"file:{folder / name}")
    return folder / name


def read(path, capture):
    return list(Shots(find_sources([str(path)]), capture))


@pytest.fixture
def decoding(capture):
    if capture == "gstreamer" and gstreamer.load().version() < (1, 16):
        pytest.skip("no registry has a decoder for GStreamer 1.14")


@pytest.mark.parametrize("name", sorted(TABLE), ids=ascii)
def test_every_reader_gives_the_frames_that_went_in(request, capture, tmp_path, caplog, name):
    if not name.startswith(NEED_NO_DECODER):
        request.getfixturevalue("decoding")
    size, options, turns = TABLE[name]
    path = make(tmp_path, "upright.mov" if turns else name, size, options)
    if turns:
        ffmpeg("-i", path, "-c", "copy", "-metadata:s:v", f"rotate={90 * turns}", tmp_path / name)
    shots = read(tmp_path / name, capture)
    assert [shot.number for shot in shots] == list(range(COUNT)) and not caplog.records
    for shot in shots:
        errors = np.abs(shot.image[..., :3].astype(int) - np.rot90(scene(shot.number, size)[0], turns))
        assert np.percentile(errors, 95) <= 6  # GStreamer's quick conversion rounds down by up to 3 levels
    if not name.endswith((".h264", ".mjpeg")):  # which hold no times
        assert shots[0].rate == pytest.approx(10)
        assert np.diff([shot.seconds for shot in shots]) == pytest.approx(0.1, abs=0.002)


@pytest.mark.parametrize(
    "matrix, shown",
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), lambda image: image.transpose(1, 0, 2)),
    ],
)
def test_a_mirrored_video_is_read_as_players_show_it(capture, decoding, tmp_path, matrix, shown):
    """GStreamer 1.22 does not report the fourth mirror, about the other diagonal."""
    if sys.version_info < (3, 9):
        pytest.skip("the PyAV and GStreamer of JetPack 4 and 5 do not report a mirror")
    path = make(tmp_path, "clip.mp4", (320, 240), H264)
    content, (a, b, c, d) = bytearray(path.read_bytes()), (entry << 16 for entry in matrix)
    struct.pack_into(">5i", content, content.rindex(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(content)
    assert np.abs(read(path, capture)[0].image[..., :3].astype(int) - shown(scene(0)[0])).mean() < 4


def test_reading_goes_on_past_a_damaged_spot_and_says_so(capture, decoding, tmp_path, caplog):
    path = make(tmp_path, "clip.mp4", (320, 240), H264 + " -g 5 -movflags +faststart", 60)
    content = bytearray(path.read_bytes())
    content[len(content) // 3 : len(content) // 3 + 16384] = bytes(16384)
    path.write_bytes(content)
    shots = read(path, capture)
    assert 45 <= len(shots) < 60 and "damaged" in caplog.text
    assert np.abs(shots[-1].image[..., :3].astype(int) - scene(59)[0]).mean() < 4


def test_a_file_that_the_hardware_gives_up_on_goes_on_in_software(tmp_path, monkeypatch):
    pytest.importorskip("av", reason="PyAV needs Python 3.8")
    path = make(tmp_path, "clip.mp4", (320, 240), H264)
    expected = read(path, "ffmpeg")

    def three_frames(*_):
        yield from ((shot.image, shot.rate, shot.seconds) for shot in expected[:3])
        raise YoloEdgeError("the decoder failed")

    monkeypatch.setattr(gstreamer, "decodes_in_hardware", lambda: True)
    monkeypatch.setattr(gstreamer, "file_frames", three_frames)
    assert [(shot.number, shot.seconds) for shot in read(path, "auto")] == [(s.number, s.seconds) for s in expected]


def test_every_page_of_a_tiff_is_read(tmp_path):
    pages = [Image.fromarray(scene(seed)[0][..., ::-1].copy()) for seed in range(3)]
    pages[0].save(str(tmp_path / "pages.tif"), save_all=True, append_images=pages[1:])
    for seed, shot in enumerate(read(tmp_path, "auto")):
        np.testing.assert_array_equal(shot.image, scene(seed)[0])
    assert seed == 2


def test_linked_folders_are_read_once_even_in_a_loop(tmp_path):
    for name in ("top/a.jpg", "other/b.jpg"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (tmp_path / "top/more").symlink_to("../other")
    (tmp_path / "other/back").symlink_to("../top")
    assert [path.relative_to(tmp_path) for path in files_below(tmp_path / "top")] == [
        Path("top/a.jpg"),
        Path("top/more/b.jpg"),
    ]


def test_a_image_past_the_limit_is_refused_by_its_header(tmp_path):
    content = cv2.imencode(".png", np.zeros((8, 8), np.uint8))[1].tobytes()
    header = b"IHDR" + struct.pack(">II", 22000, 22000) + content[24:29]
    (tmp_path / "bomb.jpg").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(YoloEdgeError, match="22000x22000; the limit is 268 megapixels"):
        read_image(tmp_path / "bomb.jpg")
