"""Detector beside the usual deployments on a CPU, from a 1080p frame to boxes.

cpu_baselines.py EXPORT.onnx IMAGE THEIRS.onnx     the framework's own 640x640 export, on the same ONNX Runtime
cpu_baselines.py EXPORT.onnx IMAGE THEIRS.pt       the ultralytics package's predict, which must be installed
cpu_baselines.py EXPORT.onnx IMAGE WEIGHTS CFG     a Darknet model in dnn, with OpenCV 4 on PYTHONPATH
"""

import os
import sys
from typing import Any

import cv2
import numpy as np
import onnxruntime

from baselines import CONF, FULL_HD, IOU, Detect, compare, usual_anchor_free_boxes, usual_boxes, usual_input
from yolo_edge import Detector


def on_onnx_runtime(path: str, anchor_free: bool) -> Detect:
    session, boxes = onnxruntime.InferenceSession(path), usual_anchor_free_boxes if anchor_free else usual_boxes
    return lambda frame: boxes(session.run(None, {"images": usual_input(frame)})[0][0])


def in_ultralytics(path: str) -> Detect:
    """It pads only to a multiple of the stride, so a 1080p frame runs at 640x384."""
    import torch
    from ultralytics import YOLO

    model = YOLO(path)

    def detect(frame: np.ndarray) -> Any:
        return model.predict(frame, conf=CONF, iou=IOU, imgsz=640, verbose=False)[0].boxes

    detect(np.zeros((64, 64, 3), np.uint8))
    torch.set_num_threads(os.cpu_count())  # its first call leaves a core free
    return detect


def on_opencv(weights: str, cfg: str, size: tuple[int, int]) -> Detect:
    model = cv2.dnn.DetectionModel(weights, cfg)
    model.setInputParams(1 / 255, size, swapRB=True)
    return lambda frame: model.detect(frame, CONF, IOU)[0]


def main(export: str, image: str, theirs: str, cfg: str = "") -> None:
    with Detector(export, CONF, IOU, nms="iou") as ours:
        if cfg:
            baseline = on_opencv(theirs, cfg, (ours.model.width, ours.model.height))
        elif theirs.endswith(".pt"):
            baseline = in_ultralytics(theirs)
        else:
            baseline = on_onnx_runtime(theirs, ours.model.layout.kind == "anchor-free")
        compare(baseline, ours, [cv2.resize(cv2.imread(image), FULL_HD)], calls=10)


if __name__ == "__main__":
    main(*sys.argv[1:])
