"""CPU time for each decoded frame of eight 1080p GStreamer streams: frame_copies.py EXPORT.onnx OTHER_CHECKOUT

This checkout is compared with another, such as version 0.1.1's, which must be able to read the export. The streams
repeat one raw frame, so decoding costs nothing. For H.264, the time of the same streams into a fakesink is subtracted.
The network is a wait, which sets the share of frames that are dropped. Needs ffmpeg, and GStreamer's good plugins.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
STREAMS, RATE, WARM_UP_SECONDS, SECONDS = 8, 4, 2, 4


def raw_stream(pixel_format: str, colorimetry: str) -> str:
    layout = f"video/x-raw,format={pixel_format},colorimetry={colorimetry},width=1920,height=1080"
    return f"videotestsrc num-buffers=1 ! {layout} ! imagefreeze ! video/x-raw,framerate={RATE}/1"


def h264_stream(folder: str) -> str:
    path = Path(folder, "clip.mp4")
    source = f"-f lavfi -i smptehdbars=s=1920x1080:r={RATE}:d={3 * (WARM_UP_SECONDS + SECONDS)}".split()
    subprocess.run(["ffmpeg", "-v", "error", *source, "-preset", "ultrafast", "-pix_fmt", "yuv420p", path], check=True)
    return f"filesrc location={path} ! qtdemux ! h264parse ! avdec_h264"


def milliseconds_a_frame(count_frames: Callable[[], int], wait: Callable[[float], Any]) -> float:
    wait(WARM_UP_SECONDS)
    frames, started = count_frames(), time.process_time()
    wait(SECONDS)
    return 1e3 * (time.process_time() - started) / (count_frames() - frames)


def measure_pipeline(export: str, stream: str, frames_a_second: str) -> None:
    """In a process of its own, with the checkout that PYTHONPATH names."""
    from yolo_edge import Detector, Pipeline

    class Waiting(Detector):
        def __call__(self, frames: list[Any]) -> list[Any]:
            time.sleep(len(frames) / float(frames_a_second))
            return [None] * len(frames)

        def upload(self, frames: list[Any]) -> Callable[[], list[Any]]:
            return lambda: self(frames)

    def consume(seconds: float) -> None:
        end = time.monotonic() + seconds
        next(result for result in pipeline if time.monotonic() > end)

    with Pipeline(Waiting(export), [f"gst:{stream}"] * STREAMS, timeout=30) as pipeline:
        print(milliseconds_a_frame(lambda: sum(status.frames for status in pipeline.status()), consume))


def measure_decoding(stream: str) -> None:
    from yolo_edge.video.captures import gstreamer
    from yolo_edge.video.captures.gst_memory import accept_padding

    pipelines = [gstreamer.launch(f"{stream} ! fakesink name=end sync=true") for _ in range(STREAMS)]
    for pipeline in pipelines:
        accept_padding(pipeline.get_by_name("end"))
        pipeline.set_state(gstreamer.load().State.PLAYING)
    print(milliseconds_a_frame(lambda: round(time.monotonic() * RATE * STREAMS), time.sleep))


def in_process(checkout: Path, *arguments: Any) -> float:
    program = [sys.executable, __file__, *map(str, arguments)]
    return float(subprocess.check_output(program, env=dict(os.environ, PYTHONPATH=str(checkout))))


def compare(export: str, other: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        streams = {
            "NV12, BT.601": raw_stream("NV12", "bt601"),
            "NV12, BT.709": raw_stream("NV12", "bt709"),
            "I420, BT.709": raw_stream("I420", "bt709"),
            "H.264, BT.709": h264_stream(folder),
        }
        for name, stream in streams.items():
            decoding = in_process(ROOT, "decoding", stream)
            for load, capacity in (("every frame runs", 1000), ("a quarter run", STREAMS * RATE / 4)):
                old, new = (in_process(Path(p), "pipeline", export, stream, capacity) - decoding for p in (other, ROOT))
                print(f"{name}, {load}: {new:.2f} ms against {old:.2f} ms, or {new / old:.2f}", end=" ")
                print(f"(without {decoding:.2f} ms of decoding)", flush=True)


if __name__ == "__main__":
    step = {"pipeline": measure_pipeline, "decoding": measure_decoding}.get(sys.argv[1])
    compare(*sys.argv[1:]) if step is None else step(*sys.argv[2:])
