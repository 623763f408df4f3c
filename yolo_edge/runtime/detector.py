"""Frames in, boxes out."""

import itertools
import os
import threading
import types
import weakref
from pathlib import Path
from typing import Any, Callable, Dict, Generic, List, Mapping, Optional, Sequence, Tuple, TypeVar, Union, overload

import numpy as np

from yolo_edge.base.errors import StaleEngineError, YoloEdgeError, packages_explained
from yolo_edge.base.files import PathLike
from yolo_edge.model import description
from yolo_edge.model.classes import ClassKey, as_class_keys, class_thresholds
from yolo_edge.model.geometry import PaddingNotice, ShrinkNotice
from yolo_edge.model.settings import NOT_FINITE, Settings
from yolo_edge.model.spec import Nms
from yolo_edge.model.staleness import refusal
from yolo_edge.runtime.backend import Backend
from yolo_edge.runtime.detections import Detections, RawDetections
from yolo_edge.runtime.frames import Nv12, as_frame
from yolo_edge.runtime.views.frame_views import Views
from yolo_edge.runtime.views.framing import Framing, Scaled
from yolo_edge.runtime.views.region import Region, as_region
from yolo_edge.runtime.views.tiles import Tiles, as_tiles

Value = TypeVar("Value")


def _read_only(class_conf: Any) -> Mapping[Any, float]:
    if not isinstance(class_conf, Mapping):
        raise YoloEdgeError(f'class_conf is a dictionary such as {{"person": 0.4}}, not {class_conf!r}')
    return types.MappingProxyType(dict(class_conf))


# Forms that cannot change in place, which the detector would not notice.
_KEPT_AS: Dict[str, Callable[[Any], Any]] = {
    "classes": as_class_keys,
    "class_conf": _read_only,
    "region": as_region,
    "tiles": as_tiles,
}


