"""Saving images and videos with their boxes drawn on. Each file bears a mark, and only such files are replaced."""

import collections
import contextlib
import logging
import os
from pathlib import Path
from typing import Dict, Sequence, Set

import cv2
import numpy as np

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.files import replacing, require_writable
from yolo_edge.base.outputs import Growing, Inputs, marked, numbered, require_replaceable
from yolo_edge.video.annotation import draw
from yolo_edge.video.encoders import CONTAINERS, open_encoder
from yolo_edge.video.images import IMAGE_SUFFIXES
from yolo_edge.video.pipeline import Result
from yolo_edge.video.pixels import loaded, source_size_of
from yolo_edge.video.sources import VIDEO_SUFFIXES, Shot, Source

log = logging.getLogger(__name__)

_ANNOTATED, _RECORDED = "annotated by yolo-edge", "recorded by yolo-edge"
_ANNOTATION = marked("an earlier result of --save", _ANNOTATED.encode())
_RECORDING = marked("a recording", _RECORDED.encode())
# Decoders stop before it. It is shaped as a box, for JPEG 2000's, which does not.
_IMAGE_TRAILER = (8 + len(_ANNOTATED)).to_bytes(4, "big") + b"free" + _ANNOTATED.encode()
_SHORTEST_STEP_SECONDS = 0.001


def is_earlier_result(path: Path, out: Path) -> bool:
    within = os.path.join(os.path.realpath(str(path)), "").startswith(os.path.join(os.path.realpath(str(out)), ""))
    return within and path.is_file() and (_ANNOTATION.recognises(path) or _RECORDING.recognises(path))


def _targets(sources: Sequence[Source], out: Path) -> Dict[Source, Path]:
    suffix = out.suffix.lower()
    if suffix in IMAGE_SUFFIXES | VIDEO_SUFFIXES and not out.is_dir():
        if len(sources) > 1:
            raise YoloEdgeError(f"{out} is one file, but there are {len(sources)} sources; save to a folder")
        if suffix not in (CONTAINERS if sources[0].is_video else IMAGE_SUFFIXES):
            raise YoloEdgeError(
                f"cannot save {sources[0].name} as {suffix}; use {'.mp4' if sources[0].is_video else '.jpg'}"
            )
        return {sources[0]: out}
    targets: Dict[Source, Path] = {}
    taken: Set[Path] = set()
    uses: Dict[Path, int] = collections.Counter()
    for source in dict.fromkeys(sources):
        keeps_suffix = source.label.suffix.lower() in (CONTAINERS if source.is_video else IMAGE_SUFFIXES)
        usual_suffix = ".mp4" if source.is_video else ".jpg"
        wanted = out / (source.label if keeps_suffix else f"{source.label}{usual_suffix}")
        uses[wanted] += 1
        while numbered(wanted, uses[wanted]) in taken:
            uses[wanted] += 1
        targets[source] = numbered(wanted, uses[wanted])
        taken.add(targets[source])
    return targets


class Saver:
    """Writes to one file, or to a folder with a file for each source."""

    def __init__(self, sources: Sequence[Source], out: Path, inputs: Inputs) -> None:
        self._targets, self._inputs = _targets(sources, out), inputs
        for source, target in self._targets.items():
            if not source.address:  # a camera's recording takes a free name
                require_replaceable(target, _ANNOTATION, inputs)
        require_writable(next(iter(self._targets.values())))
        self._videos: Dict[str, _Video] = {}  # a feed gives one video at a time

    def write(self, result: Result) -> None:
        canvas, shot = draw(result), result.shot
        target = self._targets[shot.source]
        if result.feed in self._videos and shot.number == 0:
            self._videos.pop(result.feed).close(complete=True)
        if shot.seconds is None:
            _save_image(canvas, target)
            return
        if result.feed not in self._videos:
            self._videos[result.feed] = _Video(target, shot, self._inputs)
        self._videos[result.feed].write(canvas, shot.seconds)

    def close(self, complete: bool) -> None:
        """Finish every open video, which plays even if it is incomplete."""
        with contextlib.ExitStack() as closing:
            while self._videos:
                closing.callback(self._videos.popitem()[1].close, complete)


def _save_image(canvas: np.ndarray, target: Path) -> None:
    suffix = ".jpg" if target.suffix.lower() == ".jfif" else target.suffix.lower()
    pixels = cv2.cvtColor(canvas, cv2.COLOR_BGR2GRAY) if suffix == ".pgm" else canvas
    try:
        encoded, content = cv2.imencode(suffix, pixels)
    except cv2.error:
        encoded = False
    if not encoded:
        raise YoloEdgeError(f"OpenCV cannot write {target} in this format, or at this size; save it as .png")
    with replacing(target) as draft:
        draft.write_bytes(content.tobytes() + _IMAGE_TRAILER)


class _Video:
    """Frames keep their times, so it plays at the source's real rate even where frames were dropped."""

    def __init__(self, target: Path, first: Shot, inputs: Inputs) -> None:
        assert first.rate is not None and first.seconds is not None
        is_live, (width, height) = bool(first.source.address), source_size_of(loaded(first.pixels))
        self._target, self._size = target, (width + width % 2, height + height % 2)
        self._file = Growing.new(target) if is_live else Growing.replacing(target, _ANNOTATION, inputs)
        self._encoder = open_encoder(self._file.path, self._size, first.rate, _RECORDED if is_live else _ANNOTATED)
        self._start, self._seconds = first.seconds, -_SHORTEST_STEP_SECONDS
        if is_live:
            log.info("recording %s to %s", first.source.name, self._file.path)

    def write(self, canvas: np.ndarray, source_seconds: float) -> None:
        self._seconds = max(source_seconds - self._start, self._seconds + _SHORTEST_STEP_SECONDS)
        self._encoder.write(self._fitted(canvas), self._seconds)

    def close(self, complete: bool) -> None:
        finished = False
        try:
            self._encoder.close()
            finished = complete
        finally:
            partial = self._file.finish(finished)
            if partial is not None:
                log.warning("%s is as it was; this run's frames are in %s", self._target, partial)

    def _fitted(self, canvas: np.ndarray) -> np.ndarray:
        """H.264 needs even sides, and a camera may return at another resolution."""
        height, width = canvas.shape[:2]
        even = (
            cv2.copyMakeBorder(canvas, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
            if (height | width) & 1
            else canvas
        )
        return even if even.shape[1::-1] == self._size else cv2.resize(even, self._size)
