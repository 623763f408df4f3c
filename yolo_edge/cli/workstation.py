"""What the commands that need PyTorch have in common."""

import os
from pathlib import Path
from typing import Optional

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.pythons import can_export


def prepare(job: str) -> None:
    """Call it before torch is imported."""
    if not can_export():
        raise YoloEdgeError(f"{job} needs Python 3.10 and torch, from the [export] extra; use a workstation")
    # Idle OpenMP threads spin, and on a busy machine keep the core from the one they wait for. Read as torch loads.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def output_for(model: str, given: Optional[Path], suffix: str) -> Path:
    out = given or Path()
    return out / f"{Path(model).stem}-{suffix}.onnx" if out.is_dir() else out
