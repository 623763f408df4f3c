"""Drawing boxes on an image, and showing it."""

import colorsys

import cv2
import numpy as np

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.runtime.detections import Detections
from yolo_edge.video.pipeline import Result


def draw(image: np.ndarray, found: Detections) -> np.ndarray:
    canvas = image.copy()
    thickness = max(round(max(canvas.shape[:2]) / 500), 1)
    font = cv2.FONT_HERSHEY_SIMPLEX, 0.3 * thickness + 0.1
    boxes = found.xyxy.round().astype(int).tolist()
    for (x1, y1, x2, y2), score, class_id, name in reversed(
        list(zip(boxes, found.scores, found.class_ids, found.names))
    ):
        colour = tuple(int(255 * part) for part in colorsys.hsv_to_rgb(class_id * 0.618 % 1, 0.6, 1))
        drawable = all(" " <= letter <= "~" for letter in name)  # OpenCV's fonts are ASCII only
        label = f"{name if drawable else class_id} {score:.2f}"
        (width, height), below = cv2.getTextSize(label, *font, 1)
        top, left = max(y1 - height - 2 * below, 0), max(min(x1, canvas.shape[1] - width), 0)
        cv2.rectangle(canvas, (x1, y1), (x2, y2), colour, thickness)
        cv2.rectangle(canvas, (left, top), (left + width, top + height + 2 * below), colour, cv2.FILLED)
        cv2.putText(canvas, label, (left, top + height + below), *font, (0, 0, 0), 1, cv2.LINE_AA)
    return canvas


def show(result: Result) -> bool:
    """In a window for each feed. False once the user has pressed q or Escape."""
    try:
        cv2.imshow(result.feed, draw(result.image, result.found))
        return cv2.waitKey(1) not in (ord("q"), 27)
    except cv2.error:
        raise YoloEdgeError("this OpenCV has no windows; install opencv-python in place of the headless one") from None
