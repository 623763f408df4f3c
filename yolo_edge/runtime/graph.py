"""Replaying GPU work as one CUDA graph launch."""

import contextlib
import logging
from typing import Callable, Optional

from yolo_edge.plugins.library import Library

log = logging.getLogger(__name__)


class Replay:
    """Work that is enqueued plainly the first time, as TensorRT requires, and as a graph from then on."""

    def __init__(self, library: Library, stream: int, enqueue: Callable[[], None]) -> None:
        self._library, self._stream, self._enqueue = library, stream, enqueue
        self._graph: Optional[int] = None
        self._runs = 0

    def __call__(self) -> None:
        self._runs += 1
        if self._runs == 2:
            self._capture()
        if self._graph is None:
            self._enqueue()
        else:
            self._library.launch_graph(self._graph, self._stream)

    def close(self) -> None:
        if self._graph is not None:
            self._library.destroy_graph(self._graph)
            self._graph = None

    def _capture(self) -> None:
        complete = False
        self._library.begin_capture(self._stream)
        try:
            with contextlib.suppress(Exception):  # a real fault comes back from the plain launch that follows
                self._enqueue()
                complete = True
        finally:
            self._graph = self._library.end_capture(self._stream)
            if not complete:
                self.close()
        if self._graph is None:
            log.warning("this engine cannot be captured in a CUDA graph, so each frame takes many launches")
