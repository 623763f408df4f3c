"""COCO accuracy of a detector on labelled images."""
