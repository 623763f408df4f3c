"""From what the user named to feeds, each with the reader that suits it."""

import functools
import logging
import os
import re
import threading
from pathlib import Path
from typing import Any, Callable, List, NamedTuple, Optional, Sequence, Tuple

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.files import PathLike
from yolo_edge.base.text_files import may_hold_secret
from yolo_edge.runtime.views.region import Region, as_region
from yolo_edge.video.addresses import CAPTURES, HIDDEN, Address, parse_live
from yolo_edge.video.captures import ffmpeg, gstreamer
from yolo_edge.video.feeds import Feed, FileFeed, LiveFeed, Reader
from yolo_edge.video.looking import Looker
from yolo_edge.video.scaling import Framer
from yolo_edge.video.sources import Shots, Source, find_sources

log = logging.getLogger(__name__)

_MAX_VIDEO_THREADS = 16


class Opened(NamedTuple):
    feeds: List[Feed]
    sources: List[Source]


def open_feeds(
    names: Sequence[PathLike],
    regions: Optional[Sequence[Any]],
    capture: str,
    timeout: float,
    looker: Looker,
    is_output: Callable[[Path], bool],
    signals: Tuple[threading.Condition, threading.Event],
) -> Opened:
    if capture not in CAPTURES or not 0 < timeout < 1e6 or not names:
        raise YoloEdgeError(f"a pipeline needs a source, a timeout above 0, and a capture among {', '.join(CAPTURES)}")
    if capture == "gstreamer":
        gstreamer.require()
    elif capture != "auto" and not ffmpeg.is_installed():
        raise YoloEdgeError("FFmpeg needs PyAV, and so Python 3.8; leave out the choice of capture to use GStreamer")
    texts = [os.fspath(name) for name in names]
    named = list(zip(texts, _parse_all(texts), _parse_regions(regions, len(texts))))
    files = [
        source._replace(region=region)
        for text, address, region in named
        if address is None
        for source in find_sources([text], is_output)
    ]
    feeds: List[Feed] = []
    cameras: List[Source] = []
    for _, address, region in named:
        if address is not None:
            cameras.append(_camera(address.shown, cameras)._replace(region=region))
            reader = _reader(address, capture, timeout, looker.framer(cameras[-1]))
            feeds.append(LiveFeed(cameras[-1], address, reader, looker.outlook, timeout, *signals))

    videos = [source for source in files if source.is_video and source.named]
    lanes = [videos[start::_MAX_VIDEO_THREADS] for start in range(_MAX_VIDEO_THREADS)]
    for lane in filter(None, [[source for source in files if not (source.is_video and source.named)], *lanes]):
        name = lane[0].name if len(lane) == 1 else f"{len(lane)} files from {lane[0].name} on"
        feeds.append(FileFeed(name, Shots(lane, capture, timeout, looker.framer), 2 * looker.batch, *signals))
    return Opened(feeds, cameras + files)


def _parse_all(texts: Sequence[str]) -> List[Optional[Address]]:
    """A faulty source is named by its number, since there is no telling which part of it is a password."""
    addresses: List[Optional[Address]] = []
    for number, text in enumerate(texts, 1):
        try:
            address = parse_live(text)
        except YoloEdgeError as error:
            raise YoloEdgeError(f"source {number} cannot be used: {error}") from None
        # A shell splits an unquoted password at its spaces.
        follows_secret = bool(addresses and addresses[-1] and HIDDEN in addresses[-1].shown)
        if address is None and not os.path.exists(text) and (follows_secret or "@" in text or may_hold_secret(text)):
            raise YoloEdgeError(f"source {number} is no file, and no address such as rtsp://USER:PASSWORD@HOST/PATH")
        addresses.append(address)
    return addresses


def _parse_regions(regions: Optional[Sequence[Any]], count: int) -> List[Optional[Region]]:
    if regions is None:
        return [None] * count
    if not isinstance(regions, (list, tuple)) or len(regions) != count:
        raise YoloEdgeError(f"regions must be a list with a region or None for each of the {count} sources")
    return list(map(as_region, regions))


def _camera(name: str, earlier: Sequence[Source]) -> Source:
    twins = sum(source.name.partition(" #")[0] == name for source in earlier)
    name = f"{name} #{twins + 1}" if twins else name
    file = Path(re.sub(r"[^A-Za-z0-9]+", "-", name.rpartition("@")[2]).strip("-")[-100:] + ".mp4")
    return Source(Path(os.devnull), file, is_video=True, named=True, address=name)


def _reader(address: Address, capture: str, timeout: float, framer: Optional[Framer]) -> Reader:
    if _uses_gstreamer(address, capture):
        return functools.partial(gstreamer.frames, address, timeout, framer=framer)
    return functools.partial(ffmpeg.frames, address, timeout)


def _uses_gstreamer(address: Address, capture: str) -> bool:
    is_http = address.location.startswith("http")
    element = {"network": "souphttpsrc" if is_http else "rtspsrc", "usb": "v4l2src"}.get(address.kind, "appsink")
    if capture in ("auto", "gstreamer") and gstreamer.has_element(element):
        try:
            gstreamer.build(address)  # a pipeline that cannot be built would be retried for ever
        except YoloEdgeError as error:
            raise YoloEdgeError(f"{address.shown}: {address.censor(str(error))}") from None
        log.info("%s: GStreamer", address.shown)
        return True
    if capture == "gstreamer" or address.kind in ("csi", "gstreamer") or not ffmpeg.is_installed():
        raise YoloEdgeError(f"{address.shown} needs GStreamer; install python3-gi and gstreamer1.0-plugins-good")
    log.info("%s: FFmpeg, decoding in software", address.shown)
    return False
