"""From feeds to results. One thread uploads the next batch while another runs this one."""

import collections
import threading
import time
from typing import Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

from yolo_edge.runtime.detections import Detections
from yolo_edge.runtime.detector import Detector
from yolo_edge.video.feeds import Captured, Feed, Status
from yolo_edge.video.worker import Worker

Taken = List[Tuple[Feed, Captured]]

_RUN_TIME_JITTER = 0.1


class Done(NamedTuple):
    feed: Feed
    captured: Captured
    found: Detections


class _Batch(NamedTuple):
    taken: Taken
    run: Callable[[], List[Detections]]
    upload_seconds_a_frame: float


class Scheduler:
    """All state is guarded by the condition that it shares with the feeds."""

    def __init__(
        self, detector: Detector, feeds: Sequence[Feed], changed: threading.Condition, stop: threading.Event
    ) -> None:
        self._detector, self._feeds, self._changed, self._stop = detector, feeds, changed, stop
        self._turns = list(feeds)  # the one that has waited longest is first
        self._uploaded: Optional[_Batch] = None
        self._upload_at = 0.0  # as time.monotonic() counts
        self._run_seconds: Dict[int, float] = {}  # by batch size
        self._done: collections.OrderedDict[object, Done] = collections.OrderedDict()
        self._uploader = Worker("upload", self._upload_batches, changed)
        self._runner = Worker("inference", self._run_batches, changed)
        self._threads: List[Worker] = []  # those that were started

    def start(self) -> None:
        with self._changed:
            if not self._threads and not self._stop.is_set():
                for thread in [self._uploader, self._runner, *(feed.reader for feed in self._feeds)]:
                    thread.start()
                    self._threads.append(thread)

    def next_done(self) -> Optional[Done]:
        """None at the end. An error of a file or of the detector is raised after the results before it."""
        with self._changed:
            self._changed.wait_for(lambda: self._done or self._runner.finished or self._stop.is_set())
            if self._stop.is_set():
                return None
            if self._done:
                self._changed.notify_all()
                return self._done.popitem(last=False)[1]
            error = self._runner.error or self._uploader.error
            self._runner.error = self._uploader.error = None
        if error is not None:
            raise error
        return None

    def status(self) -> List[Status]:
        with self._changed:
            return [feed.status() for feed in self._feeds]

    def close(self, patience: float) -> None:
        with self._changed:
            self._stop.set()
            self._changed.notify_all()
        deadline = time.monotonic() + patience
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))

    def _upload_batches(self) -> None:
        for taken in iter(self._take_batch, []):
            self._upload(taken)

    def _upload(self, taken: Taken) -> None:
        started = time.monotonic()
        run = self._detector.upload([captured.shot.image for _, captured in taken])
        with self._changed:
            self._uploaded = _Batch(taken, run, (time.monotonic() - started) / len(taken))
            self._changed.notify_all()

    def _take_batch(self) -> Taken:
        """What is ready, a frame from each source in turn. Empty at the end."""
        with self._changed:
            while not self._runner.finished and not self._stop.is_set():
                for feed in self._feeds:
                    if feed.reader.error is not None and not feed.waiting:
                        raise feed.reader.error
                if all(feed.reader.finished and not feed.waiting for feed in self._feeds):
                    break
                early = self._upload_at - time.monotonic()
                taken = self._take_turns() if self._uploaded is None and early <= 0 else []
                if taken:
                    self._changed.notify_all()
                    return taken
                self._changed.wait(early if early > 0 else None)
            return []

    def _take_turns(self) -> Taken:
        size = self._detector.model.batch
        files_may_run = sum(not done.feed.is_live for done in self._done.values()) <= size
        taken: Taken = []
        while len(taken) < size:
            feed = next((feed for feed in self._turns if feed.waiting and (feed.is_live or files_may_run)), None)
            if feed is None:
                break
            taken.append((feed, feed.waiting.popleft()))
            self._turns.remove(feed)
            self._turns.append(feed)
        return taken

    def _run_batches(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._uploaded or self._uploader.finished or self._stop.is_set())
            batch, self._uploaded = self._uploaded, None
            if batch is None or self._stop.is_set():
                return False
            started = time.monotonic()
            self._upload_at = started + self._seconds_until_upload(batch)
            self._changed.notify_all()
        detections = batch.run()
        with self._changed:
            self._run_seconds[len(detections)], self._upload_at = time.monotonic() - started, 0.0
            for (feed, captured), found in zip(batch.taken, detections):
                self._deliver(Done(feed, captured, found))
            self._changed.notify_all()
        return True

    def _seconds_until_upload(self, running: _Batch) -> float:
        """The next batch is taken just in time for the end of this one. Any earlier, it would be emptier and older."""
        run_seconds = self._run_seconds.get(len(running.taken), 0)
        upload_seconds = running.upload_seconds_a_frame * self._detector.model.batch
        return (1 - _RUN_TIME_JITTER) * run_seconds - 2 * upload_seconds

    def _deliver(self, done: Done) -> None:
        """A camera's result takes the place of its last one, if the caller has not come for that yet."""
        key = done.feed if done.feed.is_live else object()
        if key in self._done:
            done.feed.dropped += 1
        self._done[key] = done
