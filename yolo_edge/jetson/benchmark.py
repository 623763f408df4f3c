"""Latency, throughput, memory and power of a model on this machine. Clocks and power mode are left as they are."""

import itertools
import platform
import resource
import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence

import numpy as np

import yolo_edge
from yolo_edge.jetson.board import Board
from yolo_edge.jetson.sensors import Monitor, Sensors
from yolo_edge.plugins.structs import Settings
from yolo_edge.runtime.detector import Detector

FORMAT = 1
PERCENTILES = (50, 95, 99)
WHOLE = "frame to boxes"
WARM_UP_RUNS = 5
_BATCHES_A_CALL = 16
_DRAWN_OBJECTS, _LOWEST_CONF = 6, 1e-6


def threshold_with_objects(path: Path, frame: np.ndarray, options: Dict[str, Any]) -> float:
    """The usual one, or for a model that knows none of the drawn objects, one low enough to pass as many boxes."""
    options = {**options, "conf": _LOWEST_CONF}
    with Detector(path, **options) as detector:
        scores = detector(frame).scores[:_DRAWN_OBJECTS]
    usual = Settings().conf
    return usual if not len(scores) or scores[0] > usual else 0.99 * float(scores[-1])


def percentiles(milliseconds: Sequence[float]) -> Dict[str, float]:
    return {f"p{rank}": float(np.percentile(milliseconds, rank)) for rank in PERCENTILES}


def circumstances(board: Board, backend: str) -> Dict[str, Any]:
    """What every result starts with."""
    versions = {"yolo_edge": yolo_edge.__version__, "python": platform.python_version(), "numpy": np.__version__}
    hardware = dict(board._asdict(), processor=platform.machine())
    return {"format": FORMAT, "kind": "benchmark", "backend": backend, "hardware": hardware, "versions": versions}


def under_load(work: Callable[[], int], seconds: float, sensors: Optional[Sensors]) -> Dict[str, Any]:
    """Repeat work, which returns its number of frames, for at least that long. Sensors only exist on a Jetson."""

    def rate() -> float:
        started, frames = time.perf_counter(), work()
        while time.perf_counter() - started < seconds:
            frames += work()
        return frames / (time.perf_counter() - started)

    if sensors is None:
        return {"frames_per_second": rate()}
    with Monitor(sensors) as monitor:
        frames_per_second = rate()
    reading = monitor.summary()
    joules = reading.watts and reading.watts / frames_per_second
    return dict(reading._asdict(), frames_per_second=frames_per_second, joules_per_frame=joules)


def pipelined(detector: Detector, frames: Sequence[np.ndarray]) -> Callable[[], int]:
    """Work in which the next batch uploads while this one runs."""
    many = next(_batches(frames, _BATCHES_A_CALL * detector.model.batch))
    return lambda: len(detector(many))


def benchmark(
    detector: Detector, frames: Sequence[np.ndarray], runs: int, board: Board, sensors: Optional[Sensors]
) -> Dict[str, Any]:
    """The whole is timed as a caller sees it. The stages are timed in further runs, and need not add up to it."""
    model = detector.model
    smaller = [size for size in (1, 2, 4, 8, 16, 32, 64, 128) if size < model.batch]
    by_batch = {size: _whole_ms(detector, _batches(frames, size), runs) for size in [*smaller, model.batch]}
    whole = by_batch[model.batch]
    staged = list(map(detector.time_stages, itertools.islice(_batches(frames, model.batch), WARM_UP_RUNS + runs)))
    samples = {stage: [times[stage] for times in staged[WARM_UP_RUNS:]] for stage in staged[0]}
    samples[WHOLE] = whole
    return dict(
        circumstances(board, detector.backend_name),
        model=str(detector.path),
        sha256=detector.sha256,
        export_sha256=detector.engine.export_sha256 if detector.engine else detector.sha256,
        size=[model.width, model.height],
        batch=model.batch,
        precision=detector.precision,
        frame_size=[frames[0].shape[1], frames[0].shape[0]],
        conf=detector.settings.conf,
        runs=runs,
        detections_per_frame=float(np.mean([len(found) for found in detector(list(frames))])),
        latency_ms={stage: percentiles(times) for stage, times in samples.items()},
        batches=[dict(percentiles(times), batch=size) for size, times in by_batch.items()],
        throughput=under_load(pipelined(detector, frames), min(sum(whole) / 1e3, 5), sensors),
        peak_memory_mb=peak_memory_mb(detector.gpu_bytes()),
    )


def peak_memory_mb(gpu_bytes: Optional[int]) -> Dict[str, Optional[float]]:
    process = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"process": process, "gpu": None if gpu_bytes is None else gpu_bytes / 2**20}


def _whole_ms(detector: Detector, batches: Iterator[List[np.ndarray]], runs: int) -> List[float]:
    times = []
    for batch in itertools.islice(batches, WARM_UP_RUNS + runs):
        started = time.perf_counter()
        detector(batch)
        times.append((time.perf_counter() - started) * 1e3)
    return times[WARM_UP_RUNS:]


def _batches(frames: Sequence[np.ndarray], size: int) -> Iterator[List[np.ndarray]]:
    endless = itertools.cycle(frames)
    while True:
        yield list(itertools.islice(endless, size))
