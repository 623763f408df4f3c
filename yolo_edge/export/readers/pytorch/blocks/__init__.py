"""The blocks that checkpoints name, in a module for each line of projects.

Unpickling fills in their children and settings, so each needs only its arithmetic.
"""

from torch import nn

from yolo_edge.export.readers.pytorch.blocks import attention, branches, lite, ultralytics, yolov5, yolov7

# By class name alone: releases moved classes between modules, forks borrow them, and Mish comes from several packages.
BLOCKS: dict[str, type[nn.Module]] = {
    name: block
    for family in (yolov5, yolov7, lite, ultralytics, attention, branches)
    for name, block in family.BLOCKS.items()
}
