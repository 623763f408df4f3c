"""An independent reader of Darknet's files. OpenCV 5 no longer has one, so OpenCV 4 runs in a process of its own."""

import os
import pickle
import subprocess
import sys

import cv2

from tests.support import ROOT, need


def run_in_opencv(cfg, weights, images):
    """The result of the last convolution, and the rows of each [yolo] layer."""
    folder = os.environ.get("YOLO_EDGE_OPENCV_4")
    need(folder, "the folder of OpenCV 4 in YOLO_EDGE_OPENCV_4; see docs/testing.md")
    answer = subprocess.check_output(
        [sys.executable, "-m", __name__, str(cfg), str(weights)],
        input=pickle.dumps(images),
        env={**os.environ, "PYTHONPATH": folder},
        cwd=ROOT,
    )
    return pickle.loads(answer)


if __name__ == "__main__":
    network = cv2.dnn.readNetFromDarknet(*sys.argv[1:])
    network.setInput(pickle.load(sys.stdin.buffer))
    last = network.forward([name for name in network.getLayerNames() if name.startswith("conv")][-1]).copy()
    pickle.dump((last, network.forward(network.getUnconnectedOutLayersNames())), sys.stdout.buffer)
