"""The structures of csrc/types.h."""

import ctypes
from typing import NamedTuple

import numpy as np

CONFIG_VERSION = 1
MAX_HEADS = 8
MAX_ANCHORS = 128
MAX_DETECTIONS = 1000
MAX_CANDIDATES = 30000

DECODES = ("exponential", "squared")
CANDIDATES_CAPPED, DETECTIONS_CAPPED, NOT_FINITE = 1, 2, 4
HEAD_FORMATS = (
    (np.float32, "LINEAR"),
    (np.float16, "LINEAR"),
    (np.float16, "CHW2"),
    (np.float16, "HWC8"),
    (np.float32, "CHW32"),
)
FLOAT_LINEAR, HALF_LINEAR = 0, 1  # places in HEAD_FORMATS
NV12, GREY, BGR, BGRX = 0, 1, 3, 4

PLUGIN_NAME, PLUGIN_VERSION, PLUGIN_FIELD = "YoloEdgeNms", "1", "config"
SETTINGS_INPUT = "settings"
OUTPUT_NAMES = ("num_detections", "detection_boxes", "detection_scores", "detection_classes", "status")

TAP_SCALE = 2048
FRAME = np.dtype(
    [("pixels", "u8"), ("chroma", "u8"), ("pitch", "i4"), ("chroma_pitch", "i4"), ("format", "i4")], align=True
)


class Settings(NamedTuple):
    """What can change from frame to frame without a new engine."""

    conf: float = 0.25
    iou: float = 0.45
    beta: float = 0.0  # 0 selects plain IoU
    multi_label: bool = False
    agnostic: bool = False
    max_detections: int = 300


class Head(ctypes.Structure):
    _fields_ = (
        ("width", ctypes.c_int),
        ("height", ctypes.c_int),
        ("anchor_count", ctypes.c_int),
        ("decode", ctypes.c_int),
        ("stride_x", ctypes.c_float),
        ("stride_y", ctypes.c_float),
        ("scale_xy", ctypes.c_float),
    )


class Config(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_int),
        ("class_count", ctypes.c_int),
        ("capacity", ctypes.c_int),
        ("head_count", ctypes.c_int),
        ("has_overrides", ctypes.c_int),
        ("settings", ctypes.c_float * len(Settings._fields)),
        ("heads", Head * MAX_HEADS),
        ("anchors", ctypes.c_float * 2 * MAX_ANCHORS),
    )
