"""What yolo-train reaches, and in what time.

    training.py fine-tune WEIGHTS DATA [BASELINE_COMMAND BASELINE_WEIGHTS]
    training.py student CFG TEACHER_WEIGHTS PETS_FOLDER
    training.py fine-tune-ablation WEIGHTS DATA
    training.py student-ablation CFG TEACHER_WEIGHTS PETS_FOLDER

The baseline is another trainer's shell command, and the weights that it leaves. Both are scored as yolo-eval does.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2

import pets
from yolo_edge import Detector
from yolo_edge.evaluation import assess
from yolo_edge.export import export_file
from yolo_edge.training import Recipe, train

SIZE, EPOCHS = 320, 30
STUDENT_WIDTH, STUDENT_SIZE, TEACHER_SIZE = 0.25, (384, 288), (640, 480)
BASE = {"mosaic": 1, "mixup": 0.4, "smallest_shape": 0.5}  # of which each ablation changes one setting
ABLATIONS: list[dict[str, Any]] = [
    {},
    {"seed": 1},
    {"mosaic": 0},
    {"mixup": 0},
    {"zoom": 1},
    {"colour": 0},
    {"smallest_shape": 1},
    {"rotation": 10},
    {"dropblock": 0.1},
    {"adversarial": 0.5},
]


def timed(command: Any, shell: bool = False) -> str:
    started = time.perf_counter()
    subprocess.run(command if shell else list(map(str, command)), shell=shell, check=True, stdout=sys.stderr)
    return f"{time.perf_counter() - started:.0f} s"


def accuracy(export: Path, data: Any) -> str:
    result = assess(export, data).accuracy
    return f"AP {result.ap:.1f}, AP50 {result.ap50:.1f}"


def fine_tune(scratch: Path, weights: str, data: str, *baseline: str) -> Iterator[str]:
    out = scratch / "ours.onnx"
    seconds = timed(["yolo-train", weights, "--data", data, "--size", SIZE, "--epochs", EPOCHS, "-o", out])
    yield f"yolo-train: {accuracy(out, data)}, {seconds}"
    if baseline:
        seconds = timed(baseline[0], shell=True)
        yield f"baseline: {accuracy(export_file(baseline[1], scratch / 'theirs.onnx', size=SIZE), data)}, {seconds}"


def camera(scratch: Path, teacher: str, folder: str) -> tuple[Path, Path, Path]:
    """The teacher's export, the footage, and the labelled later frames."""
    return (
        export_file(teacher, scratch / "teacher.onnx", size=TEACHER_SIZE, classes=["person"]),
        pets.write_first_frames(Path(folder), scratch / "first.avi"),
        pets.write_later_frames(Path(folder), scratch / "later"),
    )


def student(scratch: Path, cfg: str, weights: str, folder: str) -> Iterator[str]:
    (teacher, footage, later), out = camera(scratch, weights, folder), scratch / "student.onnx"
    options = ["--width", STUDENT_WIDTH, "--teacher", teacher, "--size", "{}x{}".format(*STUDENT_SIZE)]
    yield f"training took {timed(['yolo-train', cfg, '--data', footage, *options, '-o', out])}"
    frames = [cv2.imread(str(path)) for path in sorted(later.parent.glob("*.bmp"))]
    times: dict[Path, list[float]] = {teacher: [], out: []}
    with Detector(teacher) as first, Detector(out) as second:
        for _ in range(3):  # in turns, so that both see the same machine
            for detector in (first, second):
                for frame in frames:
                    started = time.perf_counter()
                    detector(frame)
                    times[detector.path].append(1e3 * (time.perf_counter() - started))
    for export, own in times.items():
        yield f"{export.stem}: {accuracy(export, later)}, {statistics.median(own):.1f} ms from frame to boxes"


def ablate(model: str, out: Path, data: Any, test: Any, base: dict, changes: list, **options: Any) -> Iterator[str]:
    recipes = {str(change or "base"): Recipe(**{**base, **change}) for change in [*ABLATIONS, *changes]}
    for name, recipe in {**recipes, "defaults": Recipe(base["epochs"])}.items():
        started = time.process_time()
        train(model, out, data, recipe=recipe, **options)
        yield f"{name}: {time.process_time() - started:.0f} s of CPU time, {accuracy(out, test)}"


def fine_tune_ablation(scratch: Path, weights: str, data: str) -> Iterator[str]:
    changes = [{"fit_anchors": True}, {"label_smoothing": 0.1}, {"freeze_stem": False}]
    base = {**BASE, "epochs": 10, "learning_rate": 1e-3}
    return ablate(weights, scratch / "a.onnx", data, data, base, changes, size=256)


def student_ablation(scratch: Path, cfg: str, weights: str, folder: str) -> Iterator[str]:
    teacher, footage, later = camera(scratch, weights, folder)
    options = {"teacher": teacher, "frames": 200, "width": STUDENT_WIDTH, "size": STUDENT_SIZE}
    return ablate(cfg, scratch / "a.onnx", footage, later, {**BASE, "epochs": 25}, [{"fit_anchors": False}], **options)


if __name__ == "__main__":
    jobs = {job.__name__.replace("_", "-"): job for job in (fine_tune, student, fine_tune_ablation, student_ablation)}
    with tempfile.TemporaryDirectory() as temporary:
        for line in jobs[sys.argv[1]](Path(temporary), *sys.argv[2:]):
            print(line, flush=True)
