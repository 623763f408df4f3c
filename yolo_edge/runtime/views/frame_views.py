"""What the network sees of a frame, given a region and tiles, and the way back from its answers to the frame."""

from typing import Sequence

import numpy as np

from yolo_edge.model.geometry import place
from yolo_edge.model.settings import Settings
from yolo_edge.runtime.detections import RawDetections
from yolo_edge.runtime.frames import Frame, Window
from yolo_edge.runtime.views.framing import Framing
from yolo_edge.runtime.views.merging import mend_cut_boxes, merge_views, without_small_boxes

_LOOSEST_MERGE = 0.7  # even heads that need no NMS see an object twice where tiles overlap
_UNSCALED = 1, 1


class Views:
    """`frame` goes to the backend, which gives `count` answers for it.

    `placement` is that of the source's own pixels, even if the frame was scaled down.
    """

    def __init__(self, frame: Frame, framing: Framing) -> None:
        model, self._framing = framing.model, framing
        self._resize, self._network = model.resize, (model.width, model.height)
        self._scale = framing.source_size[0] / frame.size[0], framing.source_size[1] / frame.size[1]
        self._crop, tiles = framing.windows(frame.size)
        if framing.region is not None:
            frame = frame.cropped(self._crop)
        self.frame, self.count = frame._replace(windows=tiles), len(tiles) or 1
        self._source_crop = self._crop if self._scale == _UNSCALED else framing.source_crop
        self.placement = place(self._resize, self._network, self._source_crop.size)

    def combined(self, answers: Sequence[RawDetections], settings: Settings) -> RawDetections:
        """The objects in the pixels of the source's whole frame."""
        if self.frame.windows:
            boxes, scores, classes, status = self._merged(answers, settings)
        else:
            boxes, scores, classes, status = answers[0]
            boxes = place(self._resize, self._network, self.frame.size).to_source(boxes)
        region = self._framing.region
        if region is None:
            return RawDetections(self._in_source_pixels(boxes), scores, classes, status)
        boxes = self._in_source_pixels(_moved(boxes, self._crop))
        inside = region.holds(boxes, self._framing.source_size)
        return RawDetections(boxes[inside], scores[inside], classes[inside], status)

    def _in_source_pixels(self, boxes: np.ndarray) -> np.ndarray:
        if self._scale == _UNSCALED:
            return boxes
        # The scaled crop was rounded outwards, so its boxes can reach a little past the source's.
        lowest, highest = np.tile(np.array(self._source_crop, np.float32).reshape(2, 2), 2)
        return np.clip(boxes * np.array(self._scale * 2, np.float32), lowest, highest)

    def _merged(self, answers: Sequence[RawDetections], settings: Settings) -> RawDetections:
        windows, views = self.frame.windows, []
        for window, answer in zip(windows, [without_small_boxes(answers[0]), *answers[1:]]):
            boxes = place(self._resize, self._network, window.size).to_source(answer.boxes)
            views.append(answer._replace(boxes=_moved(boxes, window)))
        mended = mend_cut_boxes(views, windows, settings)
        return merge_views([mended], settings._replace(iou=min(settings.iou, _LOOSEST_MERGE)), self._scale)


def _moved(boxes: np.ndarray, window: Window) -> np.ndarray:
    return boxes + np.array(window[:2] * 2, np.float32)
