"""The images that calibrate a model, and those held out to judge it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.evaluation.dataset import Dataset
from yolo_edge.evaluation.locate import described_images, is_description, list_images
from yolo_edge.evaluation.yolo_labels import label_file, read_yolo
from yolo_edge.video.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES, files_below, read_image, video_frames

log = logging.getLogger(__name__)

MIN_IMAGES, DEFAULT_IMAGES = 32, 256
_HELD_OUT_EVERY = 4


@dataclass(frozen=True)
class Selection:
    """Files, or frames of a video. Each pass reads them again, so that none is kept in memory."""

    files: Sequence[Path] = ()
    video: Path | None = None
    frames: Sequence[int] = ()

    def __len__(self) -> int:
        return len(self.files) + len(self.frames)

    def __iter__(self) -> Iterator[np.ndarray]:
        yield from map(read_image, self.files)
        if self.video is not None:
            wanted = set(self.frames)
            for number, frame in enumerate(video_frames(self.video, "ffmpeg", wanted=wanted.__contains__)):
                if frame is not None and number in wanted:
                    yield frame.image


@dataclass(frozen=True)
class Images:
    calibration: Selection
    held_out: Selection
    labels: Dataset | None  # of the held-out ones


def choose_images(path: Path, limit: int = DEFAULT_IMAGES) -> Images:
    """Up to `limit`, spread evenly over a folder, a list file, a dataset yaml or a video. Every fourth is held out."""
    if limit < MIN_IMAGES:
        raise YoloEdgeError(f"INT8 needs at least {MIN_IMAGES} images, so {limit} is too low a limit")
    if not path.exists():
        raise YoloEdgeError(f"{path} does not exist; give a folder, a list file, a dataset yaml or a video")
    if path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES:
        count = sum(1 for _ in video_frames(path, "ffmpeg", wanted=lambda _: False))  # a header only estimates it
        calibration, held_out = _divide(path, [stratum[0] for stratum in _strata(count, limit)])
        return Images(Selection(video=path, frames=calibration), Selection(video=path, frames=held_out), None)

    files, names = _files(path)
    chosen, broken = [], 0
    for stratum in _strata(len(files), limit):
        for index in stratum:
            if _readable(files[index]):
                chosen.append(index)
                break
            broken += 1
    if broken:
        log.warning("%s: skipped %d missing or broken images", path, broken)
    fitting, judging = ([files[index] for index in part] for part in _divide(path, chosen))
    labelled = sum(label_file(image) is not None for image in judging) > len(judging) / 2
    return Images(Selection(fitting), Selection(judging), read_yolo(path, judging, names) if labelled else None)


def _files(path: Path) -> tuple[list[Path], list[str] | None]:
    if is_description(path):
        return described_images(path, ("train", "val", "valid"), missing_ok=True)
    if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES:
        return [path], None
    files = list_images(path, missing_ok=True)
    if path.is_dir() and (stray := sum(file.suffix.lower() not in IMAGE_SUFFIXES for file in files_below(path))):
        log.info("%s: passing over %d files that are not images", path, stray)
    return files, None


def _strata(count: int, limit: int) -> list[list[int]]:
    """Equal runs of the indices, each shuffled, so that images in time order are sampled from end to end."""
    random = np.random.default_rng(0)
    return [random.permutation(run).tolist() for run in np.array_split(np.arange(count), limit) if len(run)]


def _readable(path: Path) -> bool:
    try:
        read_image(path)
    except YoloEdgeError as error:
        log.debug("%s", error)
        return False
    return True


def _divide(path: Path, chosen: list[int]) -> tuple[list[int], list[int]]:
    if len(chosen) < MIN_IMAGES:
        raise YoloEdgeError(
            f"{path} has {len(chosen)} readable images; INT8 needs at least {MIN_IMAGES} from the real scene, "
            "and does better with 100 or more"
        )
    held_out = chosen[_HELD_OUT_EVERY // 2 :: _HELD_OUT_EVERY]
    return sorted(set(chosen) - set(held_out)), held_out
