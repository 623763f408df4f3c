"""Several sources through one Detector. Capture, upload, inference and the caller's work each have their own thread."""

import threading
import time
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterator, List, Optional, Sequence

import numpy as np

from yolo_edge.base.errors import YoloEdgeError, packages_explained
from yolo_edge.base.files import PathLike
from yolo_edge.runtime.detections import Detections
from yolo_edge.runtime.detector import Detector

if TYPE_CHECKING:
    from yolo_edge.video.feeds import Captured, Status


class Result:
    """A frame and what was found in it. Nothing here is overwritten by a later frame.

    Attributes:
        found: The frame's `Detections`.
        source: The name of the camera or file, with any password hidden.
        number: The frame's number in its source, from 0. A gap means that frames were dropped.
        captured_at: When the frame was decoded, as `time.time()` counts.
    """

    def __init__(self, feed: str, captured: "Captured", found: Detections) -> None:
        self.feed, self.shot, self.found = feed, captured.shot, found
        self.source, self.number = captured.shot.source.name, captured.shot.number
        self.captured_at = captured.wall_time
        self._monotonic_time, self._image = captured.monotonic_time, captured.shot.image

    @property
    def age(self) -> float:
        """Seconds since the frame was decoded."""
        return time.monotonic() - self._monotonic_time

    @property
    def image(self) -> np.ndarray:
        """The frame, as a BGR array."""
        if self._image.shape[2] == 4:  # GStreamer gives BGRx, which is converted only if someone asks
            import cv2

            self._image = cv2.cvtColor(self._image, cv2.COLOR_BGRA2BGR)
        return self._image

    @property
    def picture(self) -> np.ndarray:
        """Another name for `image`."""
        return self.image


class Pipeline:
    """Runs one `Detector` on several sources, and yields a `Result` for each frame that it ran.

    Files give every frame. Cameras give their newest frame, and are opened again when they fail. The iteration ends
    when every source has ended, which a camera never does.

    Args:
        detector: The model to run. Its batch size is the number of frames that can run together.
        sources: Cameras' addresses, videos, images or folders.
        timeout: After this many seconds without a frame, a camera is opened again.
        capture: The library that reads video: "gstreamer", "ffmpeg", or "auto" for the best one installed.
        excluding: A function that is called with each path in a folder, and returns True for those to skip.

    Example:
        >>> with Pipeline(Detector("shapes.onnx"), ["examples/shapes/scene.jpg"]) as pipeline:
        ...     for result in pipeline:
        ...         print(result.source, result.number, result.found.names)
        examples/shapes/scene.jpg 0 ['circle', 'circle', 'square', 'square', 'triangle']
    """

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
            from yolo_edge.video.opening import open_feeds
            from yolo_edge.video.scheduler import Scheduler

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
        """Return the `Status` of each source. This method is thread-safe."""
        return self._scheduler.status()

    def close(self) -> None:
        """Stop the sources. Any thread can call this, and more than once. The detector stays open."""
        self._close()

    def __enter__(self) -> "Pipeline":
        if not self._close.alive:
            raise YoloEdgeError("this Pipeline is closed; open a new one")
        self._scheduler.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
