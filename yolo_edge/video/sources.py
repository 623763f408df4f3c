"""Images, folders of them, and video files, as a stream of frames."""

import logging
import os
from pathlib import Path
from typing import Callable, Iterable, Iterator, List, NamedTuple, Optional, Sequence

import numpy as np

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.runtime.views.region import Region
from yolo_edge.video.captures import ffmpeg, gstreamer
from yolo_edge.video.captures.decoded import Decoded
from yolo_edge.video.clocks import FileClock
from yolo_edge.video.images import IMAGE_SUFFIXES, animation_frames, image_kind, read_image
from yolo_edge.video.pixels import Pixels, as_bgr
from yolo_edge.video.scaling import Framer

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".avi", ".mkv", ".mov", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv", ".3gp"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".gif"),
}
_ALWAYS_STILL = {".jpg", ".jpeg", ".jfif", ".bmp", ".ppm", ".pgm", ".jp2"}


class Source(NamedTuple):
    path: Path
    label: Path  # its name below the folder that it was found in
    is_video: bool
    named: bool  # by the user, who is then owed an error rather than a skip
    address: str = ""  # of a camera, without its password
    region: Optional[Region] = None  # in place of the detector's

    @property
    def name(self) -> str:
        return self.address or str(self.path)


class Shot(NamedTuple):
    source: Source
    number: int
    pixels: Pixels
    rate: Optional[float] = None  # frames a second; None for a still
    seconds: Optional[float] = None  # from the source's first frame; None for a still

    @property
    def image(self) -> np.ndarray:
        return as_bgr(self.pixels)


def files_below(folder: Path) -> List[Path]:
    """In order, through links, each folder once, and without what file managers and notebooks leave behind."""

    def is_shown(name: str) -> bool:
        return not name.startswith((".", "__MACOSX"))

    def report(error: OSError) -> None:
        log.warning("skipped: %s: %s", error.filename, error.strerror)

    files, visited = [], set()
    for parent, folders, names in os.walk(str(folder), onerror=report, followlinks=True):
        is_new = os.path.realpath(parent) not in visited
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(filter(is_shown, folders)) if is_new else []
        files += [Path(parent, name) for name in names if is_new and is_shown(name)]
    return sorted(files)


def find_sources(names: Sequence[str], is_output: Callable[[Path], bool] = lambda _: False) -> List[Source]:
    """`is_output` knows an earlier run's results, which in a folder are not input."""
    sources = []
    for path in map(Path, names):
        if path.is_file():
            sources.append(Source(path, Path(path.name), _is_video(path), named=True))
        elif path.is_dir():
            sources += _folder_sources(path, is_output)
        else:
            raise YoloEdgeError(f"{path} does not exist; give an image, a video file, a folder or a camera")
    return sources


def _is_video(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in VIDEO_SUFFIXES or suffix in _ALWAYS_STILL:
        return suffix in VIDEO_SUFFIXES
    kind = image_kind(path) if path.is_file() else "other"
    return kind == "animation" or (kind == "other" and suffix not in IMAGE_SUFFIXES)


def _folder_sources(folder: Path, is_output: Callable[[Path], bool]) -> List[Source]:
    files = [path for path in files_below(folder) if not is_output(path)]
    media = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES]
    if not media:
        raise YoloEdgeError(f"{folder} holds no images or videos; check the path")
    if len(media) < len(files):
        log.info("%s: passing over %d files that are not images or videos", folder, len(files) - len(media))
    return [Source(path, path.relative_to(folder), _is_video(path), named=False) for path in media]


class Shots:
    """Every frame of the sources in turn. Unreadable files in folders are skipped, and counted in `skipped`."""

    def __init__(
        self,
        sources: Sequence[Source],
        capture: str = "auto",
        timeout: float = 5,
        framer_of: Callable[[Source], Optional[Framer]] = lambda _: None,
    ) -> None:
        self._sources, self._capture, self._timeout, self._framer_of = sources, capture, timeout, framer_of
        self.skipped = 0

    def __iter__(self) -> Iterator[Shot]:
        for source in self._sources:
            try:
                if source.is_video:
                    yield from self._video_shots(source)
                else:
                    yield Shot(source, 0, read_image(source.path))
            except YoloEdgeError as error:
                if source.named:
                    raise
                log.warning("skipped: %s", error)
                self.skipped += 1
        if self.skipped == len(self._sources):
            raise YoloEdgeError("none of the files could be read")

    def _video_shots(self, source: Source) -> Iterator[Shot]:
        clock = FileClock()
        frames = video_frames(source.path, self._capture, self._timeout, framer=self._framer_of(source))
        for number, (pixels, rate, stamp) in enumerate(filter(None, frames)):
            yield Shot(source, number, pixels, rate, clock.seconds(stamp, rate))


def expected_frames(sources: Sequence[Source]) -> Optional[int]:
    """For a progress bar: containers only estimate their length."""
    videos = [source.path for source in sources if source.is_video]
    if videos and not ffmpeg.is_installed():
        return None
    return len(sources) + sum(max(ffmpeg.declared_frames(path), 1) - 1 for path in videos)


def video_frames(
    path: Path,
    capture: str = "auto",
    timeout: float = 5,
    wanted: Callable[[int], bool] = lambda _: True,
    framer: Optional[Framer] = None,
) -> Iterable[Optional[Decoded]]:
    """Every frame of a file. None may stand for one that is not wanted. With a `framer`, hardware may scale them."""
    if image_kind(path) == "animation":
        return animation_frames(path)
    if capture == "gstreamer" or (capture == "auto" and not ffmpeg.is_installed()):
        return gstreamer.file_frames(path, timeout, framer)
    if capture == "auto" and gstreamer.decodes_in_hardware():
        return _in_hardware_if_possible(path, timeout, framer)
    return ffmpeg.file_frames(path, wanted)


def _in_hardware_if_possible(path: Path, timeout: float, framer: Optional[Framer]) -> Iterator[Optional[Decoded]]:
    """FFmpeg knows more formats, and goes on after more kinds of damage."""
    given = 0
    try:
        for frame in gstreamer.file_frames(path, timeout, framer):
            given += 1
            yield frame
    except YoloEdgeError as error:
        log.info("going on with FFmpeg: %s", error)
        rest = enumerate(ffmpeg.file_frames(path, lambda number: number >= given))
        yield from (frame for number, frame in rest if number >= given)
