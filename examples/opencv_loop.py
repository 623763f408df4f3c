"""Detector in your own loop: opencv_loop.py MODEL VIDEO"""

import sys

import cv2

from yolo_edge import Detector

video = cv2.VideoCapture(sys.argv[2])
with Detector(sys.argv[1]) as detector:
    while video.grab():
        found = detector(video.retrieve()[1])
        print(found.names, found.xyxy.round().tolist())
