"""Calling a function in a new Python process.

Only the end of a process frees all that TensorRT's builder took, and someone must be left to explain a crash.
"""

import logging
import logging.handlers
import multiprocessing.connection
import os
import signal
import subprocess
import sys
import threading
import traceback
from typing import Any, Callable, Optional, Tuple, TypeVar

from yolo_edge.base.errors import KilledError, YoloEdgeError, packages_explained

Answer = TypeVar("Answer")

# Not multiprocessing: a fork cannot use CUDA once its parent has, and a spawn runs the caller's script again.
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from yolo_edge.runtime.builder.process import serve; serve()"
_STANDARD_ERROR = 2
_SECONDS_TO_TIDY_UP = 5


def in_child_process(function: Callable[..., Answer], *arguments: Any, patience: Optional[float] = None) -> Answer:
    """The answer, or the error, of a module-level function. Its process has ended when this returns.

    `patience` is the longest that it may stay silent, in seconds.
    """
    connection, childs_end = multiprocessing.Pipe()
    with childs_end:
        child = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, str(childs_end.fileno()), *map(str, sys.path)],
            stdin=subprocess.DEVNULL,
            stdout=_STANDARD_ERROR,
            pass_fds=[childs_end.fileno()],
            start_new_session=True,  # Ctrl-C is for this process, which then ends the child
        )
    try:
        with connection:
            connection.send((logging.getLogger("yolo_edge").getEffectiveLevel(), function, arguments))
            message = _outcome(connection, patience)
    except (EOFError, ConnectionError):
        message = None
    finally:
        _wait_for(child)
    if message is None:
        raise _sudden_end(child.returncode)
    answer, error = message
    if error is not None:
        raise error
    return answer


def _outcome(connection: multiprocessing.connection.Connection, patience: Optional[float]) -> Any:
    while connection.poll(patience):
        message = connection.recv()
        if not isinstance(message, logging.LogRecord):
            return message
        logging.getLogger(message.name).handle(message)
    raise YoloEdgeError(f"it hangs: there was no answer in {patience} s")


def _wait_for(child: "subprocess.Popen[bytes]") -> None:
    try:
        child.wait(_SECONDS_TO_TIDY_UP)
    except subprocess.TimeoutExpired:
        pass
    finally:
        child.kill()
        child.wait()


def _sudden_end(status: int) -> YoloEdgeError:
    if status == -signal.SIGKILL:
        return KilledError(
            "the build was killed, which on a Jetson means that memory ran out; close other programs and the "
            "desktop, add swap, or pass a smaller --workspace such as 128. No earlier engine was changed"
        )
    how = f"crashed with {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
    return YoloEdgeError(f"the process {how}; -v shows TensorRT's messages")


class _ToParent(logging.handlers.QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        self.queue.send(record)  # type: ignore[attr-defined]


def serve() -> None:
    """The child's side. It leaves by os._exit, since a builder's thread may still be running."""
    connection = multiprocessing.connection.Connection(int(sys.argv[1]))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that drafts of files are removed
    try:
        level, function, arguments = connection.recv()
        threading.Thread(target=_stop_with_parent, args=(connection,), daemon=True).start()
        log = logging.getLogger("yolo_edge")
        log.setLevel(level)
        log.addHandler(_ToParent(connection))  # type: ignore[arg-type]
        outcome: Tuple[Any, Optional[Exception]]
        try:
            with packages_explained():
                outcome = function(*arguments), None
        except (YoloEdgeError, OSError) as error:
            outcome = None, error
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        connection.send(outcome)
    except (EOFError, ConnectionError):
        pass  # the parent has gone
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _stop_with_parent(connection: multiprocessing.connection.Connection) -> None:
    connection.poll(None)  # the parent sends nothing more, so this is its end closing
    os.killpg(0, signal.SIGTERM)  # this session holds only us and our nvcc
