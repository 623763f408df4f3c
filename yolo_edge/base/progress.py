"""Progress bars."""

import logging
import threading
from typing import Iterable, Optional, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


class Bar(tqdm):
    """Its lock is for threads alone. tqdm's own is a semaphore, which a process leaks if it ends abruptly."""

    _lock = threading.RLock()


def on_terminal_only() -> Optional[bool]:
    """Return the `disable` for a bar that is shown on a terminal, and only where messages are."""
    return None if logging.getLogger("yolo_edge").isEnabledFor(logging.INFO) else True


def progress(items: Iterable[Item], title: str, total: int) -> Iterable[Item]:
    return Bar(items, title, total, leave=False, disable=on_terminal_only())
