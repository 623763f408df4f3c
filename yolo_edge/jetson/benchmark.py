"""Frame-to-boxes latency, whole and by stage."""

import itertools
import platform
import time
from typing import Any, Dict, Iterator, List, Sequence

import numpy as np

import yolo_edge
from yolo_edge.runtime.detector import Detector

FORMAT = 1
PERCENTILES = (50, 95, 99)
WHOLE = "frame to boxes"
_WARM_UP_RUNS = 5


def stand_in_frames(picture: np.ndarray) -> List[np.ndarray]:
    """A few 1080p frames, so that they do not all stay in the processor's cache."""
    rows, columns = (np.arange(new) * old // new for new, old in zip((1080, 1920), picture.shape))
    return [np.ascontiguousarray(np.roll(picture, 16 * shift, axis=1)[rows][:, columns]) for shift in range(8)]


def benchmark(detector: Detector, frames: Sequence[np.ndarray], runs: int) -> Dict[str, Any]:
    """The whole is timed as a caller sees it. The stages are timed in further runs, and need not add up to it."""
    batches = _batches(frames, detector.model.batch)
    whole, found = [], 0
    for run, batch in zip(range(-_WARM_UP_RUNS, runs), batches):
        started = time.perf_counter()
        results = detector(batch)
        if run >= 0:
            whole.append((time.perf_counter() - started) * 1e3)
            found += sum(map(len, results))
    staged = [detector.time_stages(batch) for batch in itertools.islice(batches, _WARM_UP_RUNS + runs)][_WARM_UP_RUNS:]
    samples = {stage: [times[stage] for times in staged] for stage in staged[0]}
    samples[WHOLE] = whole
    model = detector.model
    return {
        "format": FORMAT,
        "model": str(detector.path),
        "size": [model.width, model.height],
        "batch": model.batch,
        "precision": detector.engine.precision if detector.engine else "int8" if model.int8 else "fp32",
        "backend": detector.backend_name,
        "machine": platform.machine(),
        "yolo_edge": yolo_edge.__version__,
        "frame_size": [frames[0].shape[1], frames[0].shape[0]],
        "conf": detector.settings.conf,
        "runs": runs,
        "detections_per_frame": found / runs / model.batch,
        "frames_per_second": 1e3 * model.batch / float(np.mean(whole)),
        "latency_ms": {
            stage: {f"p{rank}": float(np.percentile(times, rank)) for rank in PERCENTILES}
            for stage, times in samples.items()
        },
    }


def _batches(frames: Sequence[np.ndarray], size: int) -> Iterator[List[np.ndarray]]:
    endless = itertools.cycle(frames)
    while True:
        yield list(itertools.islice(endless, size))


def as_text(result: Dict[str, Any]) -> str:
    lines = [
        "{model}: {size[0]}x{size[1]}, {precision}, batch {batch}, on {backend}".format(**result),
        "{runs} runs on {frame_size[0]}x{frame_size[1]} frames, {detections_per_frame:.1f} detections a frame".format(
            **result
        ),
        f"{'ms':16}" + "".join(f"{'p' + str(rank):>9}" for rank in PERCENTILES),
    ]
    for stage, times in result["latency_ms"].items():
        lines.append(f"{stage:16}" + "".join(f"{value:9.3f}" for value in times.values()))
    return "\n".join([*lines, f"{result['frames_per_second']:.1f} frames a second"])
