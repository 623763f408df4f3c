"""Several sources through one Detector. Capture, upload, inference and the caller's work each have their own thread."""

import threading
import time
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterator, List, Optional, Sequence

import numpy as np

from yolo_edge.errors import YoloEdgeError, packages_explained
from yolo_edge.files import PathLike
from yolo_edge.runtime.detections import Detections
from yolo_edge.runtime.detector import Detector

if TYPE_CHECKING:
    from yolo_edge.runtime.streams.feeds import Captured, Status


class Result:
    """A frame and what was found in it. Nothing here is overwritten by a later frame."""

    def __init__(self, feed: str, captured: "Captured", found: Detections) -> None:
        self.feed, self.shot, self.found = feed, captured.shot, found
        self.source, self.number = captured.shot.source.name, captured.shot.number
        self.captured_at = captured.wall_time  # when it was decoded, as time.time() counts
        self._monotonic_time, self._picture = captured.monotonic_time, captured.shot.picture

    @property
    def age(self) -> float:
        """Seconds since the frame was decoded."""
        return time.monotonic() - self._monotonic_time

    @property
    def picture(self) -> np.ndarray:
        """As BGR. GStreamer gives BGRx, which is converted only if someone asks."""
        if self._picture.shape[2] == 4:
            import cv2

            self._picture = cv2.cvtColor(self._picture, cv2.COLOR_BGRA2BGR)
        return self._picture


class Pipeline:
    """Iterate it for results. It ends when every source has, which a camera never does."""

    def __init__(
        self,
        detector: Detector,
        sources: Sequence[PathLike],
        *,
        timeout: float = 5,
        capture: str = "auto",
        excluding: Optional[Callable[[Path], bool]] = None,
    ) -> None:
        with packages_explained():
            from yolo_edge.runtime.streams.opening import open_feeds
            from yolo_edge.runtime.streams.scheduler import Scheduler

        names = [sources] if isinstance(sources, (str, Path)) else list(sources)
        signals = threading.Condition(), threading.Event()
        is_output = excluding or (lambda _: False)
        self.feeds, self.sources = open_feeds(names, capture, timeout, detector.model.batch, is_output, signals)
        self._scheduler = Scheduler(detector, self.feeds, *signals)
        # Also with the last reference and at exit, where a thread left in a decoder would abort the process.
        self._close = weakref.finalize(self, self._scheduler.close, timeout + 1)

    def __iter__(self) -> Iterator[Result]:
        return self

    def __next__(self) -> Result:
        self._scheduler.start()
        done = self._scheduler.next_done()
        if done is None:
            raise StopIteration
        return Result(done.feed.name, done.captured, done.found)

    def status(self) -> List["Status"]:
        """Of each source, from any thread."""
        return self._scheduler.status()

    def close(self) -> None:
        """From any thread, and more than once. The detector stays open."""
        self._close()

    def __enter__(self) -> "Pipeline":
        if not self._close.alive:
            raise YoloEdgeError("this Pipeline is closed; open a new one")
        self._scheduler.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
