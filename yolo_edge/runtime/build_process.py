"""Building in a child process, so that someone is left to explain it if the kernel kills the build."""

import multiprocessing
import signal
from pathlib import Path
from typing import Any, Callable

from yolo_edge.errors import YoloEdgeError, packages_explained


def in_child_process(build: Callable[[], Path]) -> Path:
    """Only for a process that has not used CUDA yet, since the child is a fork."""
    forks = multiprocessing.get_context("fork")
    receiver, sender = forks.Pipe(duplex=False)
    child = forks.Process(target=_build_and_report, args=(build, sender))
    child.start()
    sender.close()
    try:
        outcome = receiver.recv()
    except EOFError:
        outcome = None
    except BaseException:
        child.terminate()
        raise
    finally:
        child.join()
    if isinstance(outcome, Path):
        return outcome
    if child.exitcode == -signal.SIGKILL:
        raise YoloEdgeError(
            "the build was killed, which on a Jetson means that memory ran out; close other programs and the "
            "desktop, add swap, or pass a smaller --workspace such as 128. No earlier engine was changed"
        )
    raise outcome or YoloEdgeError(f"the build ended with status {child.exitcode}; -v shows TensorRT's messages")


def _build_and_report(build: Callable[[], Path], sender: Any) -> None:
    try:
        with packages_explained():
            sender.send(build())
    except (YoloEdgeError, OSError, KeyboardInterrupt) as error:
        sender.send(error)
