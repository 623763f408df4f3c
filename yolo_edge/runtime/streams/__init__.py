"""Cameras and files, read on threads of their own and batched through one Detector."""
