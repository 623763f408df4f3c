"""Detector in your own loop: opencv_loop.py MODEL VIDEO"""

import sys

import cv2

from yolo_edge import Detector

video = cv2.VideoCapture(sys.argv[2])
with Detector(sys.argv[1]) as detector:
    while (frame := video.read()[1]) is not None:
        found = detector(frame)
        print(found.names, found.xyxy.round().tolist())
