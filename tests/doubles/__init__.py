"""Stand-ins for a GPU, pycuda and TensorRT."""
