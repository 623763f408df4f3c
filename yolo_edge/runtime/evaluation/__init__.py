"""COCO accuracy of a detector on labelled pictures."""
