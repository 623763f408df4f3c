"""Training and fine-tuning models with anchors, from labels or from a teacher. It needs the [export] extra."""

from yolo_edge.base.pythons import require_training_python

require_training_python()  # before the imports, which an older Python cannot parse

from yolo_edge.training.pipeline import Trained, train  # noqa: E402
from yolo_edge.training.recipe import Recipe  # noqa: E402

__all__ = ["Recipe", "Trained", "train"]
