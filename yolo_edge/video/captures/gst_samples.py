"""From a decoder's samples to pixels, only for the frames that are asked for.

A converter in the decoder's own pipeline would work on every frame. So it has a pipeline of its own, which gets one
sample at a time.
"""

import threading
import time
import weakref
from typing import Any, Optional

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.runtime.frames import Nv12
from yolo_edge.runtime.views.framing import Scaled, Size
from yolo_edge.video.captures import gst_memory
from yolo_edge.video.captures.gst_basics import SINK, launch, load, puller, raise_any_error, shut_down
from yolo_edge.video.captures.gst_memory import Layout
from yolo_edge.video.pixels import Image, Loaded, Orientation, Pending, copy_as_nv12
from yolo_edge.video.scaling import NV12_STEPS, Framer, scaled_size

HARDWARE_CONVERTER = "nvvidconv"
_BILINEAR = "interpolation-method=1"  # as the detector itself resizes. The default is the nearest pixel.
_SUBSAMPLED = ("NV12", "I420")
_BGRX = "video/x-raw,format=BGRx"
_NV12 = "video/x-raw,format=NV12,colorimetry=bt601"  # what the hardware makes, though it would not say so


class Samples:
    """The frames of one connection. Close this before their pipeline stops.

    With a `framer`, frames in the hardware's memory are scaled down as far as its framing allows.
    """

    def __init__(self, timeout: float, framer: Optional[Framer]) -> None:
        self._timeout, self._framer = timeout, framer
        self._lent: weakref.WeakSet[Pending] = weakref.WeakSet()
        self._converter: Optional[_Converter] = None
        self._converting = threading.Lock()

    def lend(self, sample: Any, orientation: Orientation) -> Pending:
        pending = Pending(lambda: self._fetch(sample, orientation))
        self._lent.add(pending)
        return pending

    def close(self) -> None:
        """A hardware decoder's or a camera's buffers end with its pipeline, so frames that still wait are fetched."""
        for pending in list(self._lent):
            pending.settle()
        self._close_converter()

    def _fetch(self, sample: Any, orientation: Orientation) -> Loaded:
        caps = sample.get_caps()
        layout = gst_memory.layout_of(caps)
        if gst_memory.is_in_hardware(caps):
            return self._from_hardware(sample, layout, orientation)
        return orientation.upright(self._from_ordinary_memory(sample, layout))

    def _from_hardware(self, sample: Any, layout: Layout, orientation: Orientation) -> Loaded:
        whole, is_sideways = (layout.width, layout.height), orientation.quarters % 2 == 1
        framing = self._framer and self._framer(whole[::-1] if is_sideways else whole)
        size = framing and scaled_size(framing, is_sideways)
        if framing is None or size is None:
            elements = f"{HARDWARE_CONVERTER} ! {_hardware_output(layout, whole)}"
            return orientation.upright(self._converted(sample, elements))
        elements = f"{HARDWARE_CONVERTER} {_BILINEAR} ! {_hardware_output(layout, size)}"
        return Scaled(orientation.upright(self._converted(sample, elements)), framing)

    def _from_ordinary_memory(self, sample: Any, layout: Layout) -> Image:
        is_even = layout.width % 2 == layout.height % 2 == 0
        if layout.format in gst_memory.PLANES and (is_even or layout.format not in _SUBSAMPLED):
            return _copied(sample, gst_memory.with_own_padding(layout, sample.get_buffer()))
        return self._converted(sample, f"videoconvert ! {_BGRX}")  # L4T 32's hardware refuses ordinary memory

    def _converted(self, sample: Any, elements: str) -> Image:
        with self._converting:
            if self._converter is None or not self._converter.is_for(sample.get_caps(), elements):
                self._close_converter()
                self._converter = _Converter(sample.get_caps(), elements)
            return _in_place(self._converter.convert(sample, self._timeout))

    def _close_converter(self) -> None:
        if self._converter is not None:
            self._converter.close()
            self._converter = None


def _hardware_output(layout: Layout, size: Size) -> str:
    """Return the caps to ask of the hardware converter."""
    as_nv12 = layout.format in _SUBSAMPLED and all(side % step == 0 for side, step in zip(size, NV12_STEPS))
    return f"{_NV12 if as_nv12 else _BGRX},width={size[0]},height={size[1]}"


def _copied(sample: Any, layout: Layout) -> Image:
    """A decoder has few buffers, and would stall if results kept them."""
    first, *chroma = gst_memory.planes_in(gst_memory.map_bytes(sample), layout)
    return copy_as_nv12(first, chroma, layout.coding) if chroma else first.copy()


def _in_place(sample: Any) -> Image:
    """A converter makes as many buffers as it needs, so its output is the copy.

    It has no padding, whatever the buffer says: the hardware converter passes on its input's description.
    """
    layout, content = gst_memory.layout_of(sample.get_caps()), gst_memory.map_bytes(sample)
    first, *chroma = gst_memory.planes_in(content, layout)
    return Nv12(content[: first.size * 3 // 2].reshape(-1, layout.width)) if chroma else first


class _Converter:
    def __init__(self, caps: Any, elements: str) -> None:
        self._caps, self._elements = caps, elements
        self._pipeline = launch(f"appsrc name=samples format=time ! {elements} ! {SINK} sync=false")
        self._source = self._pipeline.get_by_name("samples")
        self._source.set_property("caps", caps)
        self._pull = puller(self._pipeline.get_by_name("frames"))
        self._pipeline.set_state(load().State.PLAYING)

    def is_for(self, caps: Any, elements: str) -> bool:
        return elements == self._elements and self._caps.is_equal(caps)

    def convert(self, sample: Any, timeout: float) -> Any:
        self._source.emit("push-buffer", sample.get_buffer())
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            converted = self._pull()
            raise_any_error(self._pipeline.get_bus())
            if converted is not None:
                return converted
        raise YoloEdgeError(f"a frame was not converted in {timeout:g} s")

    def close(self) -> None:
        shut_down(self._pipeline)
