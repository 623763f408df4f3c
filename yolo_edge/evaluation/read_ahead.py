"""Decoding the next frames while the caller works on this one."""

import collections
from concurrent.futures import ThreadPoolExecutor
from typing import Generator, Iterable, TypeVar

Item = TypeVar("Item")


def read_ahead(items: Iterable[Item], depth: int) -> Generator[Item, None, None]:
    """The same items, none of which may be None, and the same errors, drawn on another thread."""
    iterator = iter(items)
    with ThreadPoolExecutor(max_workers=1) as worker:
        pending = collections.deque(worker.submit(next, iterator, None) for _ in range(depth))
        while True:
            item = pending.popleft().result()
            if item is None:
                return
            pending.append(worker.submit(next, iterator, None))
            yield item
