"""What Detector asks of a backend."""

import abc
from typing import Dict, List, Optional, Sequence

from yolo_edge.errors import YoloEdgeError
from yolo_edge.plugins.structs import Settings
from yolo_edge.runtime.detections import Found
from yolo_edge.runtime.frames import Frame


class Backend(abc.ABC):
    """Not thread-safe: Detector takes care of that."""

    name: str

    @abc.abstractmethod
    def detect(self, frames: Sequence[Frame], settings: Settings) -> List[Found]:
        """One answer for each of any number of frames."""

    @abc.abstractmethod
    def time_stages(self, frames: Sequence[Frame], settings: Settings) -> Dict[str, float]:
        """Run one batch a stage at a time, and give each stage's milliseconds."""

    def time_layers(self) -> Dict[str, float]:
        """For the batch that ran last."""
        raise YoloEdgeError("only the layers of a TensorRT engine can be timed")

    def gpu_bytes(self) -> Optional[int]:
        return None

    @abc.abstractmethod
    def close(self) -> None:
        """Free what the backend holds."""
