"""What a model is: its spec and heads, its description, its ONNX file, and its geometry."""
