"""Detector on ONNX Runtime."""
