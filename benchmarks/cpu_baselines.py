"""Detector beside the usual deployments on a CPU, from a 1080p frame to boxes.

cpu_baselines.py EXPORT.onnx IMAGE THEIRS.onnx     YOLOv5's own 640x640 export, on the same ONNX Runtime
cpu_baselines.py EXPORT.onnx IMAGE WEIGHTS CFG     a Darknet model in OpenCV 4's dnn module
"""

import sys
from typing import Tuple

import cv2
import onnxruntime
from baselines import CONF, FULL_HD, IOU, Detect, compare, usual_boxes, usual_input

from yolo_edge import Detector


def on_onnx_runtime(path: str) -> Detect:
    session = onnxruntime.InferenceSession(path)
    return lambda frame: usual_boxes(session.run(None, {"images": usual_input(frame)})[0][0])


def on_opencv(weights: str, cfg: str, size: Tuple[int, int]) -> Detect:
    model = cv2.dnn.DetectionModel(weights, cfg)
    model.setInputParams(1 / 255, size, swapRB=True)
    return lambda frame: model.detect(frame, CONF, IOU)[0]


def main(export: str, image: str, theirs: str, cfg: str = "") -> None:
    with Detector(export, CONF, IOU, nms="iou") as ours:
        baseline = on_opencv(theirs, cfg, (ours.model.width, ours.model.height)) if cfg else on_onnx_runtime(theirs)
        compare(baseline, ours, [cv2.resize(cv2.imread(image), FULL_HD)], calls=10)


if __name__ == "__main__":
    main(*sys.argv[1:])
