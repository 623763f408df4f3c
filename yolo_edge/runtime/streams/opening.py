"""From what the user named to feeds, each with the reader that suits it."""

import functools
import logging
import os
import re
import threading
from pathlib import Path
from typing import Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from yolo_edge.errors import YoloEdgeError
from yolo_edge.files import PathLike
from yolo_edge.runtime.sources import Shots, Source, find_sources, usable_rate, video_frames
from yolo_edge.runtime.streams import gstreamer, opencv
from yolo_edge.runtime.streams.addresses import CAPTURES, Address, hide_passwords, parse_live
from yolo_edge.runtime.streams.feeds import Feed, FileFeed, LiveFeed

log = logging.getLogger(__name__)

_MAX_VIDEO_THREADS = 16


class Opened(NamedTuple):
    feeds: List[Feed]
    sources: List[Source]


def open_feeds(
    names: Sequence[PathLike],
    capture: str,
    timeout: float,
    batch: int,
    excluding: Optional[Path],
    signals: Tuple[threading.Condition, threading.Event],
) -> Opened:
    if capture not in CAPTURES or not 0 < timeout < 1e6 or not names:
        raise YoloEdgeError(f"a pipeline needs a source, a timeout above 0, and a capture among {', '.join(CAPTURES)}")
    if capture == "gstreamer" and gstreamer.load() is None:
        raise YoloEdgeError("GStreamer is missing; install python3-gi and gstreamer1.0-plugins-base, or use opencv")
    texts = [os.fspath(name) for name in names]
    files = find_sources([text for text in texts if parse_live(text) is None], excluding)
    feeds: List[Feed] = []
    cameras: List[Source] = []
    for text in texts:
        address = parse_live(text)
        if address is not None:
            cameras.append(_camera(hide_passwords(text), cameras))
            module = gstreamer if _uses_gstreamer(address, capture, cameras[-1].name) else opencv
            feeds.append(LiveFeed(cameras[-1], functools.partial(module.frames, address, timeout), timeout, *signals))

    # Files gain from GStreamer only where it decodes in hardware.
    videos = [source for source in files if source.is_video and source.named]
    in_hardware = capture == "auto" and any(source.is_video for source in files) and gstreamer.has_element("nvvidconv")
    decode = functools.partial(_file_frames, timeout) if capture == "gstreamer" or in_hardware else video_frames
    lanes = [videos[start::_MAX_VIDEO_THREADS] for start in range(_MAX_VIDEO_THREADS)]
    for lane in filter(None, [[source for source in files if not (source.is_video and source.named)], *lanes]):
        name = lane[0].name if len(lane) == 1 else f"{len(lane)} files from {lane[0].name} on"
        feeds.append(FileFeed(name, Shots(lane, decode), 2 * batch, *signals))
    return Opened(feeds, cameras + files)


def _camera(name: str, earlier: Sequence[Source]) -> Source:
    twins = sum(source.name.partition(" #")[0] == name for source in earlier)
    name = f"{name} #{twins + 1}" if twins else name
    file = Path(re.sub(r"[^A-Za-z0-9]+", "-", name.rpartition("@")[2]).strip("-")[-100:] + ".mp4")
    return Source(Path(os.devnull), file, is_video=True, named=True, address=name)


def _uses_gstreamer(address: Address, capture: str, name: str) -> bool:
    element = {"network": "rtspsrc", "usb": "v4l2src"}.get(address.kind, "appsink")
    if capture != "opencv" and gstreamer.has_element(element):
        try:
            gstreamer.build(address)  # a pipeline that cannot be built would be retried for ever
        except YoloEdgeError as error:
            raise YoloEdgeError(f"{name}: {hide_passwords(str(error))}") from None
        log.info(
            "%s: GStreamer, decoding in %s", name, "hardware" if gstreamer.has_element("nvvidconv") else "software"
        )
        return True
    if capture == "gstreamer" or address.kind in ("csi", "gstreamer"):
        raise YoloEdgeError(f"{name} needs GStreamer; install python3-gi and gstreamer1.0-plugins-good")
    log.info("%s: OpenCV, decoding in software", name)
    return False


def _file_frames(timeout: float, path: Path) -> Iterator[Tuple[int, np.ndarray, float]]:
    try:
        decoded = gstreamer.frames(Address("file", path.resolve().as_uri()), timeout, threading.Event())
        for number, (picture, rate) in enumerate(decoded):
            yield number, picture, usable_rate(rate)
    except YoloEdgeError as error:
        raise YoloEdgeError(f"GStreamer cannot read {path} ({error}); try --capture opencv") from None
