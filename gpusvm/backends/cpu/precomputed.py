"""Kernel values read from the caller's own matrix, which is never copied."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.loops.precomputed import add_columns_of, gather_square
from gpusvm.backends.cpu.loops.simd import lanes_of
from gpusvm.core.arrays import Array, padded_to
from gpusvm.runtime.threads import in_parallel

_LOOK_UP_COST = 32  # in multiply-adds


class PrecomputedValues(NamedTuple):
    """The interface of KernelValues. Products are float64 whatever the matrix's type."""

    gram: Array
    dtype: np.dtype  # of the blocks
    cost: float = _LOOK_UP_COST

    @property
    def lanes(self) -> int:
        return lanes_of(self.dtype)

    def store_square(self, rows: Array, out: Array) -> None:
        padded = padded_to(rows, self.lanes)
        side = len(padded)
        square = out[: side * side].reshape(side, side)
        in_parallel(
            lambda a, b: gather_square(self.gram, padded, a, b, square),
            side,
            side * side * self.cost,
            16,
        )

    def multiply(self, rows: Array, columns: Array, weights: Array) -> Array:
        out = np.zeros(len(rows))
        work = len(rows) * len(columns) * self.cost
        in_parallel(
            lambda a, b: add_columns_of(self.gram, rows[a:b], columns, weights, out[a:b]),
            len(rows),
            work,
        )
        return out
