"""What can be measured of the TensorRT backend with no GPU: emulated.py overhead|cameras EXPORT.onnx

overhead: its own Python for a frame. Detector runs once; then every device call and the frame's copy do nothing.
cameras: how four unsynchronised cameras use the GPU, for an export with batch 4. These are counts, not times.
"""

import collections
import os
import random
import sys
import tempfile
import threading
import time
import timeit
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.doubles import pycuda, tensorrt, toolkit
from tests.doubles.gpu import EmulatedGpu
from tests.support import scene
from yolo_edge import Detector, Pipeline
from yolo_edge.runtime.builder import engine as builder
from yolo_edge.runtime.trt import staging
from yolo_edge.video.captures import ffmpeg

SECONDS = 15


def nothing(*_: object) -> None:
    pass


def overhead(detector: Detector, _: EmulatedGpu) -> None:
    frame = scene(1, (1920, 1080))[0]
    count, work = len(detector(frame)), detector._backend._work
    staging._copy_rows = pycuda.memcpy_htod_async = work._library.launch_graph = nothing
    pycuda.Stream.synchronize = pycuda.Stream.wait_for_event = pycuda.Event.record = nothing
    work._gpu._context.push = work._gpu._context.pop = nothing
    microseconds = sorted(timeit.repeat(lambda: detector(frame), number=1000, repeat=15))[7] * 1e3
    print(f"{microseconds:.1f} us a 1080p frame with {count} detections")


def cameras(detector: Detector, gpu: EmulatedGpu) -> None:
    image, counters, upload = scene(1, (1280, 720))[0], gpu.counters, Detector.upload
    capacity = 4 / min(timeit.repeat(lambda: detector([image] * 4), number=1, repeat=10))
    for load in (0.3, 0.7, 1.2, 2.5):

        def frames(address: Any, timeout: float, stop: threading.Event, load: float = load) -> Iterator[Any]:
            while not stop.wait(random.uniform(0.9, 1.1) * 4 / (load * capacity)):
                yield image, 30, None

        ffmpeg.frames, sizes = frames, collections.Counter()
        Detector.upload = lambda self, images, sizes=sizes: sizes.update([len(images)]) or upload(self, images)
        before = types.SimpleNamespace(**{name: getattr(counters, name) for name, _ in counters._fields_})
        with Pipeline(detector, [f"rtsp://camera/{number}" for number in range(4)], capture="ffmpeg") as pipeline:
            started = time.monotonic()
            next(result for result in pipeline if time.monotonic() - started > SECONDS)
        added = {name: getattr(counters, name) - value for name, value in vars(before).items()}
        print(
            f"load {load}: {added['graph_launches']} graph launches, {added['launches']} plain launches,",
            f"{added['captures']} captures; batches by size {sorted(sizes.items())};",
            f"{added['overlapped_uploads'] / added['copies']:.0%} of uploads began beside a running batch",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        emulated = EmulatedGpu(toolkit.install(Path(scratch)), os.environ.__setitem__)
        sys.modules["pycuda.driver"] = pycuda
        tensorrt.install("8.2.1")
        builder.in_child_process = lambda function, *arguments: function(*arguments)
        with Detector(builder.build_engine(sys.argv[2], Path(scratch) / "model.trt")) as opened:
            {"overhead": overhead, "cameras": cameras}[sys.argv[1]](opened, emulated)
