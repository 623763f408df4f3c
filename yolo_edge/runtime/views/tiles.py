"""Dividing a frame into overlapping tiles, so that small objects keep their pixels."""

import functools
import math
import re
from numbers import Integral
from typing import Any, List, Optional, Tuple, Union

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.runtime.frames import Window, even_window

Tiles = Union[str, Tuple[int, int]]  # AUTO, or columns and rows

AUTO = "auto"
_MOST_A_SIDE = 64
_OVERLAP = 0.15  # of a tile's side
_AUTO_SHRINK = 1.2  # the most by which the network's input is smaller than an automatic tile


def as_tiles(tiles: Any) -> Optional[Tiles]:
    if tiles is None:
        return None
    counts = tiles
    if isinstance(tiles, str):
        text = tiles.strip().lower()
        if text == AUTO:
            return AUTO
        match = re.fullmatch(r"([0-9]{1,9})x([0-9]{1,9})", text)
        counts = match and tuple(map(int, match.groups()))
    is_pair = isinstance(counts, (tuple, list)) and len(counts) == 2
    if not is_pair or not all(isinstance(count, Integral) and 0 < int(count) <= _MOST_A_SIDE for count in counts):
        raise YoloEdgeError(f"tiles is auto, or columns and rows from 1 to {_MOST_A_SIDE} such as 3x2, not {tiles!r}")
    return int(counts[0]), int(counts[1])


def tile_grid(tiles: Tiles, size: Tuple[int, int], network: Tuple[int, int]) -> Tuple[int, int]:
    """Return the numbers of columns and rows."""
    if isinstance(tiles, str):
        return _auto_count(size[0], network[0]), _auto_count(size[1], network[1])
    return tiles


@functools.lru_cache(maxsize=64)
def tile_windows(tiles: Tiles, size: Tuple[int, int], network: Tuple[int, int]) -> Tuple[Window, ...]:
    """The whole frame, for objects larger than a tile, and then each tile. Empty if one tile is the whole frame."""
    columns, rows = tile_grid(tiles, size, network)
    whole = Window(0, 0, *size)
    windows = {
        even_window(left, top, right, bottom, size)
        for left, right in _spans(size[0], columns)
        for top, bottom in _spans(size[1], rows)
    }
    windows.discard(whole)
    return (whole, *sorted(windows)) if windows else ()


def _auto_count(side: int, network_side: int) -> int:
    longest = _AUTO_SHRINK * network_side
    return max(math.ceil((side / longest - _OVERLAP) / (1 - _OVERLAP) - 1e-9), 1)


def _spans(side: int, count: int) -> List[Tuple[int, int]]:
    """Of equal even length, so that the tiles share one table of resize weights."""
    length = 2 * math.ceil(side / (count - (count - 1) * _OVERLAP) / 2)
    last_start = max(side + side % 2 - length, 0)
    starts = [2 * round(last_start * index / max(count - 1, 1) / 2) for index in range(count)]
    return [(start, start + length) for start in starts]
