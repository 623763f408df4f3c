"""Frames in, boxes out."""

import os
import threading
import weakref
from pathlib import Path
from typing import Any, Callable, Dict, Generic, List, Optional, Sequence, Tuple, TypeVar, Union, overload

import numpy as np

from yolo_edge.base.errors import YoloEdgeError, packages_explained
from yolo_edge.base.files import PathLike
from yolo_edge.model import description
from yolo_edge.model.geometry import PaddingNotice, place
from yolo_edge.model.settings import NOT_FINITE, Settings
from yolo_edge.model.spec import Nms
from yolo_edge.runtime.backend import Backend
from yolo_edge.runtime.detections import Detections, RawDetections
from yolo_edge.runtime.frames import Frame, Nv12, as_frame

Value = TypeVar("Value")


class _Setting(Generic[Value]):
    """An attribute of a Detector that is checked as it is set, and holds from the next call on."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, detector: Optional["Detector"], _: type) -> Value:
        return self if detector is None else detector._choices[self._name]  # type: ignore[return-value]

    def __set__(self, detector: "Detector", value: Value) -> None:
        detector._choose(**{**detector._choices, self._name: value})


class Detector:
    """Finds objects in frames: with a `.trt` engine on TensorRT, or with an `.onnx` export on ONNX Runtime.

    It is thread-safe; calls are serialised by a lock. Every argument but `path` is also an attribute that can be set
    at any time. No setting needs a new engine.

    Args:
        path: An engine or an export, with its `.json` description beside it.
        conf: The score that an object must exceed, from 0 to 1.
        iou: The NMS threshold, from 0 to 1.
        nms: "iou" or "diou". None means the model's own rule.
        beta: The exponent of DIoU-NMS. Given alone, it selects DIoU.
        multi_label: Whether a box can have several classes. None means what the model's framework does.
        agnostic: Whether boxes of different classes suppress each other.
        max_detections: The most objects in a frame, up to 1,000.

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
        *("_backend", "_choices", "_class_ids", "_padding_notice", "_process", "_release", "_settings"),
        *("_run_lock", "_upload_lock"),
    )

    conf = _Setting[float]()
    iou = _Setting[float]()
    nms = _Setting[Optional[str]]()
    beta = _Setting[Optional[float]]()
    multi_label = _Setting[Optional[bool]]()
    agnostic = _Setting[bool]()
    max_detections = _Setting[int]()

    def __init__(
        self,
        path: PathLike,
        conf: float = 0.25,
        iou: float = 0.45,
        *,
        nms: Optional[str] = None,
        beta: Optional[float] = None,
        multi_label: Optional[bool] = None,
        agnostic: bool = False,
        max_detections: int = 300,
    ) -> None:
        self.path = Path(path)
        content, described = description.load(self.path)
        self.model, self.engine, self.precision = described.model, described.engine, described.precision
        self.names, self.sha256 = self.model.names, described.sha256
        labels = {"multi_label": multi_label, "agnostic": agnostic}
        self._choose(conf=conf, iou=iou, nms=nms, beta=beta, max_detections=max_detections, **labels)
        self._class_ids = np.array(self.model.class_ids, np.int32)
        self._backend = _open_backend(self.path, content, described)
        self.backend_name, self.uses_cuda_graphs = self._backend.name, self._backend.uses_cuda_graphs
        self._padding_notice = PaddingNotice()
        self._run_lock, self._upload_lock = locks = threading.Lock(), threading.Lock()
        self._process = os.getpid()
        self._release = weakref.finalize(self, _close_backend, self._backend, locks, self._process)

    @property
    def settings(self) -> Settings:
        """The thresholds and the NMS rule in use, with the model's defaults filled in."""
        return self._settings

    @overload
    def __call__(self, frames: Union[np.ndarray, Nv12]) -> Detections: ...

    @overload
    def __call__(self, frames: Union[List[Any], Tuple[Any, ...]]) -> List[Detections]: ...

    def __call__(self, frames: Any) -> Union[Detections, List[Detections]]:
        """Find the objects in a frame, or in each of a list of frames.

        Args:
            frames: A uint8 array of BGR, BGRx or grey pixels, an `Nv12`, or a list of any number of those.
                On TensorRT a frame may be in device memory, as an object with `__cuda_array_interface__`.

        Returns:
            `Detections`, or a list of them for a list.
        """
        if isinstance(frames, (list, tuple)):
            return self._detect([as_frame(frame) for frame in frames]) if frames else []
        return self._detect([as_frame(frames)])[0]

    def upload(self, frames: Sequence[Any]) -> Callable[[], List[Detections]]:
        """Start to upload one batch to the GPU, even while another thread runs a batch.

        Args:
            frames: No more frames than the model's batch size. Do not change them until they have run.

        Returns:
            A function that runs the batch, and returns the `Detections` of each frame.
        """
        batch = [as_frame(frame) for frame in frames]
        if not 0 < len(batch) <= self.model.batch:
            raise YoloEdgeError(f"a batch holds 1 to {self.model.batch} frames, not {len(batch)}")
        uploaded = self._use_backend(self._upload_lock, self._backend.upload, batch)

        def run() -> List[Detections]:
            answers = self._use_backend(self._run_lock, self._backend.run, uploaded, self._settings)
            return list(map(self._in_source_pixels, answers, batch))

        return run

    def time_stages(self, frames: Sequence[Any]) -> Dict[str, float]:
        """Run one batch of frames a stage at a time, and return each stage's milliseconds."""
        batch = [as_frame(frame) for frame in frames[: self.model.batch]]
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

    def _choose(self, **choices: Any) -> None:
        """A wrong choice changes nothing."""
        rule: Nms = self.model.nms.replaced(choices["nms"], choices["beta"])
        if choices["multi_label"] is not None:
            rule = rule._replace(multi_label=choices["multi_label"])
        self._settings = rule.settings(choices["conf"], choices["iou"], choices["agnostic"], choices["max_detections"])
        self._choices = choices

    def _use_backend(self, lock: threading.Lock, method: Callable[..., Value], *arguments: Any) -> Value:
        if os.getpid() != self._process:  # before the lock, which a fork can leave held
            raise YoloEdgeError("a Detector cannot be used after a fork; open a new one in the child process")
        with lock:
            if not self._release.alive:
                raise YoloEdgeError("this Detector is closed; open a new one")
            return method(*arguments)

    def _detect(self, frames: List[Frame]) -> List[Detections]:
        answers = self._use_backend(self._run_lock, self._backend.detect, frames, self._settings)
        return list(map(self._in_source_pixels, answers, frames))

    def _in_source_pixels(self, found: RawDetections, frame: Frame) -> Detections:
        if found.status & NOT_FINITE:
            fix = "build it in FP32" if self.precision != "fp32" else "check its weights"
            raise YoloEdgeError(f"{self.path} gave NaN or infinity for this frame; {fix}")
        model = self.model
        spot = place(model.resize, (model.width, model.height), frame.size)
        self._padding_notice.see(spot)
        boxes = spot.to_source(found.boxes)
        return Detections(boxes, found.scores, self._class_ids[found.classes], self.names, bool(found.status))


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
