"""Detector on TensorRT. A batch of frames is one CUDA graph launch."""

import contextlib
import time
from pathlib import Path
from typing import Callable, Dict, List, Sequence, Tuple

import numpy as np

from yolo_edge.errors import NoGpuError, YoloEdgeError
from yolo_edge.plugins.library import Library, load_library
from yolo_edge.plugins.structs import OUTPUT_NAMES, SETTINGS_INPUT, Settings
from yolo_edge.runtime.backend import Backend
from yolo_edge.runtime.cuda import Gpu
from yolo_edge.runtime.description import Engine
from yolo_edge.runtime.detections import Found
from yolo_edge.runtime.frames import Frame
from yolo_edge.runtime.graph import Replay
from yolo_edge.runtime.model import INPUT_NAME, RESIZE_FILLS, Model
from yolo_edge.runtime.results import Results
from yolo_edge.runtime.staging import FrameTable, Staged, Uploader
from yolo_edge.runtime.tensorrt_api import Runner, TensorRt, load_tensorrt


def open_engine(path: Path, plan: bytes, model: Model, engine: Engine, settings: Settings) -> "TrtBackend":
    export = path.with_suffix(".onnx")
    try:
        gpu = Gpu()
    except NoGpuError as error:
        raise NoGpuError(f"cannot run {path}: {error}; without a GPU, use {export}") from None
    tensorrt = load_tensorrt(engine.library)
    if engine.version != tensorrt.version or engine.architecture not in (None, gpu.architecture):
        built_on = f" on {engine.gpu} (sm_{engine.architecture})" if engine.gpu else ""
        flag = "" if engine.precision == "fp32" else f" --{engine.precision}"
        raise YoloEdgeError(
            f"{path} was built by {tensorrt.title} {engine.version}{built_on}, but this is {tensorrt.version} on "
            f"{gpu.name} (sm_{gpu.architecture}); rebuild it with: yolo-export {export}{flag}"
        )
    return TrtBackend(gpu, tensorrt, plan, model, engine.plugin, settings)


class TrtBackend(Backend):
    def __init__(
        self, gpu: Gpu, tensorrt: TensorRt, plan: bytes, model: Model, plugin: bool, settings: Settings
    ) -> None:
        self.name = f"{tensorrt.title} {tensorrt.version} ({gpu.name})"
        self._gpu = gpu
        library = load_library(gpu.architecture, tensorrt.major if plugin else None)
        with gpu:
            self._free_before = gpu.free_bytes()
            self._pipeline = _Pipeline(gpu, library, Runner(tensorrt, plan), model, plugin)
            self._pipeline.warm_up(settings)

    def detect(self, frames: Sequence[Frame], settings: Settings) -> List[Found]:
        with self._gpu:
            return self._pipeline.detect(frames, settings)

    def time_stages(self, frames: Sequence[Frame], settings: Settings) -> Dict[str, float]:
        with self._gpu:
            return self._pipeline.time_stages(frames, settings)

    def time_layers(self) -> Dict[str, float]:
        with self._gpu:
            return self._pipeline.time_layers()

    def gpu_bytes(self) -> int:
        with self._gpu:
            return max(self._free_before - self._gpu.free_bytes(), 0)

    def close(self) -> None:
        with self._gpu:
            self._pipeline.close()
            del self._pipeline  # streams, events and memory go while their context is current
            self._gpu.release_all()


