"""What INT8 calibration and training share: the device, the way there for images, and the schedule of the rate."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from yolo_edge.data.examples import Example

_WARM_UP, _FINAL_RATE = 0.05, 0.02  # as shares of the steps and of the peak rate


def best_device(index: int = 0) -> torch.device:
    return torch.device("cuda", index) if torch.cuda.is_available() else torch.device("cpu")


def as_pixels(samples: Sequence[Example], channels: int) -> Tensor:
    """Bytes, [images, rows, columns, channels], in RGB or grey: a quarter of the floats' size on the way to a GPU."""
    conversion = cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGR2GRAY
    return torch.from_numpy(np.stack([np.atleast_3d(cv2.cvtColor(sample.image, conversion)) for sample in samples]))


def as_input(pixels: Tensor, device: torch.device) -> Tensor:
    """What a network takes, with the channels last in memory."""
    return pixels.to(device, non_blocking=True).permute(0, 3, 1, 2).float().div_(255)


def rate_factor(step: int, steps: int) -> float:
    """A linear warm-up, and half a cosine."""
    cosine = (1 + math.cos(math.pi * step / steps)) / 2
    return min((step + 1) / (_WARM_UP * steps), _FINAL_RATE + (1 - _FINAL_RATE) * cosine)
