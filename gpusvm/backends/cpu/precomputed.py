"""Kernel values read from the caller's own matrix, which is never copied."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.jit import compiled
from gpusvm.backends.cpu.simd import lanes_of
from gpusvm.backends.threads import share
from gpusvm.core.arrays import Array, padded_to

_LOOK_UP_COST = 32  # in multiply-adds


class TableValues(NamedTuple):
    """The interface of KernelValues. Products are float64 whatever the table's type."""

    table: Array
    dtype: np.dtype  # of the blocks
    cost: float = _LOOK_UP_COST

    @property
    def lanes(self) -> int:
        return lanes_of(self.dtype)

    def store_square(self, rows: Array, out: Array) -> None:
        padded = padded_to(rows, self.lanes)
        side = len(padded)
        square = out[: side * side].reshape(side, side)
        share(
            lambda a, b: _gather(self.table, padded, a, b, square),
            side,
            side * side * self.cost,
            16,
        )

    def multiply(self, rows: Array, columns: Array, weights: Array) -> Array:
        out = np.zeros(len(rows))
        work = len(rows) * len(columns) * self.cost
        share(lambda a, b: _add(self.table, rows[a:b], columns, weights, out[a:b]), len(rows), work)
        return out


@compiled
def _gather(table: Array, rows: Array, start: int, stop: int, square: Array) -> None:
    """Lines start to stop from the diagonal on, and their mirror: a block must be symmetric."""
    for first in range(start, stop, 16):
        last = min(first + 16, stop)
        for c in range(first, last):
            line = table[rows[c]]
            for r in range(c, len(rows)):
                square[c, r] = line[np.uint32(rows[r])]
        for r in range(first, len(rows)):
            for c in range(first, min(last, r)):
                square[r, c] = square[c, r]


@compiled
def _add(table: Array, rows: Array, columns: Array, weights: Array, out: Array) -> None:
    for c in range(len(columns)):
        line = table[columns[c]]
        for r in range(len(rows)):
            out[r] += weights[c] * line[np.uint32(rows[r])]
