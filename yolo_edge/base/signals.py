"""Ctrl-C, SIGTERM and SIGHUP all end a command in the same orderly way, and only the first of them counts."""

import contextlib
import signal
import sys
from typing import Any, Iterator, List, Optional

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_held: Optional[List[int]] = None  # the signal that waits for an uninterrupted block to end


def _stop(number: int, _: Any) -> None:
    for other in _STOPS:
        signal.signal(other, signal.SIG_IGN)
    if _held is None:
        sys.exit(128 + number)
    _held.append(number)


@contextlib.contextmanager
def stopping_in_order() -> Iterator[None]:
    """A signal that is ignored already, as SIGHUP is under nohup, stays so."""
    earlier = {number: signal.getsignal(number) for number in _STOPS}
    for number, handler in earlier.items():
        if handler != signal.SIG_IGN:
            signal.signal(number, _stop)
    try:
        yield
    finally:
        for number, handler in earlier.items():
            if signal.getsignal(number) == _stop:
                signal.signal(number, handler)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """For the writing and finishing of files. A signal takes effect afterwards."""
    global _held
    held: List[int] = []
    _held = held
    try:
        yield
    finally:
        _held = None
    if held:
        sys.exit(128 + held[0])
