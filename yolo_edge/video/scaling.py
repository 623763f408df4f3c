"""The size to which a Jetson's converter scales a frame whose full image nobody will read."""

import math
from typing import Callable, Optional

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.runtime.views.framing import Framing, Size

Framer = Callable[[Size], Framing]  # gives the current framing of one source's upright frames of a size

NV12_STEPS = 8, 2  # At other widths, L4T 32 writes chroma rows that are longer than the caps say.
_MOST_SHRINK = 16  # The hardware refuses more.
_MOST_PIXELS_KEPT = 0.5  # A smaller saving is not worth resampling the frame twice.


def scaled_size(framing: Framing, is_sideways: bool = False) -> Optional[Size]:
    """Return the size to ask the converter for, or None to leave the frame whole.

    The converter works before a video is turned upright. So for one that lies sideways, the sides change places.
    """
    try:
        least, whole = framing.least_size(), framing.source_size
    except YoloEdgeError:  # The region misses the frame, which the pipeline reports as it does for a whole one.
        return None
    if is_sideways:
        least, whole = least[::-1], whole[::-1]
    width, height = map(_scaled_side, least, whole, NV12_STEPS)
    return (width, height) if width * height <= _MOST_PIXELS_KEPT * whole[0] * whole[1] else None


def _scaled_side(least: int, whole: int, step: int) -> int:
    side = max(least, whole / _MOST_SHRINK)
    return min(step * math.ceil(side / step), whole)
