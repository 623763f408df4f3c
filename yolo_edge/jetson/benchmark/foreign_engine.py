"""Timing an engine that has no description, such as one from trtexec or Ultralytics."""

import hashlib
import json
import logging
from pathlib import Path
from typing import Any, Dict, Optional, Sequence

import cv2
import numpy as np

from yolo_edge.base.errors import NoGpuError, YoloEdgeError
from yolo_edge.jetson.benchmark.timing import WARM_UP_RUNS, Subject, record
from yolo_edge.jetson.board import Board
from yolo_edge.jetson.sensors import Sensors
from yolo_edge.plugins.library import load_library
from yolo_edge.runtime.trt.api import TensorRt, installed_libraries, load_tensorrt
from yolo_edge.runtime.trt.cuda import Gpu
from yolo_edge.runtime.trt.cuda_graph import Replay
from yolo_edge.runtime.trt.runner import Runner, Shape

log = logging.getLogger(__name__)

_LARGEST_ELEMENT_BYTES = 8


def benchmark_foreign(
    path: Path, frames: Sequence[np.ndarray], runs: int, layers: bool, board: Board, sensors: Optional[Sensors]
) -> Dict[str, Any]:
    """The network alone, timed as our own is: by events around a CUDA graph. What comes before and after is unknown."""
    content = path.read_bytes()
    try:
        gpu = Gpu()
    except NoGpuError as error:
        raise NoGpuError(f"cannot run {path}: {error}; an engine runs only on the kind of GPU that built it") from None
    tensorrt = load_tensorrt((installed_libraries() or ["tensorrt"])[0])
    tensorrt.api.init_libnvinfer_plugins(tensorrt.logger, "")
    digest = hashlib.sha256(content).hexdigest()
    with gpu:
        free = gpu.free_bytes()
        engine = _Engine(tensorrt, gpu, _without_metadata(content), frames)
        times = [engine.milliseconds() for _ in range(WARM_UP_RUNS + runs)][WARM_UP_RUNS:]
        backend, size = f"{tensorrt.title} {tensorrt.version} ({gpu.name})", list(reversed(engine.shape[-2:]))
        subject = Subject(str(path), digest, digest, size, engine.batch, "unknown", backend)
        result = record(subject, {"network": times}, engine.run, max(free - gpu.free_bytes(), 0), board, sensors)
        if layers:
            result["layers_ms"] = engine.time_layers()
        engine.close()
        gpu.release_all()
    return result


class _Engine:
    """At the shapes that it was tuned for."""

    def __init__(self, tensorrt: TensorRt, gpu: Gpu, plan: bytes, frames: Sequence[np.ndarray]) -> None:
        self._runner, self._stream = Runner(tensorrt, gpu, plan), gpu.stream()
        inputs = self._runner.best_input_shapes()
        self._context = self._runner.new_context(inputs, self._stream)
        self.shape = max(inputs.values(), key=len)
        self.batch = self.shape[0] if len(self.shape) == 4 else 1
        types = {tensorrt.api.float32: np.float32, tensorrt.api.float16: np.float16}
        addresses = {}
        for name, tensor in self._runner.tensors.items():
            shape = self._context.shape(name)
            if min(shape, default=0) < 0:
                raise YoloEdgeError("the size of this engine's outputs depends on the data; time it with trtexec")
            buffer = gpu.buffer(_LARGEST_ELEMENT_BYTES * max(int(np.prod(shape)), 1))
            if tensor.is_input and len(shape) == 4 and shape[1] == 3 and tensor.dtype in types:
                images: np.ndarray = _as_images(frames, shape).astype(types[tensor.dtype])
                buffer.host[: images.nbytes] = images.reshape(-1).view(np.uint8)
            gpu.upload(buffer, self._stream)
            addresses[name] = buffer.address
        self._context.bind(addresses)
        self._replay = Replay(load_library(gpu.architecture), self._stream, self._context.enqueue)
        if not self._replay.captured:
            log.warning("this engine cannot be captured in a CUDA graph, so its time includes its many launches")
        self._start, self._end = gpu.event(timed=True), gpu.event(timed=True)

    def milliseconds(self) -> float:
        self._start.record(self._stream)
        self._replay()
        self._end.record(self._stream)
        self._stream.synchronize()
        return self._end.time_since(self._start)

    def run(self) -> int:
        """Gives the number of frames."""
        self.milliseconds()
        return self.batch

    def time_layers(self) -> Dict[str, float]:
        return self._context.time_layers(self._stream.synchronize)

    def close(self) -> None:
        self._replay.close()
        self._runner.close()


def _as_images(frames: Sequence[np.ndarray], shape: Shape) -> np.ndarray:
    """RGB planes from 0 to 1, as YOLOs take them. On zeros a GPU draws less power, and an NMS has nothing to do."""
    batch, _, height, width = shape
    resized = np.stack([cv2.resize(frames[slot % len(frames)], (width, height)) for slot in range(batch)])
    return np.ascontiguousarray(resized[..., ::-1].transpose(0, 3, 1, 2)) / 255


def _without_metadata(content: bytes) -> bytes:
    """Ultralytics puts the length of some JSON, and that JSON, in front of the plan."""
    end = 4 + int.from_bytes(content[:4], "little")
    try:
        return content[end:] if content[4:5] == b"{" and json.loads(content[4:end]) is not None else content
    except (ValueError, RecursionError):
        return content
