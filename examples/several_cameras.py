"""Several sources through one model: several_cameras.py MODEL SOURCE..."""

import sys

from yolo_edge import Detector, Pipeline

with Detector(sys.argv[1]) as detector, Pipeline(detector, sys.argv[2:]) as pipeline:
    for result in pipeline:
        print(result.source, result.number, f"{1e3 * result.age:.0f} ms old", result.found.names)
    for status in pipeline.status():
        print(status)
