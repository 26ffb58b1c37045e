"""The CPU in NumPy alone, for the jobs that would otherwise wait for Numba to compile."""
