"""What INT8 and FP16 cost in AP: int8.py CALIBRATION DATA MODEL...

Each loss comes with the 95% interval of a bootstrap over the pictures, drawn alike for both precisions.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import List, Tuple

import numpy as np

from yolo_edge import Detector
from yolo_edge.runtime.evaluation.accuracy import collect, score
from yolo_edge.runtime.evaluation.locate import read_dataset

DRAWS = 100


def export(model: str, out: Path, *flags: str) -> float:
    started = time.perf_counter()
    subprocess.run(["yolo-export", model, "--onnx-only", "-o", str(out), *flags], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def average_precisions(path: Path, data: str) -> Tuple[float, List[float]]:
    """On the whole dataset, and on each draw from it."""
    with Detector(path) as defaults:
        iou = defaults.model.nms.evaluation_iou
    with Detector(path, conf=0.001, iou=iou, multi_label=True) as detector:
        truths, results = collect(detector, detector.model, read_dataset(Path(data)))
    draws = np.random.RandomState(0).randint(len(truths), size=(DRAWS, len(truths)))
    aps = [
        score([truths[i] for i in draw], [results[i] for i in draw], detector.model).ap
        for draw in [range(len(truths)), *draws]
    ]
    return aps[0], aps[1:]


def main(calibration: str, data: str, models: List[str]) -> None:
    for model in models:
        with tempfile.TemporaryDirectory() as scratch:
            fp32, int8 = Path(scratch) / "fp32.onnx", Path(scratch) / "int8.onnx"
            export(model, fp32)
            seconds = export(model, int8, "--int8", "--calib", calibration)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
            (before, before_draws), (after, after_draws) = (average_precisions(path, data) for path in (fp32, int8))
        low, high = np.percentile(np.subtract(before_draws, after_draws), [2.5, 97.5])
        print(f"{Path(model).name}: AP {before:.2f} in FP32, {after:.2f} in INT8, loss {before - after:.2f}", end=" ")
        print(f"({low:.2f} to {high:.2f}); export {seconds:.0f} s, peak so far {peak:.1f} GB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
