"""What a run shows of itself: a line and a row for each epoch, its curves, and a sheet of its samples."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from yolo_edge.base import charts
from yolo_edge.base.files import replacing
from yolo_edge.data.examples import CERTAINTY, CLASS, CORNERS, Example
from yolo_edge.runtime.detections import Detections
from yolo_edge.video.annotation import draw_box

SHEET_SAMPLES, _SHEET_COLUMNS, _CELL_WIDTH, _GAP = 16, 4, 480, 2


class Epoch(NamedTuple):
    epoch: int
    box_loss: float
    objectness_loss: float
    class_loss: float
    ap: float | None = None  # if it was validated
    ap50: float | None = None
    seconds: float = 0

    @property
    def loss(self) -> float:
        return self.box_loss + self.objectness_loss + self.class_loss

    def summary(self, epochs: int) -> str:
        losses = f"box {self.box_loss:.3f}  objectness {self.objectness_loss:.3f}  class {self.class_loss:.3f}"
        accuracy = "" if self.ap is None else f"  AP {self.ap:.1f}  AP50 {self.ap50:.1f}"
        return f"epoch {self.epoch:{len(str(epochs))}}/{epochs}  {losses}  {self.seconds:.1f} s{accuracy}"


def write_history(history: Sequence[Epoch], path: Path) -> None:
    with replacing(path) as draft, draft.open("w", newline="") as file:
        rows = ([None if value is None else round(value, 4) for value in epoch] for epoch in history)
        csv.writer(file).writerows([Epoch._fields, *rows])


def draw_curves(history: Sequence[Epoch], against: str, path: Path) -> None:
    figure = charts.new_figure(10, 4)
    losses, accuracy = figure.subplots(1, 2, sharex=True)
    panels = {
        losses: {"box_loss": "box", "objectness_loss": "objectness", "class_loss": "class"},
        accuracy: {"ap50": "AP50", "ap": "AP"},
    }
    for axes, curves in panels.items():
        for field, label in curves.items():
            points = [(epoch.epoch, getattr(epoch, field)) for epoch in history if getattr(epoch, field) is not None]
            axes.plot(*zip(*points), marker=".", label=label)
        axes.set(xlabel="epoch", ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()
    losses.set(title="Training loss")
    accuracy.set(title=f"Validation against {against}", ylim=(0, 100))
    charts.save(figure, path)


def draw_samples(samples: Sequence[Example], names: Sequence[str], path: Path) -> None:
    """The number beside a class is the box's certainty. Ignored boxes are left out."""
    height, width = samples[0].image.shape[:2]
    cells = [_cell(sample, names, (_CELL_WIDTH, round(_CELL_WIDTH * height / width))) for sample in samples]
    cells += [np.zeros_like(cells[0])] * (-len(cells) % _SHEET_COLUMNS)
    sheet = np.vstack([np.hstack(cells[at : at + _SHEET_COLUMNS]) for at in range(0, len(cells), _SHEET_COLUMNS)])
    with replacing(path) as draft:
        draft.write_bytes(cv2.imencode(".jpg", sheet)[1].tobytes())


def _cell(sample: Example, names: Sequence[str], side: tuple[int, int]) -> np.ndarray:
    scale = min(np.divide(side, sample.image.shape[1::-1]))
    image, boxes = cv2.resize(sample.image, None, fx=scale, fy=scale), sample.boxes[sample.boxes[:, CERTAINTY] > 0]
    for box in Detections(boxes[:, CORNERS] * scale, boxes[:, CERTAINTY], boxes[:, CLASS].astype(int), names, False):
        draw_box(image, box, thickness=1)
    right, below = np.subtract(side, image.shape[1::-1]).tolist()
    return cv2.copyMakeBorder(image, _GAP, below + _GAP, _GAP, right + _GAP, cv2.BORDER_CONSTANT)
