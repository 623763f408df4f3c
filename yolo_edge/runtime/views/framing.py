"""Where a region and tiles lie in a frame, also in one that was scaled down before it reached the detector."""

import math
from typing import NamedTuple, Optional, Tuple, Union

import numpy as np

from yolo_edge.model.geometry import place
from yolo_edge.model.spec import Model
from yolo_edge.runtime.frames import Nv12, Window, even_window
from yolo_edge.runtime.views.region import Region
from yolo_edge.runtime.views.tiles import Tiles, tile_grid, tile_windows

Size = Tuple[int, int]


class Framing(NamedTuple):
    """What a model looks at in a source's frames of one size."""

    model: Model
    source_size: Size
    region: Optional[Region]
    tiles: Optional[Tiles]

    @property
    def source_crop(self) -> Window:
        """The region's bounding box in the source's pixels. It is an error if the region misses the frame."""
        return Window(0, 0, *self.source_size) if self.region is None else self.region.window(self.source_size)

    def windows(self, size: Size) -> Tuple[Window, Tuple[Window, ...]]:
        """Return the crop in a frame that has been brought to this size, and the windows of any tiles in that crop."""
        source_crop = self.source_crop
        crop = source_crop if size == self.source_size else _scaled_window(source_crop, self.source_size, size)
        if self.tiles is None:
            return crop, ()
        network = self.model.width, self.model.height
        return crop, tile_windows(tile_grid(self.tiles, source_crop.size, network), crop.size, network)

    def least_size(self) -> Size:
        """Return the smallest size of the frame at which no view has fewer pixels than the network takes of it."""
        crop, tiles = self.windows(self.source_size)
        network, (width, height) = (self.model.width, self.model.height), self.source_size
        spots = [place(self.model.resize, network, view.size) for view in tiles or [crop]]
        least_width = max(math.ceil(width * spot.width / spot.source[0]) for spot in spots)
        least_height = max(math.ceil(height * spot.height / spot.source[1]) for spot in spots)
        return min(least_width, width), min(least_height, height)


class Scaled:
    """A frame that was scaled down for one framing.

    It is run with that framing even if the detector's has changed since, because it may lack the detail for another.
    """

    def __init__(self, image: Union[np.ndarray, Nv12], framing: Framing) -> None:
        self.image, self.framing = image, framing


def _scaled_window(window: Window, source_size: Size, size: Size) -> Window:
    """Round outwards, so that nothing of the window is lost."""
    left, top, right, bottom = (edge * new / old for edge, new, old in zip(window, size * 2, source_size * 2))
    return even_window(int(left), int(top), math.ceil(right), math.ceil(bottom), size)
