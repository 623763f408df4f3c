"""What the TensorRT backend's own Python costs a frame: host_overhead.py EXPORT.onnx

It needs no GPU. Detector runs once on the test doubles; then every device call and the frame's copy are
replaced by a function that does nothing, and the results of that run are read again and again.
"""

import os
import sys
import tempfile
import timeit
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.doubles import pycuda, toolkit
from tests.doubles.plugins import LauncherPlugins
from tests.doubles.tensorrt import Double
from tests.support import scene
from yolo_edge import Detector
from yolo_edge.runtime import staging
from yolo_edge.runtime.builder import build_engine


def nothing(*_: object) -> None:
    pass


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        home = toolkit.install(Path(scratch))
        os.environ.update(CUDA_HOME=scratch, XDG_CACHE_HOME=scratch)
        driver = pycuda.Driver(home / toolkit.LIBRARY)
        sys.modules.update({"pycuda.driver": driver, "tensorrt": Double("10.3.0", LauncherPlugins()).module})
        detector = Detector(build_engine(sys.argv[1], home / "model.trt", plugin=False))
        frame = scene(1, (1920, 1080))[0]
        count, pipeline = len(detector(frame)), detector._backend._pipeline
        staging._copy_rows = driver.memcpy_htod_async = pipeline._stream.synchronize = nothing
        pipeline._library.launch_graph = pipeline._stream.wait_for_event = pipeline._uploader._event.record = nothing
        pipeline._gpu._context.push = pipeline._gpu._context.pop = nothing
        microseconds = sorted(timeit.repeat(lambda: detector(frame), number=1000, repeat=15))[7] * 1e3
        print(f"{microseconds:.1f} us a 1080p frame with {count} detections")
