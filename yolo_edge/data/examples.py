"""An image with its boxes."""

from typing import NamedTuple

import numpy as np

# The columns of a box. With a certainty of 0 it is neither an object nor background, as a crowd is.
CORNERS, CLASS, CERTAINTY, COLUMNS = slice(0, 4), 4, 5, 6


class Example(NamedTuple):
    image: np.ndarray  # BGR
    boxes: np.ndarray  # in its pixels
