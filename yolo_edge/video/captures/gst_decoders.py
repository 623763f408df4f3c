"""The decoder that GStreamer chose: which one it is, and the low-latency settings of a Jetson's."""

import logging
import re
from typing import Any, Iterator, Optional, Set

from yolo_edge.video.captures.frame_order import promises_order
from yolo_edge.video.captures.gst_basics import load, post_error

log = logging.getLogger(__name__)

HARDWARE_DECODER = "nvv4l2decoder"
_FULL_CLOCK, _NO_REORDERING = "enable-max-performance", "disable-dpb"
_PROFILES_WITHOUT_B_FRAMES = ("baseline", "constrained-baseline")
_CODEC_DATA = re.compile(r"codec_data=\(buffer\)([0-9a-f]+)")

# Cameras whose stream changed to one with reordering. One that announces stale parameter sets does so every time.
_mistrusted: Set[str] = set()


def _is_video_decoder(element: Any) -> bool:
    factory = element.get_factory()
    kinds = set() if factory is None else set(factory.get_metadata("klass").split("/"))
    return "Decoder" in kinds and bool(kinds & {"Video", "Image"})


def decoder_in(container: Any) -> Optional[str]:
    """Return the kind of video decoder in a running pipeline, or None if its frames need none."""
    for element in getattr(container, "children", ()):
        name = element.get_factory().get_name() if _is_video_decoder(element) else decoder_in(element)
        if name is not None:
            return name
    return None


def lower_latency(_: Any, __: Any, element: Any, camera: str) -> None:
    """Handle `deep-element-added` for a camera's pipeline. Some builds of the decoder lack either property."""
    factory = element.get_factory()
    if factory is None or factory.get_name() != HARDWARE_DECODER:
        return
    if element.find_property(_FULL_CLOCK):
        element.set_property(_FULL_CLOCK, True)
    if element.find_property(_NO_REORDERING) and camera not in _mistrusted:
        element.get_static_pad("sink").add_probe(load().PadProbeType.EVENT_DOWNSTREAM, _choose_reordering, camera)


def _choose_reordering(pad: Any, probe: Any, camera: str) -> Any:
    """The decoder reads its properties as it takes its first caps, and a probe sees those just before it does."""
    gst = load()
    if probe.get_event().type != gst.EventType.CAPS:
        return gst.PadProbeReturn.OK
    # The decoder's own caps are of a byte stream, with no parameter sets. The depayloader's have them.
    with_sets = (own for own in _pads_upstream(pad) if _codec_data(own.get_current_caps()))
    witness = next(with_sets, pad.get_peer())
    if _keeps_order(witness.get_current_caps()):
        pad.get_parent_element().set_property(_NO_REORDERING, True)
        log.debug("%s reorders no frames, so its decoder gets %s", camera, _NO_REORDERING)
        witness.add_probe(gst.PadProbeType.EVENT_DOWNSTREAM, _fail_on_reordering, camera)
    return gst.PadProbeReturn.REMOVE


def _fail_on_reordering(pad: Any, probe: Any, camera: str) -> Any:
    """A running decoder cannot be told to reorder again, so the camera needs a new connection."""
    gst, event = load(), probe.get_event()
    if event.type == gst.EventType.CAPS and not _keeps_order(event.parse_caps()):
        _mistrusted.add(camera)
        post_error(pad.get_parent_element(), "its stream changed to one whose frames may need reordering")
    return gst.PadProbeReturn.OK


def _pads_upstream(sink_pad: Any) -> Iterator[Any]:
    """Yield the source pad of each element that leads to this pad, nearest first."""
    source_pad = sink_pad and sink_pad.get_peer()
    element = source_pad and source_pad.get_parent_element()
    if element is not None:
        yield source_pad
        yield from _pads_upstream(element.get_static_pad("sink"))


def _codec_data(caps: Any) -> bytes:
    match = None if caps is None else _CODEC_DATA.search(caps.to_string())
    return bytes.fromhex(match.group(1)) if match else b""


def _keeps_order(caps: Any) -> bool:
    if caps is None:
        return False
    stream, configuration = caps.get_structure(0), _codec_data(caps)
    if configuration:
        return promises_order(stream.get_name(), configuration)
    return stream.get_name() == "video/x-h264" and stream.get_string("profile") in _PROFILES_WITHOUT_B_FRAMES
