"""No output replaces an input or a file of another kind, and none is lost to a signal or a full disk."""

import json
import os
import resource
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support import command, contents, frame_count, need, scene, start, write_video
from yolo_edge.video import encoders, saving
from yolo_edge.video.captures import ffmpeg, gstreamer
from yolo_edge.video.images import IMAGE_SUFFIXES, read_image
from yolo_edge.video.sources import Source


@pytest.fixture
def detect(exported, tmp_path, monkeypatch):
    """Runs yolo-detect in a folder with a.jpg, b.jpg and clip.avi."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("a.jpg", "b.jpg"), 1):
        cv2.imwrite(name, scene(seed)[0])
    write_video(tmp_path / "clip.avi", 5)
    return lambda *arguments, **options: command("detect", exported("shapes"), *arguments, **options)


@pytest.mark.parametrize(
    "arguments",
    [
        ["a.jpg", "--json", "a.jpg"],
        ["a.jpg", "--save", "a.jpg"],
        ["--json", "a.jpg", "b.jpg"],
        ["--save", "a.jpg", "b.jpg"],
        ["a.jpg", "--json", "labels.json"],
        ["a.jpg", "--json", "bench.jsonl"],
        ["a.jpg", "--json", "camera.jsonl"],
        ["a.jpg", "--json", "link.jsonl"],
        ["clip.avi", "--save", "holiday.mp4"],
        [".", "--save", "."],
        ["a.jpg", "--save", "new.jpg", "--json", "new.jpg"],
    ],
)
def test_nothing_of_another_kind_is_replaced(detect, tmp_path, arguments):
    Path("labels.json").write_text('{"images": [], "annotations": []}')
    Path("bench.jsonl").write_text('{"format": 1, "kind": "benchmark"}\n')
    Path("camera.jsonl").write_text('{"source": "csi://0", "frame": 0, "time": 1.5, "detections": []}\n')
    Path("holiday.mp4").write_text("irreplaceable")
    Path("link.jsonl").symlink_to("b.jpg")
    before = contents(tmp_path)
    result = detect(*arguments)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1 + ("." in arguments)), result.stderr
    assert contents(tmp_path) == before


def test_results_replace_earlier_results_but_never_while_they_are_the_input(detect, tmp_path):
    for name in ("a.jpg", "b.jpg"):
        assert detect(name, "--save", "out.jpg", "--json", "out.jsonl").returncode == 0
    assert [json.loads(line)["source"] for line in Path("out.jsonl").read_text().splitlines()] == ["b.jpg"]
    os.link("out.jpg", "twin.jpg")
    assert "which is an input" in detect("twin.jpg", "--save", "out.jpg").stderr


def test_originals_in_the_output_folder_are_input(detect):
    Path("photos/best").mkdir(parents=True)
    shutil.copy("a.jpg", "photos/1.jpg"), shutil.copy("b.jpg", "photos/best/1.jpg")
    assert "which is an input" in detect("photos", "--save", "photos/best").stderr


def test_links_pipes_and_modes_stay(detect):
    Path("store").mkdir()
    for name in ("out.jpg", "out.jsonl"):
        Path(name).symlink_to(f"store/{name}")
    for mode in (0o600, 0o600):
        assert detect("a.jpg", "--save", "out.jpg", "--json", "out.jsonl").returncode == 0
        modes = {path.stat().st_mode & 0o777 for path in Path("store").iterdir()}
        for path in Path("store").iterdir():
            path.chmod(mode)
    assert Path("out.jpg").is_symlink() and Path("out.jsonl").is_symlink() and modes == {0o600}
    for flag, name, source in (
        ("--save", "pipe.jpg", "a.jpg"),
        ("--json", "pipe", "a.jpg"),
        ("--save", "pipe.mkv", "clip.avi"),
    ):
        os.mkfifo(name)
        received = []
        reader = threading.Thread(target=lambda name=name, received=received: received.append(Path(name).read_bytes()))
        reader.start()
        assert detect(source, flag, name).returncode == 0
        reader.join()
        assert Path(name).is_fifo() and len(received[0]) > 200


def test_measurements_are_appended_even_after_a_torn_line(detect, exported):
    for _ in range(2):
        command("bench", exported("shapes"), "--runs", 1, "--source", "a.jpg", "--json", "b.jsonl", check=True)
        with open("b.jsonl", "a") as file:
            file.write('{"form')
    assert [line[-1] for line in Path("b.jsonl").read_text().splitlines()] == ["}", "m", "}", "m"]
    assert "would replace" in command("bench", exported("shapes"), "--source", "clip.avi", "--json", "clip.avi").stderr


@pytest.mark.parametrize("suffix", sorted(IMAGE_SUFFIXES))
def test_every_kind_of_image_opens_with_its_mark(tmp_path, suffix):
    if (suffix == ".jp2" and cv2.__version__ < "4.3") or not cv2.haveImageWriter("a" + suffix.replace("jfif", "jpg")):
        pytest.skip("this OpenCV cannot write it")
    saving._save_image(scene(1)[0], tmp_path / f"a{suffix}")
    assert read_image(tmp_path / f"a{suffix}").shape == (240, 320, 3)
    assert saving.is_earlier_result(tmp_path / f"a{suffix}", tmp_path)


def test_same_named_sources_take_as_many_steps_as_they_are(monkeypatch):
    steps, numbered = [], saving.numbered
    monkeypatch.setattr(saving, "numbered", lambda *arguments: steps.append(1) or numbered(*arguments))
    names = ["a-2.jpg"] + ["a.jpg"] * 999
    targets = saving._targets(
        [Source(Path(str(n), name), Path(name), False, True) for n, name in enumerate(names)], Path("out")
    )
    assert len(set(targets.values())) == 1000 and len(steps) < 3000


def probe(path, entries):
    need(shutil.which("ffprobe"), "ffprobe")
    program = ["ffprobe", "-v", "error", "-show_entries", entries, "-of", "csv=p=0", str(path)]
    return subprocess.check_output(program, universal_newlines=True).replace(",", " ").split()


@pytest.mark.parametrize("suffix", sorted(encoders.CONTAINERS))
def test_video_keeps_its_colours_times_and_mark(capture, tmp_path, monkeypatch, suffix):
    need(shutil.which("ffmpeg") and shutil.which("ffprobe"), "ffmpeg")
    monkeypatch.setattr(ffmpeg, "is_installed", lambda: capture == "ffmpeg")
    path, image, times = tmp_path / f"vid\udce9o{suffix}", scene(1, (1282, 720))[0], [0, 0.1, 0.2, 0.7, 0.8, 1.5]
    encoder = encoders.open_encoder(path, (1282, 720), 10, saving._ANNOTATED)
    for seconds in times:
        encoder.write(image, seconds)
    encoder.close()
    has_h264 = suffix != ".avi" and (capture == "ffmpeg" or gstreamer.load().version() >= (1, 16))
    assert probe(path, "stream=codec_name,pix_fmt")[:2] == (["h264", "yuv420p"] if has_h264 else ["mjpeg", "yuvj420p"])
    stamps = [float(stamp) for stamp in probe(path, "packet=pts_time")]
    assert set(times) <= {round(stamp - min(stamps), 2) for stamp in stamps} and saving.is_earlier_result(path, path)
    pixels = subprocess.check_output(
        ["ffmpeg", "-v", "error", "-i", str(path), "-frames", "1", "-f", "rawvideo", "-pix_fmt", "bgr24", "-"]
    )
    assert np.percentile(np.abs(np.frombuffer(pixels, np.uint8).astype(int) - image.ravel()), 95) <= 4


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_hail_of_signals_leaves_whole_lines_and_every_frame(exported, tmp_path, stop):
    arguments = write_video(tmp_path / "long.avi", 600), "--json", "-", "--save", tmp_path / "out.mp4"
    with start("detect", exported("shapes"), *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        lines = [process.stdout.readline() for _ in range(20)]
        while process.poll() is None:
            process.send_signal(stop)
            time.sleep(0.001)
        written = [json.loads(line) for line in lines + process.stdout.readlines()]
        assert "Traceback" not in process.stderr.read()
    assert (
        process.returncode == 128 + stop and len(written) - 1 <= frame_count(tmp_path / "out.mp4") <= len(written) < 600
    )


@pytest.mark.parametrize("flag, name", [("--save", "out.mp4"), ("--save", "out.avi"), ("--json", "out.jsonl")])
def test_a_full_disk_is_an_error_that_keeps_the_earlier_file(detect, tmp_path, flag, name):
    write_video(tmp_path / "long.avi", 300)
    assert detect("clip.avi", flag, name).returncode == 0
    earlier = Path(name).read_bytes()
    result = detect(
        "long.avi", flag, name, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30000, 30000))
    )
    assert result.returncode == 1 and "cannot write" in result.stderr and "Traceback" not in result.stderr
    assert Path(name).read_bytes() == earlier
    if flag == "--json":
        assert Path("out.partial.jsonl").read_text().endswith("}\n")
    assert detect("clip.avi", flag, name).returncode == 0 and not list(tmp_path.glob("*.partial.*"))
