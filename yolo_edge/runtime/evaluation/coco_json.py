"""COCO's JSON format."""

import json
import math
from pathlib import Path, PureWindowsPath
from typing import Any, Dict, List, Optional

from yolo_edge.errors import YoloEdgeError
from yolo_edge.runtime.evaluation.dataset import Dataset, Label, Sample


def read_coco(path: Path, pictures: Optional[Path]) -> Dataset:
    try:
        return _parse(path, json.loads(path.read_bytes()), pictures)
    except KeyError as error:
        raise YoloEdgeError(f"{path} is not COCO JSON: an entry lacks {error}") from None
    except (ValueError, TypeError) as error:
        raise YoloEdgeError(f"{path} is not COCO JSON: {error}") from None


def _parse(path: Path, document: Dict[str, Any], pictures: Optional[Path]) -> Dataset:
    categories = sorted(document["categories"], key=lambda category: int(category["id"]))
    numbers = {_key(category["id"]): number for number, category in enumerate(categories)}
    labels: Dict[str, List[Label]] = {_key(image["id"]): [] for image in document["images"]}
    if len(labels) < len(document["images"]) or len(numbers) < len(categories):
        raise ValueError("two images or two categories have the same id")
    for annotation in document["annotations"]:
        image, category = _key(annotation["image_id"]), _key(annotation["category_id"])
        if image not in labels or category not in numbers:
            raise ValueError(f"an annotation names image {image} and category {category}, which are not both listed")
        left, top, width, height = map(float, annotation["bbox"])
        if not math.isfinite(left + top + width + height):
            raise ValueError(f"a box of image {image} holds NaN or infinity")
        labels[image].append(
            Label(numbers[category], (left, top, width, height), bool(int(annotation.get("iscrowd") or 0)))
        )
    files = _find_pictures(path, [image["file_name"] for image in document["images"]], pictures)
    samples = [
        Sample(
            file, labels[_key(image["id"])], (int(image["width"]), int(image["height"])) if image.get("width") else None
        )
        for file, image in zip(files, document["images"])
    ]
    return Dataset(path, samples, [str(category["name"]) for category in categories], normalized=False)


def _key(identifier: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(identifier) if isinstance(identifier, float) else identifier)


def _find_pictures(path: Path, file_names: List[str], given: Optional[Path]) -> List[Path]:
    here, split = path.resolve().parent, path.stem.rpartition("_")[2]
    usual = [
        here,
        here / "images",
        here / split,
        *(here.parent / name for name in (split, f"images/{split}", "images")),
    ]
    written = [PureWindowsPath(name) for name in file_names]  # which takes both kinds of slash
    layouts = [name.as_posix() for name in written], [name.name for name in written]
    options = [[folder / name for name in names] for folder in ([given] if given else usual) for names in layouts]
    files = max(options, key=lambda paths: sum(picture.is_file() for picture in paths[:20]))
    missing = [picture for picture in files if not picture.is_file()]
    if missing:
        raise YoloEdgeError(
            f"{len(missing)} of the {len(files)} pictures in {path} are missing, such as {missing[0]}; see --images"
        )
    return files
