"""Reading blocks and products from the caller's own kernel matrix."""

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.runtime.jit import compiled


@compiled
def gather_square(gram: Array, rows: Array, start: int, stop: int, square: Array) -> None:
    """Rows start to stop from the diagonal on, and their mirror: a block must be symmetric."""
    for first in range(start, stop, 16):
        last = min(first + 16, stop)
        for c in range(first, last):
            kernel_row = gram[rows[c]]
            for r in range(c, len(rows)):
                square[c, r] = kernel_row[np.uint32(rows[r])]
        for r in range(first, len(rows)):
            for c in range(first, min(last, r)):
                square[r, c] = square[c, r]


@compiled
def add_columns_of(gram: Array, rows: Array, columns: Array, weights: Array, out: Array) -> None:
    for c in range(len(columns)):
        kernel_row = gram[columns[c]]
        for r in range(len(rows)):
            out[r] += weights[c] * kernel_row[np.uint32(rows[r])]
