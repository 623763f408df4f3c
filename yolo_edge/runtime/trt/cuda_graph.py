"""Replaying GPU work as one CUDA graph launch."""

import contextlib
from typing import Any, Callable, List, Optional

from yolo_edge.plugins.library import Library


def batch_sizes(largest: int) -> List[int]:
    """Those that get a graph: 1, 2, 3, 4, 6, 8, 12 and so on. Another runs as the next, with under a third idle."""
    steps = {factor << power for factor in (1, 3) for power in range(largest.bit_length())}
    return sorted({step for step in steps if step < largest} | {largest})


class Replay:
    """Work that is enqueued plainly once, as TensorRT requires, and then captured. Each call launches the graph."""

    def __init__(self, library: Library, stream: Any, enqueue: Callable[[], None]) -> None:
        self._library, self._stream, self._enqueue = library, stream.handle, enqueue
        self._graph: Optional[int] = None
        enqueue()
        stream.synchronize()
        self._capture()

    @property
    def captured(self) -> bool:
        return self._graph is not None

    def __call__(self) -> None:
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
