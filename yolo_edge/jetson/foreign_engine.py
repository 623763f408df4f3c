"""Timing an engine that has no description, such as one from trtexec or Ultralytics."""

import hashlib
import json
from pathlib import Path
from typing import Any, Dict, Optional

import numpy as np

from yolo_edge.errors import NoGpuError, YoloEdgeError
from yolo_edge.jetson.benchmark import WARM_UP_RUNS, circumstances, peak_memory_mb, percentiles, under_load
from yolo_edge.jetson.board import Board
from yolo_edge.jetson.sensors import Sensors
from yolo_edge.runtime.cuda import Gpu
from yolo_edge.runtime.tensorrt_api import Runner, installed_libraries, load_tensorrt

_LARGEST_ELEMENT_BYTES = 8


def _without_metadata(content: bytes) -> bytes:
    """Ultralytics puts the length of some JSON, and that JSON, in front of the plan."""
    end = 4 + int.from_bytes(content[:4], "little")
    try:
        return content[end:] if content[4:5] == b"{" and json.loads(content[4:end]) is not None else content
    except ValueError:
        return content


def benchmark_foreign(path: Path, runs: int, layers: bool, board: Board, sensors: Optional[Sensors]) -> Dict[str, Any]:
    """The network alone, on zeros, at its profile's best shape: what comes before and after it is unknown."""
    content = path.read_bytes()
    try:
        gpu = Gpu()
    except NoGpuError as error:
        raise NoGpuError(f"cannot run {path}: {error}; an engine runs only on the kind of GPU that built it") from None
    tensorrt = load_tensorrt((installed_libraries() or ["tensorrt"])[0])
    tensorrt.api.init_libnvinfer_plugins(tensorrt.logger, "")
    with gpu:
        free = gpu.free_bytes()
        runner, stream = Runner(tensorrt, _without_metadata(content)), gpu.stream()
        shapes = runner.use_best_shapes()
        if any(size < 0 for shape in shapes.values() for size in shape):
            raise YoloEdgeError(f"{path} has outputs whose size depends on the data; time it with trtexec")
        buffers = {name: gpu.buffer(_LARGEST_ELEMENT_BYTES * max(int(np.prod(s)), 1)) for name, s in shapes.items()}
        for buffer in buffers.values():
            gpu.upload(buffer, stream)
        runner.bind({name: buffer.address for name, buffer in buffers.items()})
        start, end = gpu.event(timed=True), gpu.event(timed=True)

        def run() -> float:
            start.record(stream)
            runner.enqueue(stream.handle)
            end.record(stream)
            stream.synchronize()
            return end.time_since(start)

        def frames() -> int:
            run()
            return batch

        first = next(iter(shapes.values()))
        batch = first[0] if len(first) == 4 else 1
        times = [run() for _ in range(WARM_UP_RUNS + runs)][WARM_UP_RUNS:]
        digest = hashlib.sha256(content).hexdigest()
        result = dict(
            circumstances(board, f"{tensorrt.title} {tensorrt.version} ({gpu.name})"),
            model=str(path),
            sha256=digest,
            export_sha256=digest,
            size=list(first[:-3:-1]),
            batch=batch,
            precision="unknown",
            runs=runs,
            latency_ms={"network": percentiles(times)},
            throughput=under_load(frames, min(sum(times) / 1e3, 5), sensors),
            peak_memory_mb=peak_memory_mb(max(free - gpu.free_bytes(), 0)),
        )
        if layers:
            result["layers_ms"] = runner.time_layers(run)
        runner.close()
        gpu.release_all()
    return result
