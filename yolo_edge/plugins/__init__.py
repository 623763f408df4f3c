"""CUDA kernels, their launchers, the TensorRT plugin, and the build of all three."""
