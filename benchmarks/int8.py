"""What INT8 costs in AP, and how much of the traffic it keeps: int8.py CALIBRATION DATA MODEL... [OPTION...]

The options go to yolo-export, but for two: --fp16 also measures FP16, and --curve=1,0.8 measures those shares of
traffic from one calibration, in place of the default. Each loss comes with the 95% interval of a bootstrap over the
images, drawn alike for both precisions.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from yolo_edge import Detections
from yolo_edge.calibration.images import choose_images
from yolo_edge.calibration.pipeline import as_export, calibrate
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


def export(model: str, out: Path, *flags: str) -> str:
    """Returns what it says of INT8."""
    started = time.perf_counter()
    command = ["yolo-export", model, "--onnx-only", "-o", str(out), *flags]
    messages = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    share = messages.partition("\nINT8")[2].partition("%")[0].strip()
    return f"{share}% of traffic, export {time.perf_counter() - started:.0f} s, peak so far {peak:.1f} GB"


def curve(fp32: Path, calibration: str, shares: str, out: Path) -> Iterator[str]:
    quantizer = calibrate(fp32, choose_images(Path(calibration)).calibration, steps=None)
    for share in map(float, shares.split(",")):
        form = quantizer.form(0, share)
        description.save(out, *as_export(quantizer, form))
        yield f"{100 * form.share:.1f}% of traffic"


def detections(path: Path, data: str, half: bool = False) -> tuple[Model, list, list]:
    """With `half`, by the graph that a strongly typed TensorRT is given."""
    content, (model, *_) = description.load(path)
    graph = without_decode(content, model).SerializeToString()
    session, preprocess = open_session(to_half(graph, half_input=False) if half else graph), Preprocessor(model)
    postprocess = Postprocessor(model)
    settings = model.nms.settings()._replace(conf=0.001, iou=model.nms.iou_for_evaluation, multi_label=True)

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


def main(calibration: str, data: str, models: list[str], options: list[str]) -> None:
    shares = [option.partition("=")[2] for option in options if option.startswith("--curve=")]
    flags = ["--int8", "--calib", calibration, *(option for option in options if option != "--fp16")]
    for model in models:
        with tempfile.TemporaryDirectory() as scratch:
            fp32, int8 = Path(scratch) / "fp32.onnx", Path(scratch) / "int8.onnx"
            export(model, fp32)
            before = average_precisions(*detections(fp32, data))
            print(f"{Path(model).name}: AP {before[0]:.2f} in FP32")
            if "--fp16" in options:
                print(f"  {average_precisions(*detections(fp32, data, half=True), draws=0)[0]:.2f} in FP16")
            for summary in curve(fp32, calibration, shares[0], int8) if shares else [export(model, int8, *flags)]:
                losses = before - average_precisions(*detections(int8, data))
                low, high = np.percentile(losses[1:], [2.5, 97.5])
                print(f"  INT8 loses {losses[0]:.2f} ({low:.2f} to {high:.2f}); {summary}", flush=True)


if __name__ == "__main__":
    words = sys.argv[3:]
    main(sys.argv[1], sys.argv[2], [w for w in words if w[0] != "-"], [w for w in words if w[0] == "-"])
