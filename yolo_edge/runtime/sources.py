"""Pictures, folders of them, and video files, as a stream of frames."""

import logging
from pathlib import Path
from typing import Callable, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import cv2
import numpy as np

from yolo_edge.errors import YoloEdgeError

log = logging.getLogger(__name__)

PICTURE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".jp2", ".jfif"}
VIDEO_SUFFIXES = {".mp4", ".m4v", ".avi", ".mkv", ".mov", ".webm", ".mpg", ".mpeg", ".ts", ".wmv", ".flv", ".h264"}
_DEFAULT_RATE = 30.0

Frames = Iterator[Tuple[int, np.ndarray, float]]  # number, picture and frame rate


class Source(NamedTuple):
    path: Path
    label: Path  # its name below the folder that it was found in
    is_video: bool
    named: bool  # by the user, who is then owed an error rather than a skip
    address: str = ""  # of a camera, without its password

    @property
    def name(self) -> str:
        return self.address or str(self.path)


class Shot(NamedTuple):
    source: Source
    number: int
    picture: np.ndarray
    rate: Optional[float]  # frames a second; None for a still


def files_below(folder: Path) -> List[Path]:
    """In order, without what file managers and notebooks leave behind."""
    paths = sorted(path for path in folder.rglob("*") if not path.is_dir())
    return [p for p in paths if not any(part.startswith((".", "__MACOSX")) for part in p.relative_to(folder).parts)]


def find_sources(names: Sequence[str], excluding: Optional[Path] = None) -> List[Source]:
    """`excluding` is an output folder, whose earlier results are not input."""
    sources = []
    for path in map(Path, names):
        if path.is_file():
            is_picture = path.suffix.lower() in PICTURE_SUFFIXES or cv2.haveImageReader(str(path))
            sources.append(Source(path, Path(path.name), not is_picture, named=True))
        elif path.is_dir():
            sources += _folder_sources(path, excluding)
        else:
            raise YoloEdgeError(f"{path} does not exist; give a picture, a video file, a folder or a camera")
    return sources


def _folder_sources(folder: Path, excluding: Optional[Path]) -> List[Source]:
    files = files_below(folder)
    if excluding is not None and folder.resolve() in excluding.resolve().parents:
        files = [path for path in files if excluding.resolve() not in path.resolve().parents]
    media = [path for path in files if path.suffix.lower() in PICTURE_SUFFIXES | VIDEO_SUFFIXES]
    if not media:
        raise YoloEdgeError(f"{folder} holds no pictures or videos; check the path")
    if len(media) < len(files):
        log.info("%s: passing over %d files that are not pictures or videos", folder, len(files) - len(media))
    return [Source(p, p.relative_to(folder), p.suffix.lower() in VIDEO_SUFFIXES, named=False) for p in media]


def read_picture(path: Path) -> np.ndarray:
    """As BGR, turned as its EXIF data says."""
    try:
        content = np.fromfile(str(path), np.uint8)
        picture = cv2.imdecode(content, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH) if len(content) else None
    except (OSError, cv2.error):
        picture = None
    if picture is None:
        raise YoloEdgeError(f"{path} is not a picture that OpenCV can read; it may be damaged")
    if picture.dtype == np.uint16 and picture.max() >= 1 << 14:
        return (picture // 256).astype(np.uint8)
    if picture.dtype != np.uint8:  # 12-bit and thermal data would come out nearly black
        raise YoloEdgeError(f"{path} holds {picture.dtype} values up to {picture.max()}; scale it to 8 bits first")
    return picture


class Shots:
    """Every frame of the sources in turn. Unreadable files in folders are skipped, and counted in `skipped`."""

    def __init__(self, sources: Sequence[Source], decode: Optional[Callable[[Path], Frames]] = None) -> None:
        self._sources, self._decode = sources, decode or video_frames
        self.skipped = 0

    def __iter__(self) -> Iterator[Shot]:
        for source in self._sources:
            try:
                frames = self._decode(source.path) if source.is_video else [(0, read_picture(source.path), None)]
                yield from (Shot(source, *frame) for frame in frames)
            except YoloEdgeError as error:
                if source.named:
                    raise
                log.warning("skipped: %s", error)
                self.skipped += 1
        if self.skipped == len(self._sources):
            raise YoloEdgeError("none of the files could be read")


def expected_frames(sources: Sequence[Source]) -> int:
    """For a progress bar: containers only estimate their length."""
    videos = (_open_video(source.path) for source in sources if source.is_video)
    return len(sources) + sum(max(int(video.get(cv2.CAP_PROP_FRAME_COUNT)), 1) - 1 for video in videos)


def usable_rate(rate: Optional[float]) -> float:
    """Cameras report 0 and 90000 too."""
    return rate if rate and 0 < rate <= 1000 else _DEFAULT_RATE


def _open_video(path: Path) -> "cv2.VideoCapture":
    # Absolute, and to FFmpeg alone, so that no file name is taken for a protocol or a GStreamer pipeline.
    return cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)


def video_frames(path: Path, wanted: Callable[[int], bool] = lambda _: True) -> Frames:
    """Each wanted frame of a file, with its number and the frame rate."""
    video, number = _open_video(path), 0
    try:
        rate = video.get(cv2.CAP_PROP_FPS)
        while video.grab():
            if wanted(number):
                yield number, video.retrieve()[1], usable_rate(rate)
            number += 1
        if not number:
            raise YoloEdgeError(f"{path} is not a picture or a video that OpenCV can read; it may be damaged")
        declared = video.get(cv2.CAP_PROP_FRAME_COUNT)
        if number < 0.95 * declared - 2:
            log.warning("%s ended after %d of its %d frames; it may be cut short", path, number, declared)
    finally:
        video.release()
