"""What a pipeline asks of its Detector: each source's region, and for tracking, boxes below the thresholds too."""

import copy
import functools
from typing import Any, Callable, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from yolo_edge.runtime.detections import Detections
from yolo_edge.runtime.detector import Detector
from yolo_edge.runtime.frames import Window
from yolo_edge.runtime.views.framing import Framing, Scaled, Size
from yolo_edge.runtime.views.region import Region
from yolo_edge.runtime.views.tiles import Tiles
from yolo_edge.video.pixels import Loaded, image_of, size_of
from yolo_edge.video.scaling import Framer
from yolo_edge.video.sources import Shot, Source
from yolo_edge.video.tracking.tracker import WEAKEST_SCORE


class Seen(NamedTuple):
    found: Detections  # exactly what the detector gives without tracking
    weak: Optional[Detections] = None


class Outlook(NamedTuple):
    """All but the pixels that decides what is found in a frame.

    `size` is the source's. `window` and `shrink` count the pixels at hand, which are fewer if the frame was scaled.
    """

    size: Size
    region: Optional[Region]
    window: Window
    shrink: float  # the frame's pixels for each of the network's, in the view with the most detail
    choices: Tuple[Any, ...]
    scale: Tuple[float, float] = (1, 1)  # the pixels at hand for each of the source's, across and down


class Looker:
    def __init__(self, detector: Detector, wants_weak_boxes: bool, may_scale: bool) -> None:
        self._detector, self._wants_weak_boxes, self.batch = detector, wants_weak_boxes, detector.model.batch
        self._may_scale = may_scale
        self._lenient: Optional[_Lenient] = None

    def framer(self, source: Source) -> Optional[Framer]:
        """Return what the source's reader needs to scale its frames, or None if they must stay whole."""
        return functools.partial(self._framing, source) if self._may_scale else None

    def outlook(self, source: Source, pixels: Loaded) -> Outlook:
        """Raises if the region misses the frame."""
        size = size_of(image_of(pixels))
        framing = pixels.framing if isinstance(pixels, Scaled) else self._framing(source, size)
        window, tiles = framing.windows(size)
        width, height = (tiles[-1] if tiles else window).size
        shrink = max(width / framing.model.width, height / framing.model.height)
        scale = size[0] / framing.source_size[0], size[1] / framing.source_size[1]
        choices = self._detector.settings, framing.tiles
        return Outlook(framing.source_size, framing.region, window, shrink, choices, scale)

    def upload(self, shots: Sequence[Shot]) -> Callable[[], List[Seen]]:
        frames, regions = [shot.pixels for shot in shots], [shot.source.region for shot in shots]
        lenient = self._lenient_twin([frame.framing.tiles for frame in frames if isinstance(frame, Scaled)])
        detector = self._detector if lenient is None else lenient.detector
        run = detector.upload(frames, regions) if any(regions) else detector.upload(frames)
        return lambda: [Seen(found) if lenient is None else lenient.divide(found) for found in run()]

    def _framing(self, source: Source, size: Size) -> Framing:
        detector = self._detector
        return Framing(detector.model, size, source.region or detector.region, detector.tiles)

    def _lenient_twin(self, frames_own_tiles: Sequence[Optional[Tiles]]) -> Optional["_Lenient"]:
        """None where weak boxes could change the others: by extending a tile's, or by suppressing another class."""
        detector = self._detector
        if not self._wants_weak_boxes or not {detector.tiles, *frames_own_tiles} <= {None, (1, 1)}:
            return None
        if detector.agnostic and detector.class_conf:
            return None
        if self._lenient is None or self._lenient.choices != _choices(detector):
            self._lenient = _Lenient(detector)
        return self._lenient


def _choices(detector: Detector) -> Tuple[Any, ...]:
    return detector.settings, detector.region, detector.tiles


class _Lenient:
    """A detector with lower thresholds. The caller's own keeps its settings, since other threads may be using it."""

    def __init__(self, original: Detector) -> None:
        self.detector = twin = copy.copy(original)  # which shares the model, and the locks around it
        self.choices, self._settings = _choices(twin), twin.settings
        self._thresholds = np.ones(len(twin.names), np.float32)
        self._thresholds[list(twin.model.class_ids)] = twin.settings.class_conf or twin.conf
        twin.conf = min(twin.conf, WEAKEST_SCORE)
        twin.class_conf = {key: min(own, WEAKEST_SCORE) for key, own in (twin.class_conf or {}).items()}

    def divide(self, every: Detections) -> Seen:
        passes = every.scores > self._thresholds[every.class_ids]
        found = every[passes]
        only_weak_ones_lost = (every.scores <= np.float32(self._settings.lowest_conf)).any()
        found.capped = every.capped and (len(found) >= self._settings.max_detections or not only_weak_ones_lost)
        return Seen(found, every[~passes])
