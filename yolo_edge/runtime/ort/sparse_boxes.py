"""Reading anchor-free heads whose box branches are run only at the cells that can pass the threshold."""

from typing import Any, Dict, List, Sequence, Tuple

import numpy as np

from yolo_edge.model.heads.layout import Layout
from yolo_edge.runtime.host.heads import worth_reading
from yolo_edge.runtime.ort.rewrites.box_branches import features_input, inside_input, neighbours_input


class _Grid:
    """The nine neighbours of each position. One in the padding stands for a position nearby, and is masked."""

    def __init__(self, columns: int, rows: int) -> None:
        down, across = np.indices((rows, columns)).reshape(2, -1, 1) + np.indices((3, 3)).reshape(2, 1, 9) - 1
        self.neighbours = down.clip(0, rows - 1) * columns + across.clip(0, columns - 1)
        inside = (down >= 0) & (down < rows) & (across >= 0) & (across < columns)
        self.inside = inside.astype(np.float32)[:, :, None]


class SparseBoxes:
    """For the outputs of `part_box_branches`, and a session of the graph that it made."""

    def __init__(self, layout: Layout, session: Any, depths: Sequence[int]) -> None:
        self._layout, self._session, self._depths = layout, session, depths
        self._grids = [_Grid(*layout.grid(head)) for head in layout.heads]

    def __call__(self, outputs: Sequence[np.ndarray], conf: float) -> Tuple[np.ndarray, np.ndarray]:
        cells: List[np.ndarray] = []
        class_logits, inputs, first_cell = [], {}, 0
        for level, (classes, features) in enumerate(zip(outputs, outputs[len(self._grids) :])):
            planes = classes.reshape(len(classes), -1)
            positions = worth_reading(planes.max(axis=0), conf)
            cells.append(positions + first_cell)
            class_logits.append(planes.take(positions, 1).T)
            first_cell += planes.shape[1]
            inputs[features_input(level)] = features.reshape(-1, features.shape[2])
            inputs.update(self._neighbourhoods(level, positions))
        if not any(map(len, cells)):
            return cells[0], np.empty((0, self._layout.cell_channels), np.float32)
        box_logits = self._session.run(None, inputs)
        return np.concatenate(cells), np.hstack([np.concatenate(box_logits), np.concatenate(class_logits)])

    def _neighbourhoods(self, level: int, positions: np.ndarray) -> Dict[str, np.ndarray]:
        """From the last convolution back: each is needed at the neighbours of the next one's positions."""
        grid, inputs = self._grids[level], {}
        for depth in reversed(range(self._depths[level])):
            neighbours = grid.neighbours.take(positions, 0)
            inputs[inside_input(level, depth)] = grid.inside.take(positions, 0)
            if depth:  # the first reads the whole map, and the others only the positions that were computed
                positions = np.unique(neighbours)
                neighbours = positions.searchsorted(neighbours)
            inputs[neighbours_input(level, depth)] = neighbours
        return inputs
