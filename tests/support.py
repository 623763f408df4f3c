"""What several test modules share."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent
SAMPLE = ROOT / "examples" / "shapes"
DATA = Path(os.environ.get("YOLO_EDGE_TEST_DATA") or ROOT.parent / "shared").resolve()

# The exports that board tests need. A machine that cannot export finds them ready in DATA/exports.
EXPORTS = {
    "shapes": (SAMPLE / "shapes.weights", {}),
    "shapes-batch": (SAMPLE / "shapes.weights", {"batch": 3, "size": (192, 128)}),
    "shapes-seven": (SAMPLE / "shapes.weights", {"batch": 7, "size": (192, 128)}),
    "shapes-subset": (SAMPLE / "shapes.weights", {"batch": 4, "classes": ["triangle", "circle"]}),
    "shapes-int8": (SAMPLE / "shapes.weights", {}),
    "yolov5n": (DATA / "models/pytorch/yolov5n.pt", {}),
    "yolov4-tiny": (DATA / "models/darknet/yolov4-tiny.weights", {}),
    "yolo11n": (DATA / "models/pytorch/yolo11n-rebuilt.pt", {}),
    "yolo26n": (DATA / "models/pytorch/yolo26n.pt", {}),
}
# Those of real models, and their cases in DATA/reference.
REAL_MODELS = {
    "yolov5n": "yolov5n",
    "yolov4-tiny": "yolov4-tiny",
    "yolo11n": "later/yolo11n-rebuilt",
    "yolo26n": "later/yolo26n",
}


def make_export(name, folder):
    from yolo_edge.calibration import export_int8
    from yolo_edge.export import export_file

    (source, options), out = EXPORTS[name], folder / f"{name}.onnx"
    if not name.endswith("int8"):
        return export_file(source, out, **options)
    with tempfile.TemporaryDirectory() as scratch:
        return export_int8(source, out, write_video(Path(scratch) / "scenes.avi", 40), steps=0, **options)


def need(present, what):
    """Skip for lack of something that CI provides, unless this is CI."""
    if not present:
        (pytest.fail if os.environ.get("YOLO_EDGE_NO_SKIPS") else pytest.skip)(f"needs {what}")


def data(relative):
    need((DATA / relative).exists(), f"{relative} in the test data; see docs/testing.md")
    return DATA / relative


def command(name, *arguments, **options):
    """Run a command in a new process, as a user would."""
    program = [sys.executable, "-c", f"from yolo_edge.cli.{name} import main; main()", *map(str, arguments)]
    return subprocess.run(program, stdout=subprocess.PIPE, stderr=subprocess.PIPE, universal_newlines=True, **options)


def scene(seed, size=(320, 240)):
    """An image with a circle, a square and a triangle, and a row of x1, y1, x2, y2, class for each."""
    random = np.random.RandomState(seed)
    image, rows = np.full((240, 320, 3), random.randint(40, 90, 3), np.uint8), []
    for kind, slot in enumerate(random.permutation(3)):
        centre = np.array([55 + 105 * slot, random.randint(60, 180)])
        angles = random.uniform(0, 6) + np.linspace(0, 2 * np.pi, (48, 4, 3)[kind], endpoint=False)
        corners = np.rint(centre + random.uniform(32, 46) * np.column_stack([np.cos(angles), np.sin(angles)]))
        cv2.fillPoly(image, [corners.astype(np.int32)], random.randint(170, 256, 3).tolist(), cv2.LINE_AA)
        scale = np.divide(size, (320, 240))
        rows.append([*corners.min(axis=0) * scale, *corners.max(axis=0) * scale, kind])
    return cv2.resize(image, size), np.array(rows)


def write_video(path, count, seed=None):
    """Of another scene in each frame, or of one. Uncompressed, since no registry has a decoder for GStreamer 1.14."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"I420"), 10, (320, 240))
    for number in range(count):
        writer.write(scene(seed or number % 20)[0])
    writer.release()
    return path


def frame_count(path):
    video = cv2.VideoCapture(str(path))
    return sum(1 for _ in iter(video.grab, False))


def start(name, *arguments, **options):
    """Start a command as a terminal would. A background job would inherit an ignored SIGINT."""
    program = [sys.executable, "-c", f"from yolo_edge.cli.{name} import main; main()", *map(str, arguments)]
    return subprocess.Popen(
        program, universal_newlines=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def write_labelled_scene(seed, image_path, label_path):
    image, rows = scene(seed)
    cv2.imwrite(str(image_path), image)
    boxes = np.hstack([(rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2]]) / (320, 240, 320, 240)
    np.savetxt(str(label_path), np.column_stack([rows[:, 4], boxes]), "%g")


def rows_of(found):
    return np.column_stack([found.xyxy, found.scores, found.class_ids])


def assert_same_objects(rows, expected, pixels=0.05, score=1e-3, conf=0.0):
    """Every row has a partner on the other side, but for those within `score` of the threshold `conf`."""
    rows, expected = np.reshape(rows, (-1, 6)), np.reshape(expected, (-1, 6))
    errors = np.abs(rows[:, None] - expected)
    close = (errors[..., :4] <= pixels).all(axis=2) & (errors[..., 4] <= score) & (errors[..., 5] == 0)
    assert (close.any(axis=1) | (rows[:, 4] <= conf + score)).all(), (rows, expected)
    assert (close.any(axis=0) | (expected[:, 4] <= conf + score)).all(), (rows, expected)
    assert abs(len(rows) - len(expected)) <= (np.r_[rows[:, 4], expected[:, 4]] <= conf + score).sum()


def assert_matches_reference(open_detector, name, pixels=1.0, score=0.005, answers=None):
    """Against the detections of the model's original framework. `pixels` are the network's.

    `answers` is the key of a run's second set of detections.
    """
    path = data(f"reference/{REAL_MODELS.get(name, name)}.json")
    case = json.loads(path.read_text())
    with open_detector(case["runs"][0]["conf"]) as detector:
        for run in case["runs"]:
            run.update(run[answers] if answers else {})
            detector.conf = conf = run["conf"]
            image = cv2.imread(str(path.parent / run["image"]))
            scale = max(image.shape[1] / detector.model.width, image.shape[0] / detector.model.height)
            assert_same_objects(rows_of(detector(image)), run["detections"], pixels * scale, score, conf)
