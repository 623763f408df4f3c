"""Detector on TensorRT."""
