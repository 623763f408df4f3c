"""Detector beside the usual TensorRT deployment of yolov5n, on a GPU: usual_deployment.py DATA ENGINE.trt

The usual one runs the ONNX graph with its decode, in FP16 on the same TensorRT. OpenCV letterboxes on the CPU,
every cell's prediction comes back to the host, and OpenCV does NMS. Its buffers are page-locked.
"""

import sys
import time
from pathlib import Path
from typing import Any, Callable

import cv2
import numpy as np

from yolo_edge import Detector
from yolo_edge.runtime.trt.api import TensorRt, installed_libraries, load_tensorrt
from yolo_edge.runtime.trt.cuda import Gpu
from yolo_edge.runtime.trt.runner import Runner

CONF, IOU, ROUNDS, RUNS = 0.25, 0.45, 7, 100


def usual_deployment(tensorrt: TensorRt, gpu: Gpu, graph: bytes) -> Callable[[np.ndarray], np.ndarray]:
    if tensorrt.strongly_typed:
        from yolo_edge.runtime.builder.half_precision import to_half

        graph = to_half(graph, half_input=False)
    builder = tensorrt.start("Builder")
    network, _parser = tensorrt.parse(builder, graph)
    plan = builder.build_serialized_network(network, tensorrt.configure(builder, "fp16", 1 << 30))
    runner, stream = Runner(tensorrt, gpu, bytes(plan)), gpu.stream()
    context = runner.new_context({}, stream)
    dtype = np.dtype(np.float16 if runner.is_half("predictions") else np.float32)
    images, predictions = gpu.buffer(3 * 640 * 640 * 4), gpu.buffer(25200 * 85 * dtype.itemsize)
    context.bind({"images": images.address, "predictions": predictions.address})

    def detect(frame: np.ndarray, _owner: Runner = runner) -> np.ndarray:
        padded = cv2.copyMakeBorder(cv2.resize(frame, (640, 360)), 140, 140, 0, 0, cv2.BORDER_CONSTANT, value=[114] * 3)
        images.host.view(np.float32)[:] = cv2.dnn.blobFromImage(padded, 1 / 255, swapRB=True).ravel()
        gpu.upload(images, stream)
        context.enqueue()
        gpu.download(predictions, stream)
        stream.synchronize()
        rows = predictions.host.view(dtype).reshape(-1, 85)
        rows = rows[rows[:, 4] > CONF].astype(np.float32)
        boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2 - (0, 140), rows[:, 2:4]]) * 3
        scores, classes = rows[:, 4] * rows[:, 5:].max(axis=1), rows[:, 5:].argmax(axis=1)
        return boxes[list(cv2.dnn.NMSBoxesBatched(boxes, scores, classes, CONF, IOU))]

    return detect


def median_ms(detect: Callable[[np.ndarray], Any], frames: list) -> float:
    times = []
    for run in range(RUNS):
        started = time.perf_counter()
        detect(frames[run % len(frames)])
        times.append(time.perf_counter() - started)
    return 1e3 * float(np.median(times))


def main(data: Path, engine: Path) -> None:
    frames = [cv2.resize(cv2.imread(str(path)), (1920, 1080)) for path in sorted(data.glob("media/*.png"))]
    tensorrt, gpu = load_tensorrt(installed_libraries()[0]), Gpu()
    with gpu, Detector(engine, CONF, IOU) as ours:
        usual = usual_deployment(tensorrt, gpu, (data / "exports/yolov5n.onnx").read_bytes())
        print("objects found:", [len(usual(frame)) for frame in frames], "and", [len(ours(frame)) for frame in frames])
        times = np.array([[median_ms(usual, frames), median_ms(ours, frames)] for _ in range(ROUNDS)])
        started = time.perf_counter()
        count = len(ours(frames * RUNS))
        pipelined = 1e3 * (time.perf_counter() - started) / count
        del usual
    print(f"1080p frame to boxes on {ours.backend_name}")
    print("usual {:.3f} ms, Detector {:.3f} ms".format(*np.median(times, axis=0)), end=", ")
    print(f"ratio {np.median(times[:, 0] / times[:, 1]):.2f}; Detector given a list {pipelined:.3f} ms a frame")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
