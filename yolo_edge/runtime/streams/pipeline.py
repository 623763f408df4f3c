"""Several sources through one Detector. Capture, inference and the caller's work each have their own thread."""

import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator, List, Optional, Sequence, Tuple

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
        excluding: Optional[Path] = None,
    ) -> None:
        with packages_explained():
            from yolo_edge.runtime.streams.opening import open_feeds

        self._detector, self._timeout = detector, timeout
        self._changed, self._stop = threading.Condition(), threading.Event()
        names = [sources] if isinstance(sources, (str, Path)) else list(sources)
        signals = self._changed, self._stop
        self.feeds, self.sources = open_feeds(names, capture, timeout, detector.model.batch, excluding, signals)
        self._turns = list(self.feeds)  # the one that has waited longest is first
        self._ready: List[Result] = []
        self._ended = False
        self._error: Optional[BaseException] = None
        self._threads: List[threading.Thread] = []

    def __iter__(self) -> Iterator[Result]:
        return self

    def __next__(self) -> Result:
        self._start()
        with self._changed:
            self._changed.wait_for(lambda: self._ready or self._ended or self._stop.is_set())
            if self._ready and not self._stop.is_set():
                self._changed.notify_all()
                return self._ready.pop(0)
            error, self._error = self._error, None
        raise StopIteration if error is None or self._stop.is_set() else error

    def status(self) -> List["Status"]:
        """Of each source, from any thread."""
        with self._changed:
            return [feed.status() for feed in self.feeds]

    def close(self) -> None:
        """From any thread, and more than once. The detector stays open."""
        with self._changed:
            self._stop.set()
            self._changed.notify_all()
        deadline = time.monotonic() + self._timeout + 1
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def __enter__(self) -> "Pipeline":
        if self._stop.is_set():
            raise YoloEdgeError("this Pipeline is closed; open a new one")
        self._start()
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def _start(self) -> None:
        with self._changed:
            if not self._threads and not self._stop.is_set():
                inference = threading.Thread(target=self._infer, name="yolo-edge inference", daemon=True)
                for thread in [inference, *(feed.thread for feed in self.feeds)]:
                    thread.start()
                    self._threads.append(thread)

    def _infer(self) -> None:
        try:
            for batch in iter(self._next_batch, []):
                found = self._detector([captured.shot.picture for _, captured in batch])
                with self._changed:
                    # One batch ahead of the caller and no more, so that results cannot grow stale in a queue.
                    self._changed.wait_for(lambda: not self._ready or self._stop.is_set())
                    self._ready = [Result(feed, captured, own) for (feed, captured), own in zip(batch, found)]
                    self._changed.notify_all()
        except Exception as error:  # raised again in the caller's thread
            self._error = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _next_batch(self) -> List[Tuple[str, "Captured"]]:
        """What is ready now, a frame from each source in turn. Empty at the end."""

        def has_news() -> bool:
            return any(feed.waiting or feed.error for feed in self.feeds) or all(feed.finished for feed in self.feeds)

        with self._changed:
            self._changed.wait_for(lambda: has_news() or self._stop.is_set())
            for feed in self.feeds:
                if feed.error is not None and not feed.waiting:
                    raise feed.error
            batch: List[Tuple[str, Captured]] = []
            while len(batch) < self._detector.model.batch and not self._stop.is_set():
                next_feed = next((feed for feed in self._turns if feed.waiting), None)
                if next_feed is None:
                    break
                batch.append((next_feed.name, next_feed.waiting.popleft()))
                self._turns.remove(next_feed)
                self._turns.append(next_feed)
            self._changed.notify_all()
            return batch
