"""The CPU backend: the only code that imports Numba."""
