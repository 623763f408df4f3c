"""The cfg and the class names that go with a weights file."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.text_files import read_names

log = logging.getLogger(__name__)


def find_cfg(weights: Path) -> Path:
    namesakes, others = _beside(weights, (".cfg", ".cfg.txt"))
    if not namesakes and len(others) != 1:
        raise YoloEdgeError(f"{weights} needs its cfg; put {weights.stem}.cfg beside it, or pass --cfg")
    cfg = (namesakes or others)[0]
    log.info("cfg: %s", cfg)
    return cfg


def class_names(weights: Path, given: Path | None, stored: Sequence[str] | None, count: int) -> Sequence[str]:
    """Names from the user's file, the checkpoint, or a file beside it. Failing those, numbers: never a guess."""
    if given is not None:
        return _counted(read_names(given), count, given)
    if stored is not None and list(stored) != [str(number) for number in range(count)]:
        return _counted(stored, count, weights)
    namesakes, others = _beside(weights, (".names", ".names.txt"))
    fitting = namesakes[:1] or [path for path in others if _has_names(path, count)]
    if len(fitting) == 1:
        log.info("names: %s", fitting[0])
        return _counted(read_names(fitting[0]), count, fitting[0])
    log.warning("found no single file of %d class names beside %s; using numbers (see --names)", count, weights.name)
    return [str(number) for number in range(count)]


def _has_names(path: Path, count: int) -> bool:
    try:
        return len(read_names(path)) == count
    except YoloEdgeError as error:
        log.warning("%s", error)
        return False


def _counted(names: Sequence[str], count: int, origin: Path) -> Sequence[str]:
    if len(names) != count:
        raise YoloEdgeError(f"{origin} has {len(names)} names, but the model has {count} classes; see --names")
    return names


def _beside(weights: Path, endings: tuple[str, ...]) -> tuple[list[Path], list[Path]]:
    """Files named after the weights, with or without the suffix that Darknet's training adds, and all the others."""
    stems = weights.stem, re.sub(r"_(best|last|final|ema|\d+)$", "", weights.stem)
    files = {path.name.lower(): path for path in sorted(weights.parent.iterdir()) if not path.name.startswith(".")}
    namesakes = [files[name] for stem in stems for ending in endings if (name := (stem + ending).lower()) in files]
    return namesakes, [path for name, path in files.items() if name.endswith(endings) and path not in namesakes]
