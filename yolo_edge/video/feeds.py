"""A thread for each source. A live one keeps only its newest frame; a file waits, and so loses none."""

import collections
import contextlib
import ctypes
import logging
import sys
import threading
import time
from typing import Callable, Deque, NamedTuple, Optional

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.video.addresses import Address
from yolo_edge.video.captures.decoded import Connection
from yolo_edge.video.clocks import CameraClock
from yolo_edge.video.pixels import Loaded, loaded, source_size_of
from yolo_edge.video.sources import Shot, Shots, Source
from yolo_edge.video.worker import Worker

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 1.0
_RATE_WINDOW_SECONDS = 2.0

Reader = Callable[[threading.Event], Connection]
Check = Callable[[Source, Loaded], object]  # raises if the source's frames cannot be used


_C_LIBRARY = ctypes.CDLL(None) if sys.platform == "linux" else None


def _return_free_memory() -> None:
    """Each connection decodes on new threads, and glibc would keep what they freed in an arena for each."""
    if hasattr(_C_LIBRARY, "malloc_trim"):
        _C_LIBRARY.malloc_trim(0)  # type: ignore[union-attr]


class Status(NamedTuple):
    """The state of one source of a `Pipeline`.

    Attributes:
        source: Its name, with any password hidden.
        state: "connecting", "online", "offline" or "finished".
        rate: The frames decoded each second, over the last two seconds.
        age: The seconds since its newest frame, or None before the first.
        frames: The number of frames decoded so far.
        dropped: How many of those were replaced by a newer frame before the detector or the caller was ready.
        reason: Why it is offline.
    """

    source: str
    state: str
    rate: float
    age: Optional[float]
    frames: int
    dropped: int
    reason: str


class Captured(NamedTuple):
    shot: Shot
    wall_time: float
    monotonic_time: float


class Feed:
    """All state is guarded by the condition that the feeds share with the scheduler."""

    is_live = False

    def __init__(self, name: str, changed: threading.Condition, stop: threading.Event) -> None:
        self.name, self._changed, self._stop = name, changed, stop
        self.waiting: Deque[Captured] = collections.deque()
        self._state, self._reason, self._frames, self.dropped = "connecting", "", 0, 0
        self._arrivals: Deque[float] = collections.deque(maxlen=1000)
        self.reader = Worker("source", self._read, changed)

    def status(self) -> Status:
        now = time.monotonic()
        rate = sum(now - arrival < _RATE_WINDOW_SECONDS for arrival in self._arrivals) / _RATE_WINDOW_SECONDS
        age = now - self._arrivals[-1] if self._arrivals else None
        state = "finished" if self.reader.finished else self._state
        return Status(self.name, state, rate, age, self._frames, self.dropped, self._reason)

    def fail(self, shot: Shot, error: Exception) -> None:
        """One of its frames cannot be used, as another thread has found."""
        raise YoloEdgeError(f"{shot.source.name}: {error}") if isinstance(error, YoloEdgeError) else error

    def _read(self) -> None:
        raise NotImplementedError

    def _offer(self, shot: Shot) -> None:
        self.waiting.append(Captured(shot, time.time(), time.monotonic()))
        self._arrivals.append(self.waiting[-1].monotonic_time)
        self._state, self._reason = "online", ""
        self._frames += 1
        self._changed.notify_all()


class FileFeed(Feed):
    def __init__(
        self, name: str, shots: Shots, depth: int, changed: threading.Condition, stop: threading.Event
    ) -> None:
        super().__init__(name, changed, stop)
        self.shots, self._depth = shots, depth

    def _read(self) -> None:
        for shot in self.shots:
            with self._changed:
                self._changed.wait_for(lambda: len(self.waiting) < self._depth or self._stop.is_set())
                if self._stop.is_set():
                    return
                self._offer(shot)


class LiveFeed(Feed):
    is_live = True

    def __init__(
        self,
        source: Source,
        address: Address,
        reader: Reader,
        check: Check,
        timeout: float,
        changed: threading.Condition,
        stop: threading.Event,
    ) -> None:
        super().__init__(source.name, changed, stop)
        self._source, self._address, self._reader, self._timeout = source, address, reader, timeout
        self._check, self._started, self._clock = check, time.monotonic(), CameraClock()
        self._failure: Optional[Exception] = None

    def status(self) -> Status:
        """By the clock, because a reader can be stuck in a library for longer than the timeout."""
        status = super().status()
        silence = time.monotonic() - self._started if status.age is None else status.age
        if status.state in ("connecting", "online") and silence > self._timeout:
            return status._replace(state="offline", reason=f"no frame for {self._timeout:g} s")
        return status

    def fail(self, shot: Shot, error: Exception) -> None:
        self._failure = error

    def _read(self) -> None:
        delay = _FIRST_RETRY_SECONDS
        while not self._stop.is_set():
            before, reason = self._frames, "the stream ended or stalled"
            try:
                self._read_connection()
            except Exception as error:  # whatever one camera does, the others go on
                reason = self._address.censor(str(error))
            if self._state != "offline" and not self._stop.is_set():
                log.warning("%s is offline, and will be retried: %s", self.name, reason)
            with self._changed:
                self._state, self._reason = "offline", reason
            _return_free_memory()
            delay = _FIRST_RETRY_SECONDS if self._frames > before else min(2 * delay, _LONGEST_RETRY_SECONDS)
            self._stop.wait(delay)

    def _read_connection(self) -> None:
        self._failure = None
        with contextlib.closing(self._reader(self._stop)) as frames:
            for pixels, rate, stamp in frames:
                if self._failure is not None:
                    raise self._failure
                seconds = self._clock.seconds(stamp, rate, time.monotonic())
                if self._state != "online":  # only a camera whose frames can be used is online
                    self._check(self._source, loaded(pixels))
                    log.info("%s is online, at %dx%d", self.name, *source_size_of(loaded(pixels)))
                self._keep_newest(Shot(self._source, self._frames, pixels, rate, seconds))

    def _keep_newest(self, shot: Shot) -> None:
        with self._changed:
            self.dropped += len(self.waiting)
            self.waiting.clear()
            self._offer(shot)
