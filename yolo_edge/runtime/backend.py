"""What Detector asks of a backend."""

import abc
from typing import Dict, List, Sequence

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

    @abc.abstractmethod
    def close(self) -> None:
        """Free what the backend holds."""