class _Setting(Generic[Value]):
    """An attribute of a Detector that is checked as it is set, and holds from the next call on."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, detector: Optional["Detector"], _: type) -> Value:
        return self if detector is None else detector._choices[self._name]  # type: ignore[return-value]

    def __set__(self, detector: "Detector", value: Value) -> None:
        detector._choose(**{self._name: value})


class Detector:
    """Finds objects in frames: with a `.trt` engine on TensorRT, or with an `.onnx` export on ONNX Runtime.

    It is thread-safe; calls are serialised by a lock. Every argument but `path` is also an attribute that can be set
    at any time. No setting needs a new engine.

    Args:
        path: An engine or an export, with its `.json` description beside it.
        conf: The score that an object must exceed, from 0 to 1.
        iou: The NMS threshold, from 0 to 1. None means 0.45.
        nms: "iou" or "diou". None means the model's own rule.
        beta: The exponent of DIoU-NMS. Given alone, it selects DIoU.
        multi_label: Whether a box can have several classes. None means what the model's framework does.
        agnostic: Whether boxes of different classes suppress each other.
        max_detections: The most objects in a frame, or with tiles in each tile, up to 1,000.
        classes: The names or numbers of the only classes to report. The others do not count towards the limit.
        class_conf: Thresholds in place of `conf` for some classes, by name or number, such as `{"person": 0.4}`.
        region: A `Region`, or its corners. The network sees only its bounding box, and objects outside it are dropped.
        tiles: "auto", or columns and rows as "3x2" or (3, 2). Overlapping tiles then run as well as the whole frame.

    Attributes:
        names: The names of all the classes that the model was trained on.
        backend_name: The library and the device that run the model.
        precision: "fp32", "fp16" or "int8".
        uses_cuda_graphs: Whether each batch is one CUDA graph launch.

    Raises:
        YoloEdgeError: If a file or an argument is wrong, or this machine cannot run the file.

    Example:
        >>> with Detector("shapes.onnx", conf=0.25) as detector:
        ...     print(detector(cv2.imread("examples/shapes/scene.jpg")).names)
        ...     detector.conf = 0.9
        ...     print(detector(cv2.imread("examples/shapes/scene.jpg")).names)
        ['circle', 'circle', 'square', 'square', 'triangle']
        ['circle', 'circle', 'square', 'square']
    """

    # Without slots, a misspelt `detector.confidence = 0.5` would pass in silence.
    __slots__ = (
        *("backend_name", "engine", "model", "names", "path", "precision", "sha256", "uses_cuda_graphs", "__weakref__"),
        *("_backend", "_choices", "_class_ids", "_described", "_padding_notice", "_process", "_release", "_settings"),
        *("_run_lock", "_shrink_notice", "_upload_lock"),
    )

    conf = _Setting[float]()
    iou = _Setting[float]()
    nms = _Setting[Optional[str]]()
    beta = _Setting[Optional[float]]()
    multi_label = _Setting[Optional[bool]]()
    agnostic = _Setting[bool]()
    max_detections = _Setting[int]()
    classes = _Setting[Optional[Sequence[ClassKey]]]()
    class_conf = _Setting[Optional[Mapping[Any, float]]]()
    region = _Setting[Optional[Region]]()
    tiles = _Setting[Optional[Tiles]]()

    def __init__(
        self,
        path: PathLike,
        conf: float = 0.25,
        iou: Optional[float] = None,
        *,
        nms: Optional[str] = None,
        beta: Optional[float] = None,
        multi_label: Optional[bool] = None,
        agnostic: bool = False,
        max_detections: int = 300,
        classes: Union[Sequence[ClassKey], ClassKey, None] = None,
        class_conf: Optional[Mapping[Any, float]] = None,
        region: Any = None,
        tiles: Optional[Tiles] = None,
    ) -> None:
        self.path = Path(path)
        content, described = description.load(self.path)
        self.model, self.engine, self.precision = described.model, described.engine, described.precision
        self.names, self.sha256, self._described = self.model.names, described.sha256, described
        self._choices: Dict[str, Any] = {}
        rule = {"iou": iou, "nms": nms, "beta": beta, "multi_label": multi_label, "agnostic": agnostic}
        scene = {"classes": classes, "class_conf": class_conf, "region": region, "tiles": tiles}
        self._choose(conf=conf, max_detections=max_detections, **rule, **scene)
        self._class_ids = np.array(self.model.class_ids, np.int32)
        self._backend = _open_backend(self.path, content, described)
        self.backend_name, self.uses_cuda_graphs = self._backend.name, self._backend.uses_cuda_graphs
        self._padding_notice, self._shrink_notice = PaddingNotice(), ShrinkNotice()
        self._run_lock, self._upload_lock = locks = threading.Lock(), threading.Lock()
        self._process = os.getpid()
        self._release = weakref.finalize(self, _close_backend, self._backend, locks, self._process)

    @property
    def settings(self) -> Settings:
        """The thresholds and the NMS rule in use, with the model's defaults filled in."""
        return self._settings

    @overload
    def __call__(self, frames: Union[np.ndarray, Nv12], regions: Any = None) -> Detections: ...

    @overload
    def __call__(self, frames: Union[List[Any], Tuple[Any, ...]], regions: Any = None) -> List[Detections]: ...

    def __call__(self, frames: Any, regions: Any = None) -> Union[Detections, List[Detections]]:
        """Find the objects in a frame, or in each of a list of frames.

        Args:
            frames: A uint8 array of BGR, BGRx or grey pixels, an `Nv12`, or a list of any number of those.
                On TensorRT a frame may be in device memory, as an object with `__cuda_array_interface__`.
            regions: The frame's region, or a list with one for each frame. None stands for the detector's `region`.

        Returns:
            `Detections`, or a list of them for a list.
        """
        if isinstance(frames, (list, tuple)):
            return self._detect(self._views(frames, regions)) if frames else []
        return self._detect([self._views_of(frames, regions)])[0]

    def upload(self, frames: Sequence[Any], regions: Optional[Sequence[Any]] = None) -> Callable[[], List[Detections]]:
        """Start to upload one batch to the GPU, even while another thread runs a batch.

        Args:
            frames: No more frames than the model's batch size. Do not change them until they have run.
            regions: One for each frame. None stands for the detector's `region`.

        Returns:
            A function that runs the batch, and returns the `Detections` of each frame.
        """
        batch = self._views(frames, regions)
        if not 0 < len(batch) <= self.model.batch:
            raise YoloEdgeError(f"a batch holds 1 to {self.model.batch} frames, not {len(batch)}")
        uploaded = self._use_backend(self._upload_lock, self._backend.upload, [views.frame for views in batch])

        def run() -> List[Detections]:
            return self._run(self._backend.run, uploaded, batch)

        return run

    def time_stages(self, frames: Sequence[Any]) -> Dict[str, float]:
        """Run one batch of frames a stage at a time, and return each stage's milliseconds."""
        size = self.model.batch
        batch = [view for views in self._views(frames[:size], None) for view in views.frame.views()][:size]
        return self._use_backend(self._run_lock, self._backend.time_stages, batch, self._settings)

    def time_layers(self, frames: Sequence[Any]) -> Dict[str, float]:
        """Return the milliseconds of each layer of an engine. TensorRT's profiler stays attached afterwards."""
        self.time_stages(frames)
        return self._use_backend(self._run_lock, self._backend.time_layers)

    def gpu_bytes(self) -> Optional[int]:
        """Return how far the GPU's free memory has fallen since the detector opened, or None on ONNX Runtime."""
        return self._use_backend(self._run_lock, self._backend.gpu_bytes)

    def close(self) -> None:
        """Free the model's memory. Leaving a `with` block does this too, and closing twice is safe."""
        self._release()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def _choose(self, **changes: Any) -> None:
        """A wrong choice changes nothing."""
        choices = {**self._choices, **changes}
        for name, kept_as in _KEPT_AS.items():
            if changes.get(name) is not None:
                choices[name] = kept_as(changes[name])
        rule: Nms = self.model.nms.replaced(choices["nms"], choices["beta"])
        if choices["multi_label"] is not None:
            rule = rule._replace(multi_label=choices["multi_label"])
        if "iou" in changes:
            choices["iou"] = rule.chosen_iou(changes["iou"])
        settings = rule.settings(choices["conf"], choices["iou"], choices["agnostic"], choices["max_detections"])
        class_conf = class_thresholds(self.model, settings.conf, choices["classes"], choices["class_conf"])
        self._settings, self._choices = settings._replace(class_conf=class_conf), choices

    def _use_backend(self, lock: threading.Lock, method: Callable[..., Value], *arguments: Any) -> Value:
        if os.getpid() != self._process:  # before the lock, which a fork can leave held
            raise YoloEdgeError("a Detector cannot be used after a fork; open a new one in the child process")
        with lock:
            if not self._release.alive:
                raise YoloEdgeError("this Detector is closed; open a new one")
            try:
                return method(*arguments)
            except StaleEngineError as error:
                raise refusal(self.path, self._described, error) from None

    def _views(self, frames: Sequence[Any], regions: Any) -> List[Views]:
        if regions is None:
            regions = [None] * len(frames)
        if not isinstance(regions, (list, tuple, np.ndarray)) or len(regions) != len(frames):
            raise YoloEdgeError(f"regions must be a list with a region or None for each of the {len(frames)} frames")
        return list(map(self._views_of, frames, regions))

    def _views_of(self, image: Any, region: Any) -> Views:
        if isinstance(image, Scaled):
            frame, framing = as_frame(image.image), image.framing
        else:
            frame = as_frame(image)
            framing = Framing(self.model, frame.size, as_region(region) or self.region, self.tiles)
        views = Views(frame, framing)
        if views.count == 1:
            self._padding_notice.see(views.placement)
        if framing.tiles is None:
            self._shrink_notice.see(views.placement)
        return views

    def _detect(self, batch: List[Views]) -> List[Detections]:
        return self._run(self._backend.detect, [views.frame for views in batch], batch)

    def _run(self, method: Callable[..., List[RawDetections]], frames: Any, batch: List[Views]) -> List[Detections]:
        settings = self._settings
        answers = iter(self._use_backend(self._run_lock, method, frames, settings))
        return [self._detections(views, list(itertools.islice(answers, views.count)), settings) for views in batch]

    def _detections(self, views: Views, answers: List[RawDetections], settings: Settings) -> Detections:
        if any(answer.status & NOT_FINITE for answer in answers):
            fix = "build it in FP32" if self.precision != "fp32" else "check its weights"
            raise YoloEdgeError(f"{self.path} gave NaN or infinity for this frame; {fix}")
        boxes, scores, classes, status = views.combined(answers, settings)
        return Detections(boxes, scores, self._class_ids[classes], self.names, bool(status))


def _open_backend(path: Path, content: bytes, described: description.Description) -> Backend:
    with packages_explained():
        if described.engine is None:
            from yolo_edge.runtime.ort.backend import OrtBackend

            return OrtBackend(content, described.model)
        from yolo_edge.runtime.trt.backend import open_engine

        return open_engine(path, content, described)


def _close_backend(backend: Backend, locks: Tuple[threading.Lock, threading.Lock], process: int) -> None:
    if os.getpid() == process:  # a forked child must leave its parent's GPU resources alone
        with locks[0], locks[1]:
            backend.close()
