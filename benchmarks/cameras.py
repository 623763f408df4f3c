"""Recovery, frame age and a soak, against RTSP servers on loopback: cameras.py CHECK CAPTURE MODEL [MINUTES]

CHECK is recovery, overload or soak, and CAPTURE is gstreamer or ffmpeg. Tracking is on. Needs mediamtx and ffmpeg.
"""

import collections
import contextlib
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.rtsp import Server, encode_clip
from yolo_edge import Detector, Pipeline

TIMEOUT = 3


class Run:
    """Four cameras, of which the last has a server of its own. A thread takes the results."""

    def __init__(self, scope: contextlib.ExitStack, detector: Any, capture: str, rate: int) -> None:
        folder = Path(scope.enter_context(tempfile.TemporaryDirectory()))
        self.clips = [encode_clip(folder, 1, size, rate=rate) for size in ((640, 360), (960, 540))]
        steady, self.flaky = Server(folder).start(*self.clips[:1] * 3), Server(folder).start(self.clips[0])
        scope.callback(steady.kill)
        scope.callback(self.flaky.kill)
        urls = [*map(steady.url, range(3)), self.flaky.url()]
        self.pipeline = scope.enter_context(Pipeline(detector, urls, capture=capture, timeout=TIMEOUT, track=True))
        self.counts: dict[str, int] = collections.Counter()
        self.ids: dict[str, int] = collections.Counter()  # the highest of each source
        self.ages: Any = collections.deque(maxlen=0)
        threading.Thread(target=self._consume, daemon=True).start()
        self.seconds_until(lambda: all(status.state == "online" for status in self.pipeline.status()))
        time.sleep(3)

    def _consume(self) -> None:
        for result in self.pipeline:
            self.counts[result.source] += 1
            self.ids[result.source] = max([self.ids[result.source], *result.found.track_ids.tolist()])
            self.ages.append(result.age)

    def seconds_until(self, done: Callable[[], bool]) -> float:
        started = time.monotonic()
        while not done():
            if time.monotonic() - started > 60:
                sys.exit(f"gave up waiting: {self.pipeline.status()}")
            time.sleep(0.02)
        return time.monotonic() - started

    def flaky_is(self, state: str) -> float:
        return self.seconds_until(lambda: self.pipeline.status()[3].state == state)

    def steady_rates(self, seconds: float) -> list[float]:
        names, before = [status.source for status in self.pipeline.status()[:3]], dict(self.counts)
        time.sleep(seconds)
        return [round((self.counts[name] - before[name]) / seconds, 1) for name in names]


def recovery(scope: contextlib.ExitStack, detector: Detector, capture: str) -> None:
    run = Run(scope, detector, capture, 10)
    print("the other three, in frames a second:", run.steady_rates(4))
    returns = []
    for attempt in range(1, 4):
        run.flaky.kill()
        print("  with the fourth killed:", run.steady_rates(4 + 0.7 * attempt))
        run.flaky.start(run.clips[attempt % 2])
        returns.append(round(run.flaky_is("online"), 1))
    run.flaky.freeze()
    frozen = run.flaky_is("offline")
    print("  with the fourth frozen:", run.steady_rates(4))
    print(f"back after {returns} s, each at a new size; frozen to offline in {frozen:.1f} s, timeout {TIMEOUT} s")


class TimedDetector(Detector):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.seconds: list[float] = []

    def upload(self, frames: list) -> Callable[[], list]:
        run = super().upload(frames)

        def timed_run() -> list:
            started = time.perf_counter()
            found = run()
            self.seconds.append(time.perf_counter() - started)
            return found

        return timed_run


def overload(scope: contextlib.ExitStack, detector: Detector, capture: str) -> None:
    timed, frames = TimedDetector(detector.path), [np.zeros((360, 640, 3), np.uint8)] * detector.model.batch
    for _ in range(10):
        timed.upload(frames)()
    rate = round(2 * len(frames) / float(np.median(timed.seconds)) / 4)
    run = Run(scope, scope.enter_context(timed), capture, rate)
    print(f"4 cameras at {rate} frames a second, batch {len(frames)}")
    for half in ("first", "second"):
        run.ages = collections.deque()
        timed.seconds.clear()
        time.sleep(15)
        ages, batch = list(run.ages), np.median(timed.seconds)
        print(
            f"{half} 15 s: load {60 * rate / len(ages):.1f}x, p99 age {1e3 * np.percentile(ages, 99):.0f} ms", end=", "
        )
        print(f"three batches and a frame {1e3 * (3 * batch + 1 / rate):.0f} ms")


def soak(scope: contextlib.ExitStack, detector: Detector, capture: str, minutes: str = "10") -> None:
    """The fourth camera dies or freezes, and returns at another size, over and over. The first minute is warm-up."""
    run, samples, started = Run(scope, detector, capture, 10), [], time.monotonic()
    while time.monotonic() - started < 60 * (1 + float(minutes)):
        for clip, fail in zip(run.clips[::-1], (run.flaky.kill, run.flaky.freeze)):
            fail()
            run.flaky_is("offline")
            run.flaky.kill()
            run.flaky.start(clip)
            run.flaky_is("online")
            time.sleep(3)
        if time.monotonic() - started > 60:
            megabytes = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
            samples.append([round(megabytes, 1), *(len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd"))])
            print("MB, threads, handles:", samples[-1], file=sys.stderr, flush=True)
    first, last = np.median(samples[:3], axis=0), np.median(samples[-3:], axis=0)
    print(f"{2 * len(samples)} reconnects, {sum(run.counts.values())} frames; growth:", end=" ")
    print("{:.1f} MB, {:.0f} threads, {:.0f} file handles".format(*last - first))
    print("ids given, for each camera:", [run.ids[status.source] for status in run.pipeline.status()])


if __name__ == "__main__":
    check, capture, model, *rest = sys.argv[1:]
    with Detector(model) as opened, contextlib.ExitStack() as stack:
        {"recovery": recovery, "overload": overload, "soak": soak}[check](stack, opened, capture, *rest)