class _Pipeline:
    """The buffers and the GPU work of an engine. The GPU's context is current in every method."""

    def __init__(self, gpu: Gpu, library: Library, runner: Runner, model: Model, plugin: bool) -> None:
        self._gpu, self._library, self._runner, self._model, self._plugin = gpu, library, runner, model, plugin
        self._config = model.kernel_config(model.default_settings(), overridable=True)
        self._require_shapes()
        self._stream = gpu.stream()
        self._uploader = Uploader(gpu, library, model)
        self._table = FrameTable(gpu, model)
        self._results = Results(gpu, model.batch, self._config.capacity)
        self._input = gpu.allocate(4 * model.batch * model.channels * model.height * model.width)
        if plugin:
            addresses = dict(zip((*OUTPUT_NAMES, SETTINGS_INPUT), (*self._results.addresses, self._table.settings)))
        else:
            self._half = runner.is_half[model.heads[0].tensor]
            head_bytes = [(2 if self._half else 4) * int(np.prod(model.head_shape(head))) for head in model.heads]
            self._heads = [gpu.allocate(model.batch * size) for size in head_bytes]
            self._workspace = gpu.allocate(library.workspace_bytes(self._config, model.batch))
            addresses = {head.tensor: address for head, address in zip(model.heads, self._heads)}
        runner.bind({INPUT_NAME: self._input, **addresses})
        self._stages: Dict[str, Callable[[], None]] = {"preprocess": self._preprocess}
        if plugin:
            self._stages["network + NMS"] = self._network
        else:
            self._stages.update({"network": self._network, "decode + NMS": self._decode})
        self._stages["download"] = self._download
        self._batch = 0
        self._replays: Dict[str, Replay] = {}

    def warm_up(self, settings: Settings) -> None:
        """Capture the graph now. The table starts as zeros, which describe frames that are all padding."""
        self._table.write([], settings)
        self._set_batch(self._model.batch)
        for _ in range(2):
            self._replays["frame"]()
            self._stream.synchronize()

    def detect(self, frames: Sequence[Frame], settings: Settings) -> List[Found]:
        answers: List[Found] = []
        batch = self._model.batch
        try:
            for turn, start in enumerate(range(0, len(frames), batch)):
                staged = self._uploader.stage(frames[start : start + batch], turn % 2)  # beside the running batch
                if turn:
                    answers += self._collect()
                self._prepare(staged, settings)
                self._replays["frame"]()
            return answers + self._collect()
        except BaseException:
            self._drain()  # the next call writes to buffers that must be idle
            raise

    def time_stages(self, frames: Sequence[Frame], settings: Settings) -> Dict[str, float]:
        started = time.perf_counter()
        staged = self._uploader.stage(frames, 0)
        self._uploader.stream.synchronize()
        times = {"upload": (time.perf_counter() - started) * 1e3}
        self._prepare(staged, settings)
        marks = [self._gpu.event(timed=True) for _ in range(len(self._stages) + 1)]
        marks[0].record(self._stream)
        for name, mark in zip(self._stages, marks[1:]):
            self._replays[name]()
            mark.record(self._stream)
        self._stream.synchronize()
        times.update((name, end.time_since(start)) for name, start, end in zip(self._stages, marks, marks[1:]))
        return times

    def time_layers(self) -> Dict[str, float]:
        def run() -> None:
            self._network()
            self._stream.synchronize()

        return self._runner.time_layers(run)

    def close(self) -> None:
        self._drain()
        self._drop_graphs()
        self._stages.clear()
        self._runner.close()

    def _require_shapes(self) -> None:
        model = self._model
        wanted: Dict[str, Tuple[int, ...]] = {INPUT_NAME: (model.channels, model.height, model.width)}
        if self._plugin:
            wanted[SETTINGS_INPUT] = (len(Settings._fields),)
        else:
            wanted.update((head.tensor, model.head_shape(head)) for head in model.heads)
        shapes = {name: shape[1:] for name, shape in self._runner.shapes.items()}
        if any(shapes.get(name) != shape for name, shape in wanted.items()):
            raise YoloEdgeError(f"the engine's tensors are {shapes}, but its description says {wanted}; rebuild it")

    def _prepare(self, staged: Sequence[Staged], settings: Settings) -> None:
        self._table.write(staged, settings)
        if len(staged) != self._batch:
            self._set_batch(len(staged))
        self._uploader.hand_over(self._stream)

    def _set_batch(self, batch: int) -> None:
        """A graph is valid for one shape of its execution context, so a new batch size starts afresh."""
        self._drop_graphs()
        self._runner.set_batch((INPUT_NAME, SETTINGS_INPUT), batch)
        self._batch = batch
        work = {"frame": self._frame, **self._stages}
        self._replays = {name: Replay(self._library, self._stream.handle, enqueue) for name, enqueue in work.items()}

    def _drop_graphs(self) -> None:
        self._batch = 0
        while self._replays:
            self._replays.popitem()[1].close()

    def _drain(self) -> None:
        with contextlib.suppress(Exception):  # after a CUDA fault, which has been reported already
            self._uploader.stream.synchronize()
            self._stream.synchronize()

    def _collect(self) -> List[Found]:
        self._stream.synchronize()
        return self._results.read(self._batch)

    def _frame(self) -> None:
        for enqueue in self._stages.values():
            enqueue()

    def _preprocess(self) -> None:
        model, table = self._model, self._table
        self._gpu.upload(table.buffer, self._stream)
        shape = self._batch, model.channels, model.height, model.width
        fill = RESIZE_FILLS[model.resize]
        self._library.preprocess(table.frames, table.taps, self._input, *shape, fill, self._stream.handle)

    def _network(self) -> None:
        self._runner.enqueue(self._stream.handle)

    def _decode(self) -> None:
        memory = self._table.settings, self._workspace, self._results.addresses
        self._library.detect(self._config, self._heads, self._half, self._batch, *memory, self._stream.handle)

    def _download(self) -> None:
        self._gpu.download(self._results.buffer, self._stream)
