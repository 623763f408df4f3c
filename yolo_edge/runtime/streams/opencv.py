"""Live frames from OpenCV, where there is no GStreamer."""

import os
import socket
import threading
import time
from typing import Iterator, Optional, Tuple
from urllib.parse import urlsplit

import cv2
import numpy as np

from yolo_edge.errors import YoloEdgeError
from yolo_edge.runtime.streams.addresses import CAMERA_MODE, KEY_FRAME_WAIT, PORTS, Address


def _require_answer(url: str, timeout: float) -> None:
    """OpenCV opens streams under one lock, so a camera that hangs there would hold up all the others."""
    parts = urlsplit(url)
    with socket.create_connection((parts.hostname, parts.port or PORTS[parts.scheme]), timeout) as connection:
        if parts.scheme == "rtsp":
            connection.sendall(b"OPTIONS * RTSP/1.0\r\nCSeq: 1\r\n\r\n")
            connection.recv(1)


def _depends_on_earlier(capture: "cv2.VideoCapture") -> bool:
    return hasattr(cv2, "CAP_PROP_FRAME_TYPE") and capture.get(cv2.CAP_PROP_FRAME_TYPE) in (ord("P"), ord("B"))


def _open(address: Address, timeout: float) -> "cv2.VideoCapture":
    if address.kind == "usb":
        capture = cv2.VideoCapture(address.location, cv2.CAP_V4L2)
        capture.set(cv2.CAP_PROP_FOURCC, int.from_bytes(b"MJPG", "little"))  # USB 2 carries no raw 720p at full rate
        for name, value in zip((cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS), CAMERA_MODE):
            capture.set(name, value)
        return capture
    _require_answer(address.location, timeout)
    # FFmpeg would otherwise hold back the first 20 frames to estimate a rate. OpenCV takes this no other way.
    os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", "rtsp_transport;tcp|fpsprobesize;0")
    # With no backend named, OpenCV would print the address, and its password, when it fails.
    if not hasattr(cv2, "CAP_PROP_READ_TIMEOUT_MSEC"):
        return cv2.VideoCapture(address.location, cv2.CAP_FFMPEG)
    limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, int(timeout * 1e3), cv2.CAP_PROP_READ_TIMEOUT_MSEC, int(timeout * 1e3)]
    return cv2.VideoCapture(address.location, cv2.CAP_FFMPEG, limits)


def frames(address: Address, timeout: float, stop: threading.Event) -> Iterator[Tuple[np.ndarray, Optional[float]]]:
    """Each frame and the stream's rate, until it ends, stalls or `stop` is set. Raises if it cannot be opened."""
    capture = _open(address, timeout)
    try:
        if not capture.isOpened():
            raise YoloEdgeError("it cannot be opened; check the address, the password and the network")
        rate, patience = capture.get(cv2.CAP_PROP_FPS), KEY_FRAME_WAIT
        while not stop.is_set():
            asked = time.monotonic()
            read, picture = capture.read()
            if not read or time.monotonic() - asked >= timeout:  # after a stall, FFmpeg hands out its old frames
                return
            # Joined between key frames, an H.265 decoder would make up grey pictures.
            patience = patience - 1 if patience and _depends_on_earlier(capture) else 0
            if not patience:
                yield picture, rate
    finally:
        capture.release()
