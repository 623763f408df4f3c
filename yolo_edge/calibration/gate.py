"""Judging an INT8 export against its FP32 original, on images that calibration never saw."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.calibration.images import Images
from yolo_edge.evaluation.accuracy import evaluate
from yolo_edge.runtime.detections import Detections
from yolo_edge.runtime.detector import Detector

log = logging.getLogger(__name__)

DEFAULT_AP_LOSS = 2
MIN_OBJECTS = 8  # one for each held-out image of the smallest set
_MARGIN = 0.05  # any rounding at all moves objects this close to the threshold across it
_SAME_OBJECT_IOU = 0.5


class Budget(NamedTuple):
    """How much accuracy an INT8 export may lose.

    Attributes:
        conf: The confidence threshold that the application will use.
        min_agreement: The lowest recall and precision against the FP32 model at that threshold, in percent.
        max_ap_loss: The most AP that may be lost, where the images have labels. None means 2.
    """

    conf: float = 0.25
    min_agreement: float = 90
    max_ap_loss: float | None = None

    def validate(self) -> None:
        if not (0 < self.conf < 1 - _MARGIN and 0 <= self.min_agreement <= 100 and (self.max_ap_loss or 0) >= 0):
            raise YoloEdgeError(f"INT8 needs a conf from 0 to 0.95, an agreement in percent and an AP loss, not {self}")


def judge(original: Path, quantized: Path, images: Images, budget: Budget) -> None:
    """Report the figures, and raise if one is past the budget."""
    with Detector(original, budget.conf) as before, Detector(quantized, budget.conf) as after:
        pairs = [(before(image), after(image)) for image in images.held_out]
    kept, objects = _agreement(pairs, budget.conf)
    if objects < MIN_OBJECTS:
        raise YoloEdgeError(
            f"the INT8 gate failed: the FP32 model finds {objects} objects in the {len(pairs)} held-out images, and "
            f"a comparison needs {MIN_OBJECTS}; calibrate on images of the real scene. Nothing was written"
        )
    confirmed, claimed = _agreement([pair[::-1] for pair in pairs], budget.conf)
    shares = {"recall": 100 * kept / objects, "precision": 100 * confirmed / claimed if claimed else 0}
    log.info("gate     %d held-out images, with %d objects by FP32 at conf %g", len(pairs), objects, budget.conf)
    log.info("gate     against FP32: recall %.1f%%, precision %.1f%%", *shares.values())
    failures = [
        f"its {name} against FP32 is {share:.1f}%, under --min-agreement {budget.min_agreement:g}"
        for name, share in shares.items()
        if share < budget.min_agreement
    ]
    if images.labels is not None:
        aps = []
        for path in (original, quantized):
            with Detector(path, conf=0.001, iou=before.model.nms.evaluation_iou, multi_label=True) as detector:
                aps.append(evaluate(detector, detector.model, images.labels).ap)
        log.info("gate     against the labels: AP %.1f in FP32, %.1f in INT8", *aps)
        allowed = DEFAULT_AP_LOSS if budget.max_ap_loss is None else budget.max_ap_loss
        if aps[0] - aps[1] > allowed:
            failures.append(f"it loses {aps[0] - aps[1]:.1f} AP, over --max-ap-loss {allowed:g}")
    if failures:
        raise YoloEdgeError(
            f"the INT8 gate failed: {'; '.join(failures)}; calibrate on more images of the real scene, "
            "or use --fp16. Nothing was written"
        )


def _agreement(pairs: Sequence[tuple[Detections, Detections]], conf: float) -> tuple[int, int]:
    """How many of the first side's clear objects the second side also finds, and how many there are."""
    found = total = 0
    for ours, theirs in pairs:
        clear = ours.scores >= conf + _MARGIN
        a, b = ours.xyxy[clear, None], theirs.xyxy
        shared = (np.minimum(a[..., 2:], b[:, 2:]) - np.maximum(a[..., :2], b[:, :2])).clip(0).prod(axis=2)
        union = (a[..., 2:] - a[..., :2]).prod(axis=2) + (b[:, 2:] - b[:, :2]).prod(axis=1) - shared
        same = (shared >= _SAME_OBJECT_IOU * union) & (ours.class_ids[clear, None] == theirs.class_ids)
        found, total = found + int(same.any(axis=1).sum()), total + int(clear.sum())
    return found, total
