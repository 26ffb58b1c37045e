"""Copying kernel values that the row cache already holds, where that beats computing them."""

import numpy as np

from gpusvm.backends.cpu.jit import compiled
from gpusvm.core.arrays import Array

_LINES = 16  # written side by side, so that each cache line is fetched once


@compiled
def gather(stored: Array, sources: Array, places: Array, out: Array, targets: Array) -> None:
    """out[targets[c] + r] = stored[sources[c] + places[r]]."""
    for c in range(len(sources)):
        source, target = stored[sources[c] :], out[targets[c] :]
        for r in range(len(places)):
            target[r] = source[np.uint32(places[r])]


@compiled
def mirror(out: Array, new_at: Array, new: Array, known_at: Array, known: Array) -> None:
    """By symmetry: out[new_at[a] + known[b]] = out[known_at[b] + new[a]]."""
    for first in range(0, len(known), _LINES):
        last = min(first + _LINES, len(known))
        for a in range(len(new)):
            for b in range(first, last):
                out[np.uint64(new_at[a] + known[b])] = out[np.uint64(known_at[b] + new[a])]


@compiled
def spread_out(out: Array, at: Array, places: Array) -> None:
    """Move out[at[c] + r] to out[at[c] + places[r]], for ascending places."""
    for c in range(len(at)):
        line = out[at[c] :]
        for r in range(len(places) - 1, -1, -1):
            line[np.uint32(places[r])] = line[np.uint32(r)]
