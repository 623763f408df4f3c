"""A run's batches. Each depends only on the seed and its own number, so a run repeats and resumes exactly."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.data.augmentation import Augmenter, View
from yolo_edge.data.examples import Example
from yolo_edge.export.learning import as_pixels
from yolo_edge.model.heads.anchor_based import AnchorHead
from yolo_edge.model.spec import Model
from yolo_edge.training.assignment import Targets, assign
from yolo_edge.training.examples import Entry, fitted_size, object_sides
from yolo_edge.training.recipe import Recipe, strengths_of

_SHAPES = 0, 0.4, 0.8  # of the way from the smallest to the full size; few, since each has its own kernels
_PLAIN_ENDING = 0.15  # the share of the steps, at the end, that see whole images at their full size


class Batch(NamedTuple):
    pixels: Tensor  # as `as_pixels` gives them
    targets: list[Targets]


class Batches(Dataset[Batch | YoloEdgeError]):
    """An epoch is a whole number of batches for each of `processes`."""

    def __init__(
        self, entries: Sequence[Entry], model: Model, size_step: int, recipe: Recipe, epochs: int, processes: int
    ) -> None:
        self._entries, self._model, self._size_step, self._recipe = entries, model, size_step, recipe
        self.per_epoch = math.ceil(len(entries) / recipe.batch / processes) * processes
        self._count = epochs * self.per_epoch
        # No work is spent on the padding that most images would get.
        self._sides = np.percentile([fitted_size(entry, model) for entry in entries], 75, axis=0)
        large_objects = np.percentile(object_sides(entries, model), 90, axis=0)
        self._largeness = min((2 * large_objects / self._sides).max(), 1)  # 1 if they span half an image

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> Batch | YoloEdgeError:
        """An error is returned, because a DataLoader's worker would add a traceback to its message."""
        try:
            samples = self.samples(number)
        except YoloEdgeError as error:
            return error
        size = samples[0].image.shape[1], samples[0].image.shape[0]
        targets = assign([sample.boxes for sample in samples], cast(Sequence[AnchorHead], self._model.heads), size)
        return Batch(as_pixels(samples, self._model.channels), targets)

    def samples(self, number: int) -> list[Example]:
        recipe = self._recipe
        epoch, position = divmod(number, self.per_epoch)
        order = np.random.default_rng([recipe.seed, 1, epoch]).permutation(len(self._entries))
        chosen = order.take(range(position * recipe.batch, (position + 1) * recipe.batch), mode="wrap")
        random = np.random.default_rng([recipe.seed, 2, number])
        sources = [self._entries[index].read() for index in chosen.tolist()]
        return Augmenter(self._model, strengths_of(recipe), random).samples(sources, self._view(number, random))

    def _view(self, number: int, random: np.random.Generator) -> View:
        is_ending = number >= (1 - _PLAIN_ENDING) * self._count
        shape = 1 if is_ending else float(np.interp(random.choice(_SHAPES), (0, 1), (self._recipe.smallest_shape, 1)))
        steps = np.ceil(self._sides * shape / self._size_step - 0.25).clip(min=1)
        width, height = (steps * self._size_step).astype(int).tolist()
        # A smaller input shows a part of the scene where objects are small, and shrinks it where they would be cut.
        return View(width, height, zoom=shape**self._largeness, composite=not is_ending)
