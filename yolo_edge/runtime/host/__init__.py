"""The NumPy twins of the CUDA kernels."""
