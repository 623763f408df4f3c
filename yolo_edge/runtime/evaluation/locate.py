"""Finding a dataset from a folder, a list of pictures, a dataset yaml or COCO JSON."""

import logging
from pathlib import Path, PureWindowsPath
from typing import Any, Dict, List, Optional, Sequence, Tuple

from yolo_edge.errors import YoloEdgeError
from yolo_edge.files import read_text
from yolo_edge.runtime.evaluation.coco_json import read_coco
from yolo_edge.runtime.evaluation.dataset import Dataset
from yolo_edge.runtime.evaluation.yolo_labels import read_yolo, swap_folder
from yolo_edge.runtime.sources import PICTURE_SUFFIXES, files_below

log = logging.getLogger(__name__)

YAML_SUFFIXES = (".yaml", ".yml")
_MAX_YAML_BYTES = 1 << 20


def read_dataset(path: Path, pictures: Optional[Path] = None) -> Dataset:
    if not path.exists():
        raise YoloEdgeError(f"{path} does not exist; give COCO JSON, a dataset yaml or a folder with YOLO labels")
    if path.suffix.lower() == ".json":
        return read_coco(path, pictures)
    if pictures is not None:
        raise YoloEdgeError("--images goes with COCO JSON; for YOLO labels, give the pictures' folder as --data")
    if path.suffix.lower() in YAML_SUFFIXES:
        return read_yolo(path, *read_yaml(path, ("val", "valid")))
    return read_yolo(path, list_pictures(path), None)


def list_pictures(path: Path, missing_ok: bool = False) -> List[Path]:
    """In a folder, in the one parallel to a labels folder, or named by a list file."""
    if path.is_dir():
        for folder in (path, swap_folder(path.absolute(), "labels", "images")):
            found = [file for file in files_below(folder) if file.suffix.lower() in PICTURE_SUFFIXES]
            if found:
                return found
        raise YoloEdgeError(f"{path} holds no pictures; check the path")
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    if not lines:
        raise YoloEdgeError(f"{path} is empty; list one picture a line")
    return list(dict.fromkeys(_resolve(line, [path.parent, Path()], path, missing_ok) for line in lines))


def read_yaml(
    path: Path, split_keys: Sequence[str], missing_ok: bool = False
) -> Tuple[List[Path], Optional[List[str]]]:
    """The pictures of the first of those splits that it has, and its class names. Its download script is not run."""
    import yaml

    if path.stat().st_size > _MAX_YAML_BYTES:
        raise YoloEdgeError(f"{path} is over 1 MB, so it is not a dataset yaml; check the path")
    try:
        document = yaml.load(read_text(path), yaml.BaseLoader)  # all text, so that names like no and 007 survive
    except (yaml.YAMLError, RecursionError) as error:
        raise YoloEdgeError(f"{path} is not valid YAML: {' '.join(str(error).split())[:200]}") from None
    split = next(filter(None, map(document.get, split_keys)), None) if isinstance(document, dict) else None
    entries = [split] if isinstance(split, str) else split
    if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
        raise YoloEdgeError(f"{path} needs '{split_keys[0]}:' with a folder, a list file, or a list of those")
    root = PureWindowsPath(document["path"]).as_posix() if isinstance(document.get("path"), str) else "."
    # YOLOv5 reads paths from its repository, which is often the folder above the yaml's.
    bases = [path.parent / root, path.absolute().parent.parent / root, Path(root), path.parent]
    places = [_resolve(entry, bases, path) for entry in entries]
    log.info("%s: using %s", path, ", ".join(map(str, places)))
    return list(dict.fromkeys(picture for place in places for picture in list_pictures(place, missing_ok))), _names(
        path, document
    )


def _resolve(written: str, bases: Sequence[Path], origin: Path, missing_ok: bool = False) -> Path:
    """Paths outlive the folder that they were written in, so leading parts are dropped until one exists."""
    parts = PureWindowsPath(written).parts
    whole = [base / PureWindowsPath(written).as_posix() for base in bases]
    # At least two parts stay: a bare "images" could be any split.
    tails = (base.joinpath(*parts[start:]) for start in range(1, len(parts) - 1) for base in bases)
    for candidates in (whole, tails):
        for candidate in candidates:
            if candidate.exists():
                return candidate
    if missing_ok:
        return whole[0]
    raise YoloEdgeError(f"{origin} names {written[:100]}, which does not exist; correct the path")


def _names(path: Path, document: Dict[str, Any]) -> Optional[List[str]]:
    names = document.get("names")
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if names is None:
        return None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise YoloEdgeError(f"{path}: names must be a list, or a mapping from 0, 1, 2 and so on with no gap")
    if document.get("nc", str(len(names))) != str(len(names)):
        raise YoloEdgeError(f"{path} has {len(names)} names, but another number as nc; correct one of them")
    return names
