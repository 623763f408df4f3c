"""What scaling in a Jetson's converter costs in AP, and saves in bytes: converter_scaling.py DATASET EXPORT...

Each image becomes an NV12 frame, as a decoder gives it. The whole frame is compared with frames whose planes were
scaled apart, as the converter scales them. The filters are OpenCV's, and only model the hardware's, whose weights
are not in NVIDIA's sources. Any change of the pixels moves the AP of a few hundred images by chance, so each image is
used several times, at slightly different sizes and places.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from tabulate import tabulate

from yolo_edge import Detections, Detector, Nv12, Region
from yolo_edge.evaluation.accuracy import labelled_images
from yolo_edge.evaluation.average_precision import Verdicts
from yolo_edge.evaluation.dataset import Dataset, Label, match_classes
from yolo_edge.evaluation.locate import read_dataset
from yolo_edge.model import description
from yolo_edge.model.colours import Coding
from yolo_edge.model.spec import Model
from yolo_edge.runtime.views.framing import Framing, Scaled, Size
from yolo_edge.video.pixels import as_bgr, copy_as_nv12, planes_of
from yolo_edge.video.scaling import scaled_size

Filter = Callable[[np.ndarray, Size], np.ndarray]
Way = Callable[[Nv12, Size], Nv12 | np.ndarray]

HALVES = 40


def opencv_filter(interpolation: int) -> Filter:
    return lambda plane, size: cv2.resize(plane, size, interpolation=interpolation)


def low_pass(plane: np.ndarray, size: Size) -> np.ndarray:
    """Lanczos, widened with the scale as filters of many taps are."""
    return cv2.merge([np.asarray(Image.fromarray(each).resize(size, Image.LANCZOS)) for each in cv2.split(plane)])


def nv12_with(resize: Filter) -> Way:
    def scale(frame: Nv12, size: Size) -> Nv12:
        luma, chroma = planes_of(frame)
        return copy_as_nv12(resize(luma, size), [resize(chroma, (size[0] // 2, size[1] // 2))], frame.coding)

    return scale


BILINEAR = opencv_filter(cv2.INTER_LINEAR)
WAYS: dict[str, Way] = {
    "nearest": nv12_with(opencv_filter(cv2.INTER_NEAREST_EXACT)),
    "bilinear": nv12_with(BILINEAR),
    "bicubic": nv12_with(opencv_filter(cv2.INTER_CUBIC)),
    "low-pass": nv12_with(low_pass),
    "bgrx": lambda frame, size: cv2.cvtColor(BILINEAR(as_bgr(frame), size), cv2.COLOR_BGR2BGRA),
}


def placed(
    image: np.ndarray, labels: list[Label], size: Size, random: np.random.Generator
) -> tuple[np.ndarray, list[Label]]:
    """Put an image and its labels on a grey frame, nearly as large as fits, at a random place and perhaps mirrored."""
    own = np.array(image.shape[1::-1])
    inner = np.rint(own * min(size / own) * random.uniform(0.9, 1)).astype(int)
    (width, height), (left, top) = inner, random.integers(size - inner + 1)
    frame = np.full((size[1], size[0], 3), 114, np.uint8)
    frame[top : top + height, left : left + width] = cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC)
    boxes = np.reshape([label.box for label in labels], (-1, 4)) * np.tile(inner / own, 2) + (left, top, 0, 0)
    if random.random() < 0.5:
        frame, boxes[:, 0] = cv2.flip(frame, 1), size[0] - boxes[:, 0] - boxes[:, 2]
    return frame, [label._replace(box=tuple(box), area=None) for label, box in zip(labels, boxes.tolist())]


def as_nv12(image: np.ndarray) -> Nv12:
    """Chroma is the mean of each four pixels, where OpenCV alone would take the first."""
    height, width = image.shape[:2]
    halved = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    blocks = cv2.resize(halved, (width, height), interpolation=cv2.INTER_NEAREST)
    luma = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)[:height]
    chroma = cv2.cvtColor(blocks, cv2.COLOR_BGR2YUV_I420)[height:].reshape(2, height // 2, width // 2)
    return copy_as_nv12(luma, list(chroma), Coding())


def labelled_frames(dataset: Dataset, model: Model, size: Size, copies: int) -> Iterator[tuple[Nv12, list[Label]]]:
    random = np.random.default_rng(0)
    for image, labels in labelled_images(dataset, match_classes(dataset, model.names)):
        for _ in range(copies):
            frame, moved = placed(image, labels, size, random)
            yield as_nv12(frame), moved


def average_precisions(verdicts: Verdicts, model: Model, copies: int) -> np.ndarray:
    """Return the AP of all images, and then of random halves, whose spread is the standard error of the first.

    Every call draws the same halves, and an image's copies stay together.
    """
    random, count = np.random.default_rng(0), verdicts.image_count // copies
    halves = [np.repeat(random.permutation(count) % 2 == 0, copies) for _ in range(HALVES)]
    return np.array([np.mean([*verdicts.precisions(model.class_ids, own).values()]) for own in [None, *halves]])


def measure(export: Path, dataset: Dataset, args: argparse.Namespace) -> list[list[str]]:
    model = description.read(export).model
    framing = Framing(model, tuple(args.frame), args.region, (1, 1))
    size = scaled_size(framing)
    if size is None:
        raise SystemExit(f"{export} would get such frames whole")
    truths: list[list[Label]] = []
    results: dict[str, list[Detections]] = {name: [] for name in ["whole", *args.ways]}
    byte_counts: dict[str, int] = {}
    with Detector(export, conf=0.001, iou=model.nms.iou_for_evaluation, multi_label=True) as detector:
        for frame, labels in labelled_frames(dataset, model, framing.source_size, args.copies):
            truths.append(labels)
            for name, own in results.items():
                pixels = frame if name == "whole" else WAYS[name](frame, size)
                own += detector([Scaled(pixels, framing)])
                byte_counts[name] = sum(plane.nbytes for plane in planes_of(pixels))
    aps = {name: average_precisions(Verdicts(truths, own), model, args.copies) for name, own in results.items()}
    rows = []
    for name, own in aps.items():
        change = own - aps["whole"]
        difference = "" if name == "whole" else f"{change[0]:+.2f} ± {change[1:].std(ddof=1):.2f}"
        rows.append([export.name, name, f"{byte_counts[name] / 1e6:.2f}", f"{own[0]:.2f}", difference])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("exports", type=Path, nargs="+")
    parser.add_argument("--frame", type=int, nargs=2, metavar=("W", "H"), default=(1920, 1080), help="both even")
    parser.add_argument("--copies", type=int, default=4, help="of each image")
    parser.add_argument("--region", type=Region, help="with a region, the detector resizes the scaled frame again")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    args = parser.parse_args()
    dataset, headers = read_dataset(args.data), ["Model", "Frame", "MB", "AP", "Change ± standard error"]
    for export in args.exports:
        print(tabulate(measure(export, dataset, args), headers, disable_numparse=True), flush=True)


if __name__ == "__main__":
    main()
