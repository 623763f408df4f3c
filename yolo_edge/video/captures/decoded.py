"""What every reader of video gives."""

import logging
from pathlib import Path
from typing import NamedTuple, Optional

import numpy as np

log = logging.getLogger(__name__)

_DEFAULT_RATE = 30.0


class Decoded(NamedTuple):
    image: np.ndarray  # BGR or BGRx, upright
    rate: float  # frames a second, as declared
    seconds: Optional[float]  # its time in the file


def usable_rate(rate: Optional[float]) -> float:
    """Cameras report 0 and 90000 too."""
    return float(rate) if rate and 0 < rate <= 1000 else _DEFAULT_RATE


def turned(image: np.ndarray, degrees_anticlockwise: float) -> np.ndarray:
    quarters = round(degrees_anticlockwise / 90) % 4
    return np.ascontiguousarray(np.rot90(image, quarters)) if quarters else image


def report_losses(path: Path, count: int, declared: float, damaged: bool) -> None:
    """Containers only estimate their length."""
    if damaged or count < 0.95 * declared - 2:
        of_all = f" of about {declared:.0f}" if declared > count else ""
        log.warning("%s is damaged or cut short: %d%s frames were read, and are numbered as read", path, count, of_all)
