"""Detector beside the usual TensorRT deployment of yolov5n, on a GPU: usual_deployment.py DATA ENGINE.trt

The usual one runs the ONNX graph with its decode, in FP16 on the same TensorRT. OpenCV letterboxes on the CPU,
every cell's prediction comes back to the host, and OpenCV does NMS. Its buffers are page-locked.
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np

from baselines import CONF, FULL_HD, IOU, Detect, compare, usual_boxes, usual_input
from yolo_edge import Detector
from yolo_edge.runtime.trt.api import TensorRt, installed_libraries, load_tensorrt
from yolo_edge.runtime.trt.cuda import Gpu
from yolo_edge.runtime.trt.runner import Runner

CALLS = 100


def usual_deployment(tensorrt: TensorRt, gpu: Gpu, graph: bytes) -> Detect:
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
        images.host.view(np.float32)[:] = usual_input(frame).ravel()
        gpu.upload(images, stream)
        context.enqueue()
        gpu.download(predictions, stream)
        stream.synchronize()
        return usual_boxes(predictions.host.view(dtype).reshape(-1, 85))

    return detect


def main(data: Path, engine: Path) -> None:
    frames = [cv2.resize(cv2.imread(str(path)), FULL_HD) for path in sorted(data.glob("media/*.png"))]
    tensorrt, gpu = load_tensorrt(installed_libraries()[0]), Gpu()
    with gpu, Detector(engine, CONF, IOU) as ours:
        usual = usual_deployment(tensorrt, gpu, (data / "exports/yolov5n.onnx").read_bytes())
        print(f"1080p frame to boxes on {ours.backend_name}")
        compare(usual, ours, frames, CALLS)
        started = time.perf_counter()
        count = len(ours(frames * CALLS))
        pipelined = 1e3 * (time.perf_counter() - started) / count
        del usual
    print(f"Detector, given a list: {pipelined:.3f} ms a frame")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
