"""The compiled loops of the CPU backend. A change to any of these files empties Numba's cache."""
