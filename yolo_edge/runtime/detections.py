"""What a detector finds."""

from typing import Any, Dict, List, NamedTuple, Sequence

import numpy as np


class Found(NamedTuple):
    """A backend's answer for one frame: network pixels, the heads' own class numbers, and status bits."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    status: int

    def rows(self) -> np.ndarray:
        return np.column_stack([self.boxes, self.scores, self.classes])


class Detections:
    """The objects in one frame, best first. The arrays belong to the caller."""

    __slots__ = ("_all_names", "capped", "class_ids", "scores", "xyxy")

    def __init__(
        self, xyxy: np.ndarray, scores: np.ndarray, class_ids: np.ndarray, all_names: Sequence[str], capped: bool
    ) -> None:
        self.xyxy = xyxy  # (n, 4) float32, in the frame's pixels and clipped to it
        self.scores = scores
        self.class_ids = class_ids
        self.capped = capped  # a limit was reached, so weaker objects may be missing
        self._all_names = all_names

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return "Detections({})".format(", ".join(f"{name} {score:.2f}" for name, score in zip(self.names, self.scores)))

    @property
    def names(self) -> List[str]:
        return [self._all_names[class_id] for class_id in self.class_ids]

    def to_list(self) -> List[Dict[str, Any]]:
        """One dictionary an object, ready for JSON."""
        columns = self.xyxy.tolist(), self.scores.tolist(), self.class_ids.tolist(), self.names
        return [
            {"xyxy": [round(edge, 2) for edge in box], "score": round(score, 5), "class_id": class_id, "name": name}
            for box, score, class_id, name in zip(*columns)
        ]
