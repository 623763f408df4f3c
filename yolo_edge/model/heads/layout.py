"""What all kinds of head have in common. csrc/decode.cuh is the same for the kernels."""

import abc
from typing import Any, Dict, Sequence, Tuple

import numpy as np


def sigmoid(logits: np.ndarray) -> np.ndarray:
    values = np.negative(logits)
    np.exp(values, values)
    values += 1
    return np.divide(1, values, values)


class Layout(abc.ABC):
    """The heads of one model. Each is a tensor of logits, [batch, slots * cell_channels, rows, columns].

    A cell is one slot, such as an anchor, at one position. Its channels are those of its box, then one for each
    class. Cells are numbered by head, slot, row and column.
    """

    kind: str  # its name for people, and in the tables of decoders and kernels

    def __init__(self, heads: Sequence[Any], size: Tuple[int, int], class_count: int) -> None:
        self.heads, self._size, self.class_count = heads, size, class_count

    @property
    @abc.abstractmethod
    def first_class(self) -> int:
        """The number of a cell's channels before its classes."""

    @property
    @abc.abstractmethod
    def gate_channels(self) -> slice:
        """No score of a cell exceeds the sigmoid of the largest of these, so most cells are read no further."""

    @abc.abstractmethod
    def slots(self, head: Any) -> int:
        """The cells at each position."""

    @abc.abstractmethod
    def scores(self, logits: np.ndarray) -> np.ndarray:
        """[n, classes], for the logits of n cells, [n, cell_channels]."""

    @abc.abstractmethod
    def boxes(self, logits: np.ndarray, cells: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        """Centres and sizes in network pixels, [2, n] each, for the logits and the numbers of n cells."""

    @abc.abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """What follows the box in a row of an export's own output."""

    @abc.abstractmethod
    def curvature(self, logits: np.ndarray) -> np.ndarray:
        """What a squared change of each logit costs the detections. INT8 weighs its errors by this."""

    @abc.abstractmethod
    def rules(self) -> Dict[str, bool]:
        """What these heads must have, and whether they do."""

    @abc.abstractmethod
    def summary(self, head: Any) -> str:
        """For people."""

    @property
    def cell_channels(self) -> int:
        return self.first_class + self.class_count

    @property
    def prediction_columns(self) -> int:
        return self.predictions_of(np.zeros((1, self.cell_channels), np.float32)).shape[1]

    @property
    def cell_count(self) -> int:
        return sum(map(self.cells_of, self.heads))

    def grid(self, head: Any) -> Tuple[int, int]:
        """Columns and rows."""
        return self._size[0] // head.stride[0], self._size[1] // head.stride[1]

    def cells_of(self, head: Any) -> int:
        columns, rows = self.grid(head)
        return self.slots(head) * rows * columns

    def shape(self, head: Any) -> Tuple[int, int, int]:
        columns, rows = self.grid(head)
        return self.slots(head) * self.cell_channels, rows, columns

    def planes(self, tensor: np.ndarray) -> np.ndarray:
        """One image's head as [slots, cell_channels, positions]."""
        return tensor.reshape(-1, self.cell_channels, tensor.shape[-2] * tensor.shape[-1])

    def rows(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        """One image's heads as [cells, cell_channels]."""
        return np.concatenate([self.planes(t).transpose(0, 2, 1).reshape(-1, self.cell_channels) for t in tensors])

    def tensor(self, head: Any, rows: np.ndarray) -> np.ndarray:
        """The rows of one head's cells as its tensor."""
        return rows.reshape(self.slots(head), -1, self.cell_channels).transpose(0, 2, 1).reshape(self.shape(head))

    def channels_for(self, head: Any, class_ids: Sequence[int]) -> np.ndarray:
        """The channels that a head keeps if it is to score only these classes."""
        of_a_cell = np.array([*range(self.first_class), *(self.first_class + i for i in class_ids)], np.int64)
        return (np.arange(self.slots(head))[:, None] * self.cell_channels + of_a_cell).ravel()

    def predictions(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        """An export's own output for one image: a row of centre, size and probabilities for each cell."""
        return self.predictions_of(self.rows(tensors))

    def predictions_of(self, logits: np.ndarray) -> np.ndarray:
        """For the first cells."""
        centres, sizes = self.boxes(logits, np.arange(len(logits)))
        return np.hstack([centres.T, sizes.T, self.probabilities(logits)])
