"""Each interface on small and large jobs: scaling.py YOLOV5N.pt CROWDED_IMAGE"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from torch import Tensor, manual_seed, nn

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support import SAMPLE, write_labelled_scene, write_video
from yolo_edge import Detector
from yolo_edge.export import HeadSpec, export_file, export_module

# A small parent, because a child's peak memory starts at that of the process that forks it.
_MEASURE = """import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(f"{time.perf_counter() - started:.2f} s, {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10} MB")"""


class ManyClasses(nn.Conv2d):
    def forward(self, x: Tensor) -> list:
        return [super().forward(nn.functional.avg_pool2d(x, 8))]


def command(label: str, *arguments: object) -> None:
    print(
        f"{label}: {subprocess.check_output([sys.executable, '-c', _MEASURE, *map(str, arguments)], text=True)}", end=""
    )


def api(label: str, export: object, frame: np.ndarray, **options: object) -> None:
    with Detector(export, **options) as detector:
        runs = [detector.time_stages([frame]) for _ in range(12)]
        stages = ", ".join(f"{stage} {np.median([run[stage] for run in runs]):.2f}" for stage in runs[0])
        print(f"{label}: {stages} ms; {len(detector(frame))} found")


def main(weights: str, image: str) -> None:
    crowd = cv2.imread(image)
    for name in ("export", "detect", "eval", "bench", "report", "doctor"):
        command(f"yolo-{name} --help", f"yolo-{name}", "--help")
    for side in (320, 1536, 640):
        command(f"yolo-export at {side}", "yolo-export", weights, "--size", side, "--onnx-only", "-o", "model.onnx")
        api(f"Detector at {side}", "model.onnx", cv2.resize(crowd, (1920, 1080)))
    command("yolo-detect, one image", "yolo-detect", "model.onnx", image)
    for label, size in (("VGA", (640, 480)), ("4K", (3840, 2160))):
        api(f"{label} frame", "model.onnx", cv2.resize(crowd, size))
    for label, frame in (("empty scene", np.zeros_like(crowd)), ("crowd", crowd)):
        api(f"{label} at conf 0.001", "model.onnx", frame, conf=0.001, multi_label=True)
    for classes in (1, 1000):
        manual_seed(0)
        module = ManyClasses(3, 5 + classes, 1)
        module.weight.data[4], module.bias.data[4] = 8, -22  # only the brightest cells pass
        names = list(map(str, range(classes)))
        export_module(module, "classes.onnx", heads=[HeadSpec(8, [(30, 30)])], names=names, size=(640, 640))
        api(f"{classes} classes", "classes.onnx", crowd)

    export_file(SAMPLE / "shapes.weights", "shapes.onnx", batch=8)
    for count in (1, 8):
        videos = [write_video(Path(f"{number}.avi"), 300) for number in range(count)]
        command(f"yolo-detect, {count} x 300 frames", "yolo-detect", "shapes.onnx", *videos, "--json", os.devnull)
    for count in (100, 1000):
        folder = Path(str(count))
        folder.mkdir()
        for seed in range(count):
            write_labelled_scene(seed, folder / f"{seed}.jpg", folder / f"{seed}.txt")
        command(f"yolo-detect, {count} images", "yolo-detect", "shapes.onnx", folder, "--save", "out")
        command(f"yolo-eval, {count} images", "yolo-eval", "shapes.onnx", "--data", folder)
        command(f"yolo-bench, {count} runs", "yolo-bench", "shapes.onnx", "--source", folder / "0.jpg", "--runs", count)
        calibration = "--int8", "--calib", folder, "--pictures", count, "--onnx-only", "-o", "int8.onnx"
        command(f"INT8 export, {count} images", "yolo-export", SAMPLE / "shapes.weights", *calibration)


if __name__ == "__main__":
    paths = [os.path.abspath(path) for path in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(*paths)
