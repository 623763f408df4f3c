"""The settings of a training run."""

import math
from dataclasses import dataclass

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.data.augmentation import Strengths

_RANGES = {
    **dict.fromkeys(["mosaic", "mixup", "flip", "adversarial", "colour"], (0, 1)),
    **dict.fromkeys(["label_smoothing", "dropblock"], (0, 0.5)),
    "smallest_shape": (0.25, 1),
    "zoom": (1, 8),
    "rotation": (0, 180),
    "learning_rate": (1e-8, 1e4),
    "batch": (2, 4096),
    "epochs": (1, 100_000),
    "seed": (0, 2**32 - 1),
}
_WHOLE_NUMBERS = "batch", "epochs", "seed"


@dataclass(frozen=True)
class Recipe:
    """How to train. None leaves a setting to the trainer, which chooses by the model, the data and the machine.

    Attributes:
        epochs: The passes over the training images.
        batch: The images in a step of each process.
        learning_rate: AdamW's peak rate, between a warm-up and a cosine decay.
        seed: It decides the initial weights, the anchors, the order of the images and their augmentation.
        mosaic: The share of samples that are made of four images.
        mixup: The share of samples that are blended with another.
        zoom: The largest factor by which an image is enlarged or shrunk.
        rotation: The largest turn, in degrees. Boxes grow as they turn.
        flip: The share of images that are mirrored. Use 0 where left and right mean different classes.
        colour: The strength of the changes of hue, saturation and brightness, from 0 to 1.
        smallest_shape: The input's size varies from step to step, down to this share of each side. 1 turns that off.
        label_smoothing: How far the class targets move from 0 and 1 toward each other.
        dropblock: The share of the heads' input features that DropBlock hides.
        adversarial: The share of steps with self-adversarial training, each of which costs twice as much.
        fit_anchors: Whether to fit the anchors to the boxes. By default, trained weights keep theirs if they fit.
        freeze_stem: Whether trained weights keep their layers before stride 8 as they are.
        mixed_precision: By default, it is used where the hardware has 16-bit arithmetic.
    """

    epochs: int | None = None
    batch: int = 8
    learning_rate: float | None = None
    seed: int = 0
    mosaic: float | None = None
    mixup: float | None = None
    zoom: float = 1.6
    rotation: float = 0.0
    flip: float = 0.5
    colour: float = 0.5
    smallest_shape: float = 0.75
    label_smoothing: float = 0.0
    dropblock: float = 0.0
    adversarial: float = 0.0
    fit_anchors: bool | None = None
    freeze_stem: bool = True
    mixed_precision: bool | None = None

    def validate(self) -> None:
        for name, (lowest, highest) in _RANGES.items():
            value = getattr(self, name)
            if value is None and getattr(Recipe, name) is None:
                continue
            kind, noun = (int, "whole number") if name in _WHOLE_NUMBERS else (int | float, "number")
            if not isinstance(value, kind) or math.isnan(value) or not lowest <= value <= highest:
                raise YoloEdgeError(f"{name} is a {noun} from {lowest} to {highest}, not {value!r}")


def strengths_of(recipe: Recipe) -> Strengths:
    return Strengths(recipe.mosaic or 0, recipe.mixup or 0, recipe.zoom, recipe.rotation, recipe.flip, recipe.colour)
