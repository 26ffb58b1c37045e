"""The CUDA backend: host code for the kernels in kernels_cuda/."""
