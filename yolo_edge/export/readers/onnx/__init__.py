"""Other exporters' ONNX files. `reader.read_onnx` is the way in."""
