"""Plain descriptions of kernels, problems and models, shared by every layer."""
