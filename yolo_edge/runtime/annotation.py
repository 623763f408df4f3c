"""Saving pictures and videos with their boxes drawn on."""

import colorsys
import contextlib
from pathlib import Path
from typing import Dict, Sequence, Tuple

import cv2
import numpy as np

from yolo_edge.errors import YoloEdgeError
from yolo_edge.files import replacing, require_writable
from yolo_edge.runtime.detections import Detections
from yolo_edge.runtime.sources import PICTURE_SUFFIXES, VIDEO_SUFFIXES, Source
from yolo_edge.runtime.streams.pipeline import Result

_CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}


def draw(picture: np.ndarray, found: Detections) -> np.ndarray:
    canvas = picture.copy()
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


def _targets(sources: Sequence[Source], out: Path) -> Dict[Source, Path]:
    suffix = out.suffix.lower()
    if suffix in PICTURE_SUFFIXES | VIDEO_SUFFIXES and not out.is_dir():
        if len(sources) > 1:
            raise YoloEdgeError(f"{out} is one file, but there are {len(sources)} sources; save to a folder")
        if suffix not in (_CODECS if sources[0].is_video else PICTURE_SUFFIXES):
            raise YoloEdgeError(
                f"cannot save {sources[0].name} as {suffix}; use {'.mp4' if sources[0].is_video else '.jpg'}"
            )
        return {sources[0]: out}
    targets: Dict[Path, Source] = {}
    for source in sources:
        keeps_suffix = source.label.suffix.lower() in (_CODECS if source.is_video else PICTURE_SUFFIXES)
        wanted = out / (source.label if keeps_suffix else f"{source.label}{'.mp4' if source.is_video else '.jpg'}")
        target, number = wanted, 1
        while targets.setdefault(target, source) != source:
            number += 1
            target = wanted.with_name(f"{wanted.stem}-{number}{wanted.suffix}")
    return {source: target for target, source in targets.items()}


class Annotator:
    """Writes to one file, or to a folder with a file for each source. Never over a source."""

    def __init__(self, sources: Sequence[Source], out: Path) -> None:
        self._targets = _targets(sources, out)
        originals = {source.path.resolve() for source in sources}
        for target in self._targets.values():
            if target.resolve() in originals:
                raise YoloEdgeError(f"saving would replace {target}, which is a source; save somewhere else")
        require_writable(next(iter(self._targets.values())))
        self._recordings: Dict[str, _Recording] = {}  # a feed gives one video at a time

    def write(self, result: Result) -> None:
        canvas, target, rate = draw(result.picture, result.found), self._targets[result.shot.source], result.shot.rate
        if result.feed in self._recordings and self._recordings[result.feed].target != target:
            self._recordings.pop(result.feed).close()
        if rate is None:
            suffix = ".jpg" if target.suffix.lower() == ".jfif" else target.suffix
            with replacing(target) as draft:
                draft.write_bytes(cv2.imencode(suffix, canvas)[1].tobytes())
            return
        if result.feed not in self._recordings:
            self._recordings[result.feed] = _Recording(target, rate, (canvas.shape[1], canvas.shape[0]))
        self._recordings[result.feed].write(canvas)

    def close(self) -> None:
        """Finish the open videos, which stay playable even if they are incomplete."""
        while self._recordings:
            self._recordings.popitem()[1].close()


class _Recording:
    def __init__(self, target: Path, rate: float, size: Tuple[int, int]) -> None:
        self.target, self._size = target, size
        with contextlib.ExitStack() as scope:
            draft = scope.enter_context(replacing(target))
            codec = int.from_bytes(_CODECS[target.suffix.lower()].encode(), "little")
            self._writer = cv2.VideoWriter(str(draft.resolve()), cv2.CAP_FFMPEG, codec, rate, size)
            if not self._writer.isOpened():
                raise YoloEdgeError(f"this OpenCV cannot write {target}; try .avi")
            scope.callback(self._writer.release)
            self.close = scope.pop_all().close

    def write(self, canvas: np.ndarray) -> None:
        """OpenCV would silently drop a frame of another size."""
        self._writer.write(canvas if canvas.shape[1::-1] == self._size else cv2.resize(canvas, self._size))


def show(result: Result) -> bool:
    """In a window for each feed. False once the user has pressed q or Escape."""
    try:
        cv2.imshow(result.feed, draw(result.picture, result.found))
        return cv2.waitKey(1) not in (ord("q"), 27)
    except cv2.error:
        raise YoloEdgeError("this OpenCV has no windows; install opencv-python in place of the headless one") from None
