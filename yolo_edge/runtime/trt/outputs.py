"""The kernels' outputs, in one buffer that comes back in one copy."""

from typing import List

import numpy as np

from yolo_edge.runtime.detections import RawDetections
from yolo_edge.runtime.trt.cuda import Gpu
from yolo_edge.runtime.trt.staging import carve


class OutputBuffer:
    def __init__(self, gpu: Gpu, batch: int, capacity: int) -> None:
        layouts = [
            (np.int32, (batch,)),
            (np.float32, (batch, capacity, 4)),
            (np.float32, (batch, capacity)),
            (np.int32, (batch, capacity)),
            (np.int32, (batch,)),
        ]
        offsets, total = carve([4 * int(np.prod(shape)) for _, shape in layouts])
        self.buffer = gpu.buffer(total, gpu.maps_results)
        self.addresses = [self.buffer.address + offset for offset in offsets]  # in the order of OUTPUT_NAMES
        self._counts, self._boxes, self._scores, self._classes, self._status = (
            np.ndarray(shape, dtype, self.buffer.host.data, offset) for (dtype, shape), offset in zip(layouts, offsets)
        )

    def unused_rows_are_zero(self) -> bool:
        outputs = self._boxes, self._scores, self._classes
        return not any(output[slot, count:].any() for output in outputs for slot, count in enumerate(self._counts))

    def read(self, batch: int) -> List[RawDetections]:
        """Copies, because the next frame overwrites the buffer."""
        answers = []
        for slot in range(batch):
            rows = slot, slice(self._counts.item(slot))
            columns = self._boxes[rows].copy(), self._scores[rows].copy(), self._classes[rows].copy()
            answers.append(RawDetections(*columns, self._status.item(slot)))
        return answers
