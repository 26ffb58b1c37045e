"""Shrinking on the host: one problem's variables in an order that has the active ones first."""

import numpy as np

from gpusvm.backends.protocol import Level
from gpusvm.core.arrays import Array


class Levels:
    def __init__(self, beta: Array) -> None:
        """``beta`` is the array in which the problem is solved."""
        self._beta, self.order = beta, np.arange(len(beta), dtype=np.int32)
        self._entered: list[tuple[Array, Array]] = []  # each level's variables, and their β then

    def shrink(self, level: Level, bands: Array) -> None:
        """``bands`` are by position in the order."""
        outer, keep = self.order[: level.outer], bands[: level.outer] <= level.band
        inner = outer[keep]
        outer[:] = np.concatenate([inner, outer[~keep]])
        self._entered.append((inner, self._beta[inner]))

    def widen(self, level: Level) -> tuple[Array, Array, Array]:
        """Return the variables that were left out, those that were not, and their net change."""
        inner, before = self._entered.pop()
        return self.order[level.inner : level.outer], inner, self._beta[inner] - before
