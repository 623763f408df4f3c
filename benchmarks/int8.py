"""What INT8 and FP16 cost in AP: int8.py CALIBRATION DATA MODEL...

Each loss comes with the 95% interval of a bootstrap over the images, drawn alike for both precisions.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import List, Tuple

import numpy as np

from yolo_edge import Detections
from yolo_edge.evaluation.accuracy import collect, score
from yolo_edge.evaluation.locate import read_dataset
from yolo_edge.model import description
from yolo_edge.model.geometry import place
from yolo_edge.model.onnx_file import without_decode
from yolo_edge.model.spec import INPUT_NAME, Model
from yolo_edge.runtime.builder.half_precision import to_half
from yolo_edge.runtime.frames import as_frame
from yolo_edge.runtime.host.postprocess import Postprocessor
from yolo_edge.runtime.host.preprocess import Preprocessor
from yolo_edge.runtime.ort.backend import open_session

DRAWS = 100


def export(model: str, out: Path, *flags: str) -> float:
    started = time.perf_counter()
    subprocess.run(["yolo-export", model, "--onnx-only", "-o", str(out), *flags], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def detections(path: Path, data: str, half: bool = False) -> Tuple[Model, list, list]:
    """With `half`, by the graph that a strongly typed TensorRT is given."""
    content, (model, *_) = description.load(path)
    graph = without_decode(content, model).SerializeToString()
    session, preprocess = open_session(to_half(graph, half_input=False) if half else graph), Preprocessor(model)
    postprocess = Postprocessor(model)
    settings = model.nms.settings()._replace(conf=0.001, iou=model.nms.evaluation_iou, multi_label=True)

    def detect(image: np.ndarray) -> Detections:
        frame = as_frame(image)
        found = postprocess([head[0] for head in session.run(None, {INPUT_NAME: preprocess([frame])})], settings)
        boxes = place(model.resize, (model.width, model.height), frame.size).to_source(found.boxes)
        return Detections(boxes, found.scores, found.classes, model.names, False)

    return (model, *collect(detect, model, read_dataset(Path(data))))


def average_precisions(model: Model, truths: list, results: list, draws: int = DRAWS) -> np.ndarray:
    """On the whole dataset, then on each draw from it."""
    picks = [range(len(truths)), *np.random.RandomState(0).randint(len(truths), size=(draws, len(truths)))]
    return np.array([score([truths[i] for i in pick], [results[i] for i in pick], model).ap for pick in picks])


def main(calibration: str, data: str, models: List[str]) -> None:
    for model in models:
        with tempfile.TemporaryDirectory() as scratch:
            fp32, int8 = Path(scratch) / "fp32.onnx", Path(scratch) / "int8.onnx"
            export(model, fp32)
            seconds = export(model, int8, "--int8", "--calib", calibration)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
            before, after = (average_precisions(*detections(path, data)) for path in (fp32, int8))
            (half,) = average_precisions(*detections(fp32, data, half=True), draws=0)
        low, high = np.percentile((before - after)[1:], [2.5, 97.5])
        print(f"{Path(model).name}: AP {before[0]:.2f} in FP32, {half:.2f} in FP16, {after[0]:.2f} in INT8", end="; ")
        print(f"loss {before[0] - after[0]:.2f} ({low:.2f} to {high:.2f})", end="; ")
        print(f"export {seconds:.0f} s, peak so far {peak:.1f} GB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
