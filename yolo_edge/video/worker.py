"""The threads of a pipeline."""

import os
import queue
import threading
from typing import Callable, Optional, Sequence

from yolo_edge.video.pixels import Pending


class Worker(threading.Thread):
    """Announces its end on the pipeline's condition, and keeps any error to be raised in the caller's thread."""

    def __init__(self, role: str, work: Callable[[], None], changed: threading.Condition) -> None:
        super().__init__(target=work, name=f"yolo-edge {role}", daemon=True)
        self._changed = changed
        self.finished = False
        self.error: Optional[Exception] = None

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            self.error = error
        finally:
            with self._changed:
                self.finished = True
                self._changed.notify_all()


class Fetchers:
    """Threads that fetch a batch's later frames from their decoders, while the calling thread fetches the first."""

    def __init__(self, most_frames: int, changed: threading.Condition) -> None:
        self._waiting: queue.Queue[Optional[Pending]] = queue.Queue()
        count = min(most_frames, os.cpu_count() or 1) - 1
        self.threads = [Worker("fetch", self._fetch, changed) for _ in range(count)]

    def begin(self, frames: Sequence[Pending]) -> None:
        for pending in reversed(frames[1:] if self.threads else []):
            self._waiting.put(pending)

    def close(self) -> None:
        for _ in self.threads:
            self._waiting.put(None)

    def _fetch(self) -> None:
        for pending in iter(self._waiting.get, None):
            pending.settle()
