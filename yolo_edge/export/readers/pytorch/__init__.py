"""PyTorch checkpoints, read as data."""
