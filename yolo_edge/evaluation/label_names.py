"""The class names that labelling tools leave with YOLO labels, which say what the labels' numbers mean."""

import logging
import os
from pathlib import Path
from typing import List, Optional, Sequence, Tuple

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.text_files import read_names
from yolo_edge.evaluation.dataset_files import YAML_SUFFIXES, load_yaml, yaml_names

log = logging.getLogger(__name__)

_FILE_NAMES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels", "data.yaml")
_LEVELS = 3  # from root/labels/val or root/val/labels up to root


def find_names(origin: Path, labelled: Sequence[Tuple[Path, Path]]) -> Optional[List[str]]:
    """`labelled` has images with their label files."""
    label_files = {file for _, file in labelled}
    sources = set()
    for images, labels in {(image.absolute().parent, file.parent) for image, file in labelled}:
        choices = (folder / name for folder in _folders(origin, images, labels) for name in _FILE_NAMES)
        sources.add(next((path for path in choices if path.is_file() and path not in label_files), None))
    lists = {path: _read(path) for path in sorted(filter(None, sources))}
    if not lists:
        return None
    longest = max(lists, key=lambda path: len(lists[path]))
    for path, names in lists.items():
        if names != lists[longest][: len(names)]:  # labelImg adds names at the end as they come up
            raise YoloEdgeError(f"{path} and {longest} number the classes differently; give one of the folders")
    if lists[longest]:
        log.info("%s: class names from %s", origin, longest)
    return lists[longest] or None


def _folders(origin: Path, images: Path, labels: Path) -> List[Path]:
    """Nearest first, and within the dataset."""
    images, labels, given = (Path(os.path.abspath(path)) for path in (images, labels, origin))
    root = Path(os.path.commonpath([str(images), str(labels), str(given)]))
    if "images" in (images.name, images.parent.name) and root.name in ("train", "val", "valid", "test"):
        root = root.parent
    above = [folder for folder in list(labels.parents)[: _LEVELS - 1] if folder == root or root in folder.parents]
    return [labels, images, *above]


def _read(path: Path) -> List[str]:
    return (yaml_names(path, load_yaml(path)) or []) if path.suffix in YAML_SUFFIXES else read_names(path)
