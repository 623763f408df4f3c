"""Loading GStreamer, building and stopping a pipeline, and taking samples from its end."""

import ctypes
import functools
import logging
import sys
import threading
from typing import Any, Callable

from yolo_edge.base.errors import YoloEdgeError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_STOP_SECONDS = 2.0
# Its last sample would keep one more buffer from the decoder's pool.
SINK = "appsink name=frames max-buffers=1 enable-last-sample=false"


@functools.lru_cache(maxsize=None)
def load() -> Any:
    """The Gst module, or None without PyGObject or GStreamer's base plugins."""
    # GStreamer brings libunwind. Unless GCC's unwinder is ahead of it, a later library's C++ exception aborts Python.
    ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
    try:
        import gi

        gi.require_version("Gst", "1.0")
        from gi.repository import Gst
    except (ImportError, ValueError):
        return None
    Gst.init([])
    return Gst if Gst.ElementFactory.find("appsink") else None


def launch(description: str) -> Any:
    try:
        return load().parse_launch(description)
    except Exception as error:  # GLib.Error
        raise YoloEdgeError(f"GStreamer cannot build the pipeline: {getattr(error, 'message', error)}") from None


def shut_down(pipeline: Any) -> None:
    """Stop a pipeline, or abandon it after a wait. After a damaged first frame, JetPack 4's decoder never stops."""
    if sys.is_finalizing():  # No other thread can run Python any more, so any wait for one would be endless.
        return
    stopper = threading.Thread(target=pipeline.set_state, args=(load().State.NULL,), name="yolo-edge stop", daemon=True)
    try:
        stopper.start()
    except RuntimeError:  # Python 3.12 refuses new threads from the first exit handler on.
        pipeline.set_state(load().State.NULL)
        return
    stopper.join(_STOP_SECONDS)
    if stopper.is_alive():
        log.warning("GStreamer did not stop a pipeline in %g s, so its memory may stay in use", _STOP_SECONDS)


def puller(sink: Any) -> Callable[[], Any]:
    """A function that gives the next sample, or None after a short wait.

    The sink is never asked to wait: JetPack 4's PyGObject holds the GIL in `emit`, which would stop every other thread.
    """
    changed, flow_ok = threading.Event(), load().FlowReturn.OK

    def on_sample(_: Any) -> Any:
        changed.set()
        return flow_ok

    def pull() -> Any:
        changed.clear()
        sample = sink.emit("try-pull-sample", 0)
        if sample is None and changed.wait(_POLL_SECONDS):
            sample = sink.emit("try-pull-sample", 0)
        return sample

    sink.set_property("emit-signals", True)
    sink.connect("new-sample", on_sample)
    sink.connect("eos", lambda _: changed.set())
    return pull


def post_error(element: Any, text: str) -> None:
    """From one of GStreamer's threads, make `raise_any_error` raise."""
    from gi.repository import GLib

    element.post_message(load().Message.new_error(element, GLib.Error(text), text))


def raise_any_error(bus: Any) -> None:
    failure = bus.pop_filtered(load().MessageType.ERROR)  # which also drops the other messages
    if failure is not None:
        raise YoloEdgeError(failure.parse_error()[0].message)
