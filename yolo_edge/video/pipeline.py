"""Several sources through one Detector. Capture, upload, inference and the caller's work each have their own thread."""

import logging
import threading
import time
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterator, List, Optional, Sequence, Union

import numpy as np

from yolo_edge.base.errors import YoloEdgeError, packages_explained
from yolo_edge.base.files import PathLike
from yolo_edge.runtime.detector import Detector
from yolo_edge.video.tracking.tracker import Tracker

if TYPE_CHECKING:
    from yolo_edge.video.feeds import Status
    from yolo_edge.video.scheduler import Done

log = logging.getLogger(__name__)


class Result:
    """A frame and what was found in it. Nothing here is overwritten by a later frame.

    Attributes:
        found: The frame's `Detections`.
        source: The name of the camera or file, with any password hidden.
        number: The frame's number in its source, from 0. A gap means that frames were dropped.
        captured_at: When the frame was decoded, as `time.time()` counts.
        seconds: The frame's time in its video, or since its camera's first frame. It is None for an image.
        reused: Whether `skip_still` kept the network from running, so that `found` has an earlier frame's boxes.
        region: The `Region` in which objects were looked for, or None.
    """

    def __init__(self, done: "Done", has_image: bool = True) -> None:
        captured, shot = done.captured, done.captured.shot
        self.feed, self.shot, self.found = done.feed.name, shot, done.found
        self.source, self.number, self.seconds = shot.source.name, shot.number, shot.seconds
        self.captured_at, self._monotonic_time = captured.wall_time, captured.monotonic_time
        self.reused, self.region = done.reused, done.region
        self._has_image = has_image
        self._image: Optional[np.ndarray] = None

    @property
    def age(self) -> float:
        """Seconds since the frame was decoded."""
        return time.monotonic() - self._monotonic_time

    @property
    def image(self) -> np.ndarray:
        """The frame, as a BGR array. It is converted when it is first asked for.

        Reading it raises `YoloEdgeError` if the pipeline was opened with `images=False`.
        """
        if not self._has_image:
            raise YoloEdgeError("this result has no image, because its Pipeline was opened with images=False")
        if self._image is None:
            self._image = self.shot.image
        return self._image

    @property
    def picture(self) -> np.ndarray:
        """Another name for `image`."""
        return self.image


class Pipeline:
    """Runs one `Detector` on several sources, and yields a `Result` for each frame that it took.

    Files give every frame. Cameras give their newest frame, and are opened again when they fail. The iteration ends
    when every source has ended, which a camera never does.

    Args:
        detector: The model to run. Its batch size is the number of frames that can run together.
        sources: Cameras' addresses, videos, images or folders.
        timeout: After this many seconds without a frame, a camera is opened again.
        capture: The library that reads video: "gstreamer", "ffmpeg", or "auto" for the best one installed.
        excluding: A function that is called with each path in a folder, and returns True for those to skip.
        track: Whether to give objects ids, with a `Tracker` for each video and camera. For other settings than the
            default ones, pass a function that returns a new `Tracker`.
        skip_still: Whether to run the network only when the image has changed, and at least every two seconds.
        regions: A list with a `Region`, or its corners, for each source. None stands for the detector's `region`.
        images: Whether results have an `image`. Without it, a Jetson scales frames down in hardware, so that far fewer
            bytes pass through the CPU. Boxes are in the source's own pixels either way.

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
        track: Union[bool, Callable[[], Tracker]] = False,
        skip_still: bool = False,
        regions: Optional[Sequence[Any]] = None,
        images: bool = True,
    ) -> None:
        with packages_explained():
            from yolo_edge.video.looking import Looker
            from yolo_edge.video.opening import open_feeds
            from yolo_edge.video.scheduler import Scheduler
            from yolo_edge.video.watch import Watch

        names = [sources] if isinstance(sources, (str, Path)) else list(sources)
        signals = threading.Condition(), threading.Event()
        is_output = excluding or (lambda _: False)
        new_tracker, self._has_images = _tracker_maker(track), bool(images)
        looker = Looker(detector, wants_weak_boxes=bool(track), may_scale=not images)
        self.feeds, self.sources = open_feeds(names, regions, capture, timeout, looker, is_output, signals)
        if (track or skip_still) and not all(source.is_video for source in self.sources):
            log.warning("images have no order in time, so they are neither tracked nor skipped; make a video of them")
        self._scheduler = Scheduler(looker, {feed: Watch(new_tracker, skip_still) for feed in self.feeds}, *signals)
        # Also with the last reference and at exit, where a thread left in a decoder would abort the process.
        self._close = weakref.finalize(self, self._scheduler.close, timeout + 1)

    def __iter__(self) -> Iterator[Result]:
        return self

    def __next__(self) -> Result:
        self._scheduler.start()
        done = self._scheduler.next_done()
        if done is None:
            raise StopIteration
        return Result(done, self._has_images)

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


def _tracker_maker(track: Any) -> Optional[Callable[[], Tracker]]:
    if isinstance(track, Tracker):
        raise YoloEdgeError("each source needs its own Tracker; pass track=True, or track=lambda: Tracker(...)")
    if not track:
        return None
    return track if callable(track) else Tracker
