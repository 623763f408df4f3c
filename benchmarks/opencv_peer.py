"""A Darknet model beside OpenCV 4's dnn module, frame to boxes: opencv_peer.py EXPORT.onnx CFG WEIGHTS IMAGE"""

import sys
import time

import cv2
import numpy as np

from yolo_edge import Detector

if __name__ == "__main__":
    export, cfg, weights, image = sys.argv[1:]
    frame, ours = cv2.resize(cv2.imread(image), (1920, 1080)), Detector(export, nms="iou")
    theirs = cv2.dnn.DetectionModel(weights, cfg)
    theirs.setInputParams(1 / 255, (ours.model.width, ours.model.height), swapRB=True)
    runners = lambda: theirs.detect(frame, 0.25, 0.45)[0], lambda: ours(frame)
    print("objects found:", *(len(run()) for run in runners))
    times = np.empty((9, 2, 12))
    for turn, side, repeat in np.ndindex(times.shape):  # in turns, so that the ratio holds on a noisy machine
        time.sleep(0 if repeat else 0.2)
        started = time.perf_counter()
        runners[side]()
        times[turn, side, repeat] = 1e3 * (time.perf_counter() - started)
    medians = np.median(times[..., 2:], axis=2)
    print("OpenCV {} {:.1f} ms, Detector {:.1f} ms".format(cv2.__version__, *np.median(medians, axis=0)), end=", ")
    print(f"ratio {np.median(medians[:, 0] / medians[:, 1]):.2f}")
