"""Images with boxes, and their augmentation."""
