"""Frames in, boxes out."""

import os
import threading
import weakref
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple, Union, overload

import numpy as np

from yolo_edge.errors import YoloEdgeError, packages_explained
from yolo_edge.files import PathLike
from yolo_edge.plugins.structs import MAX_DETECTIONS, NOT_FINITE, Settings
from yolo_edge.runtime import description
from yolo_edge.runtime.backend import Backend
from yolo_edge.runtime.detections import Detections, Found
from yolo_edge.runtime.frames import Frame, Nv12, as_frame
from yolo_edge.runtime.geometry import PaddingNotice, place
from yolo_edge.runtime.model import NMS_KINDS, Model


class Detector:
    """Runs a .trt engine on TensorRT, or an .onnx export on ONNX Runtime. Any thread may call it.

    `nms`, `beta` and `multi_label` default to what the model's own framework does.
    """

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
        self.model, self.engine = described.model, described.engine
        self.names, self.sha256 = self.model.names, described.sha256
        self.precision = self.engine.precision if self.engine else "int8" if self.model.int8 else "fp32"
        rule = with_nms(self.model, nms, beta).default_settings()
        multi_label = rule.multi_label if multi_label is None else multi_label
        self.settings = checked(Settings(conf, iou, rule.beta, multi_label, agnostic, max_detections))
        self._class_ids = np.array(self.model.class_ids, np.int32)
        self._backend = _open_backend(self.path, content, described)
        self.backend_name, self.uses_cuda_graphs = self._backend.name, self._backend.uses_cuda_graphs
        self._padding_notice = PaddingNotice()
        self._run_lock, self._upload_lock = locks = threading.Lock(), threading.Lock()
        self._process = os.getpid()
        self._release = weakref.finalize(self, _close_backend, self._backend, locks, self._process)

    @overload
    def __call__(self, frames: Union[np.ndarray, Nv12]) -> Detections: ...

    @overload
    def __call__(self, frames: Union[List[Any], Tuple[Any, ...]]) -> List[Detections]: ...

    def __call__(self, frames: Any) -> Union[Detections, List[Detections]]:
        """The objects in a BGR, BGRx, grey or NV12 frame. A list of frames gives a list of results."""
        if isinstance(frames, (list, tuple)):
            return self._detect([as_frame(frame) for frame in frames]) if frames else []
        return self._detect([as_frame(frames)])[0]

    def upload(self, pictures: Sequence[Any]) -> Callable[[], List[Detections]]:
        """Start up to one batch on its way to the GPU, even while another runs. Call the result to run it."""
        frames = [as_frame(picture) for picture in pictures]
        if not 0 < len(frames) <= self.model.batch:
            raise YoloEdgeError(f"a batch holds 1 to {self.model.batch} frames, not {len(frames)}")
        with self._turn(self._upload_lock):
            uploaded = self._open().upload(frames)

        def run() -> List[Detections]:
            with self._turn(self._run_lock):
                answers = self._open().run(uploaded, self.settings)
            return list(map(self._in_source_pixels, answers, frames))

        return run

    def time_stages(self, frames: Sequence[Any]) -> Dict[str, float]:
        """Milliseconds in each stage for one batch of frames."""
        batch = [as_frame(frame) for frame in frames[: self.model.batch]]
        with self._turn(self._run_lock):
            return self._open().time_stages(batch, self.settings)

    def time_layers(self, frames: Sequence[Any]) -> Dict[str, float]:
        """Milliseconds in each of an engine's layers, by TensorRT's profiler, which then stays attached."""
        self.time_stages(frames)
        with self._turn(self._run_lock):
            return self._open().time_layers()

    def gpu_bytes(self) -> Optional[int]:
        """How far the GPU's free memory has fallen since this was opened; None on ONNX Runtime."""
        with self._turn(self._run_lock):
            return self._open().gpu_bytes()

    def close(self) -> None:
        self._release()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def _turn(self, lock: threading.Lock) -> threading.Lock:
        if os.getpid() != self._process:  # before the lock, which a fork can leave held
            raise YoloEdgeError("a Detector cannot be used after a fork; open a new one in the child process")
        return lock

    def _open(self) -> Backend:
        if not self._release.alive:
            raise YoloEdgeError("this Detector is closed; open a new one")
        return self._backend

    def _detect(self, frames: List[Frame]) -> List[Detections]:
        with self._turn(self._run_lock):
            answers = self._open().detect(frames, self.settings)
        return list(map(self._in_source_pixels, answers, frames))

    def _in_source_pixels(self, found: Found, frame: Frame) -> Detections:
        if found.status & NOT_FINITE:
            fix = "build it in FP32" if self.precision != "fp32" else "check its weights"
            raise YoloEdgeError(f"{self.path} gave NaN or infinity for this frame; {fix}")
        model = self.model
        spot = place(model.resize, (model.width, model.height), frame.size)
        self._padding_notice.see(spot)
        boxes = spot.to_source(found.boxes)
        return Detections(boxes, found.scores, self._class_ids[found.classes], self.names, bool(found.status))


def with_nms(model: Model, kind: Optional[str], beta: Optional[float]) -> Model:
    """The model under another NMS rule. A beta alone selects DIoU, since only DIoU has one."""
    if kind is not None and kind not in NMS_KINDS:
        raise YoloEdgeError(f"nms is 'iou' or 'diou', not {kind!r}")
    if beta is None:
        return model._replace(nms=model.nms._replace(kind=kind or model.nms.kind))
    if kind == "iou":
        raise YoloEdgeError("beta applies to DIoU-NMS only; leave it out, or choose diou")
    if not 0 < beta <= 10:
        raise YoloEdgeError(f"beta must be above 0 and at most 10, not {beta}")
    return model._replace(nms=model.nms._replace(kind="diou", beta=beta))


def checked(settings: Settings) -> Settings:
    for name, value in (("conf", settings.conf), ("iou", settings.iou)):
        if not 0 <= value <= 1:
            raise YoloEdgeError(f"{name} must be from 0 to 1, not {value}")
    if settings.max_detections not in range(1, MAX_DETECTIONS + 1):
        raise YoloEdgeError(f"max_detections must be from 1 to {MAX_DETECTIONS}, not {settings.max_detections}")
    return settings._replace(max_detections=int(settings.max_detections))


def _open_backend(path: Path, content: bytes, described: description.Description) -> Backend:
    with packages_explained():
        if described.engine is None:
            from yolo_edge.runtime.ort_backend import OrtBackend

            return OrtBackend(content, described.model)
        from yolo_edge.runtime.trt_backend import open_engine

        return open_engine(path, content, described)


def _close_backend(backend: Backend, locks: Tuple[threading.Lock, threading.Lock], process: int) -> None:
    if os.getpid() == process:  # a forked child must leave its parent's GPU resources alone
        with locks[0], locks[1]:
            backend.close()
