"""What --skip-still saves and loses: still_frames.py EXPORT.onnx VIDEO... or still_frames.py scenes

With videos, an object of a frame is kept if the result has a box of its class, at an IoU of 0.5 or more, in spite of
skipping. `scenes` needs ffmpeg, and counts the frames that would run in made-up 720p footage, for a 640x384 network.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.video.scenes import filmed, under_cloud, with_figure, yard
from yolo_edge import Detector, Pipeline
from yolo_edge.evaluation.matching import overlaps
from yolo_edge.runtime.frames import Window
from yolo_edge.video.looking import Outlook
from yolo_edge.video.sources import video_frames
from yolo_edge.video.stillness import Stillness

SIZE, RATE, SECONDS = (1280, 720), 10, 6


def compare(detector: Detector, video: str) -> None:
    runs = objects = kept = extra = 0
    with Pipeline(detector, [video], skip_still=True) as pipeline:
        for result in pipeline:
            found, fresh = result.found, detector(result.image) if result.reused else result.found
            same = (overlaps(fresh.xyxy, found.xyxy) >= 0.5) & (fresh.class_ids[:, None] == found.class_ids)
            runs, objects = runs + (not result.reused), objects + len(fresh)
            kept, extra = kept + same.any(axis=1).sum(), extra + (~same.any(axis=0)).sum()
    frames = result.number + 1
    print(f"{video}: {runs} of {frames} frames ran, {frames / runs:.2f} times fewer;", end=" ")
    print(f"{kept} of {objects} objects kept, {extra} stale")


def scenes() -> dict[str, Callable[[float], np.ndarray]]:
    ground = yard(SIZE)
    return {
        "still, noise of 3 levels": lambda _: filmed(ground, 3),
        "night, noise of 15 levels": lambda _: filmed(ground / 3, 15),
        "light falls by 5% a second": lambda seconds: filmed(ground * (1 - 0.05 * seconds), 3),
        "a cloud's shadow": lambda seconds: filmed(under_cloud(ground, 5 + seconds), 3),
        "a walker of 8x20 pixels and 40 levels": lambda seconds: filmed(
            with_figure(ground, 300 + 16 * seconds, 500, (8, 20), 40), 3
        ),
        "a box that creeps by 2 pixels a second": lambda seconds: filmed(
            with_figure(ground, 300 + 2 * seconds, 500, (120, 80), 40), 3
        ),
    }


def encode(frames: list[np.ndarray], path: Path, crf: int) -> Path:
    """With a key frame each second, at which compression noise changes all at once."""
    source = ["-f", "rawvideo", "-pix_fmt", "bgr24", "-s", "{}x{}".format(*SIZE), "-r", str(RATE), "-i", "-"]
    options = f"-c:v libx264 -preset superfast -crf {crf} -g {RATE} -pix_fmt yuv420p".split()
    subprocess.run(["ffmpeg", "-v", "error", "-y", *source, *options, str(path)], input=b"".join(frames), check=True)
    return path


def count_runs(frames: list[np.ndarray]) -> str:
    stillness, outlook = Stillness(), Outlook(SIZE, None, Window(0, 0, *SIZE), 2, ())
    started = time.thread_time()
    runs = sum(not stillness.is_still(frame, number / RATE, outlook) for number, frame in enumerate(frames))
    return f"{runs} ({1e3 * (time.thread_time() - started) / len(frames):.1f} ms a frame)"


def made_up() -> None:
    print(f"frames run of {SECONDS * RATE}, of which {SECONDS // 2} are due anyway")
    cv2.setRNGSeed(0)
    with tempfile.TemporaryDirectory() as folder:
        for name, scene in scenes().items():
            frames = [scene(number / RATE) for number in range(SECONDS * RATE)]
            counts = [f"raw {count_runs(frames)}"]
            for crf in (23, 35):
                decoded = video_frames(encode(frames, Path(folder, "scene.mp4"), crf), "ffmpeg")
                counts.append(f"CRF {crf} {count_runs([frame.image for frame in decoded])}")
            print(f"{name}: {', '.join(counts)}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["scenes"]:
        made_up()
    else:
        with Detector(sys.argv[1]) as opened:
            for path in sys.argv[2:]:
                compare(opened, path)
