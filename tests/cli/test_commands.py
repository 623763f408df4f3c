"""yolo-detect as users run it, and the errors that all commands share."""

import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

from tests.support import command, frame_count, scene, write_video


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_one_line_error(result, *words):
    assert result.returncode == 1 and not result.stdout
    (line,) = result.stderr.splitlines()
    assert all(word in line for word in words), line


@pytest.fixture
def image(tmp_path):
    cv2.imwrite(str(tmp_path / "scene.png"), scene(1)[0])
    return tmp_path / "scene.png"


def test_a_image_to_json_and_a_drawing(exported, image, tmp_path):
    result = command("detect", exported("shapes"), image, "--json", "-", "--save", tmp_path / "out.png")
    (record,) = records(result.stdout)
    assert (record["source"], record["frame"], result.stderr) == (str(image), 0, "")
    assert {(d["class_id"], d["name"]) for d in record["detections"]} == {(0, "circle"), (1, "square"), (2, "triangle")}
    x1, y1, _, y2 = map(round, record["detections"][0]["xyxy"])
    assert (
        (cv2.imread(str(tmp_path / "out.png")) != cv2.imread(str(image)))[y1:y2, x1 - 1 : x1 + 2].any(axis=(1, 2)).all()
    )


def test_a_folder_as_people_keep_it(exported, image, tmp_path):
    folder = tmp_path / "my [photos]"
    for name in ("A.JPG", "day 2/A.JPG", "._A.JPG", ".ipynb_checkpoints/A.jpg"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(image.read_bytes())
    for name in ("Thumbs.db", "A.txt", "empty.jpg"):
        (folder / name).touch()
    (folder / "gone.png").symlink_to("nowhere")
    write_video(folder / "clip.avi", 4)
    for _ in range(2):  # the second run must not take the first one's output as input
        result = command(
            "detect", exported("shapes-batch"), folder, "--json", tmp_path / "out.jsonl", "--save", folder / "out"
        )
        found = records((tmp_path / "out.jsonl").read_text())
        assert [(r["frame"], len(r["detections"])) for r in found] == [(0, 3), (0, 3), (1, 3), (2, 3), (3, 3), (0, 3)]
        assert result.returncode == 0 and "2 of 5 files could not be read" in result.stderr
    saved = sorted(str(path.relative_to(folder / "out")) for path in (folder / "out").rglob("*") if path.is_file())
    assert saved == ["A.JPG", "clip.avi", "day 2/A.JPG"] and frame_count(folder / "out/clip.avi") == 4


def test_sources_of_the_same_name_are_saved_apart(exported, image, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/scene.png").write_bytes(image.read_bytes())
    command("detect", exported("shapes"), image, tmp_path / "other", "--save", tmp_path / "out", check=True)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["scene-2.png", "scene.png"]


def test_sixteen_bit_images_are_read_or_refused_but_never_black(exported, tmp_path):
    for name, scale in (("full.png", 257), ("twelve.png", 16)):
        cv2.imwrite(str(tmp_path / name), scene(1)[0].astype(np.uint16) * scale)
    assert "1 circle" in command("detect", exported("shapes"), tmp_path / "full.png").stdout
    assert_one_line_error(command("detect", exported("shapes"), tmp_path / "twelve.png"), "scale it to 8 bits")


def test_missing_files_give_one_line(exported, image):
    assert_one_line_error(command("detect", "nothing.onnx", image), "nothing.onnx does not exist")
    assert_one_line_error(command("detect", exported("shapes"), "nothing.jpg"), "nothing.jpg does not exist")
    assert_one_line_error(command("bench", "nothing.trt"), "nothing.trt does not exist")
    assert_one_line_error(command("export", "nothing.onnx"), "nothing.onnx does not exist")
    assert_one_line_error(command("bench", image), "not an export", "yolo-export")


@pytest.mark.parametrize("package, name, extra", [("onnxruntime", "bench", "cpu"), ("torch", "export", "export")])
def test_a_missing_package_gives_one_line(exported, image, package, name, extra):
    program = f"import sys; sys.modules[{package!r}] = None; from yolo_edge.cli.{name} import main; main()"
    arguments = [sys.executable, "-c", program, str(exported("shapes") if name == "bench" else image)]
    result = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, universal_newlines=True)
    assert_one_line_error(result, package, f"[{extra}]")


_NOISY_LIBRARY = """
import atexit, ctypes
from yolo_edge.cli import detect
from yolo_edge.video import sources
def noisy(path, read=sources.read_image):
    ctypes.CDLL(None).puts(b"GST_ARGUS: Running with following settings")
    return read(path)
sources.read_image = noisy
detect.main()
"""


@pytest.mark.parametrize("destination", ["-", "/dev/stdout"])
def test_what_native_libraries_print_stays_out_of_the_results(exported, image, destination):
    program = [sys.executable, "-c", _NOISY_LIBRARY, str(exported("shapes")), str(image), "--json", destination]
    result = subprocess.run(program, stdout=subprocess.PIPE, stderr=subprocess.PIPE, universal_newlines=True)
    assert len(records(result.stdout)) == 1 and "GST_ARGUS" in result.stderr
