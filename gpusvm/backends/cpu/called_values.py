"""Kernel values from the caller's function, in calls of a bounded size."""

from collections.abc import Iterator

import numpy as np

from gpusvm.backends.cpu.simd import lanes_of
from gpusvm.core.arrays import Array, padded_to
from gpusvm.core.data import LazyTable
from gpusvm.core.kernel import PRECOMPUTED, Kernel

_FEWEST_VALUES, _MOST_VALUES = 1 << 12, 1 << 20  # in a call; more would only leave the cache
_MOST_COLUMNS = 512


class CalledValues:
    """The interface of KernelValues, in float64."""

    kernel, dtype, lanes = Kernel(PRECOMPUTED), np.dtype(np.float64), lanes_of(np.float64)
    cost = 1000.0  # in multiply-adds, as a function in NumPy would take

    def __init__(self, table: LazyTable, values_per_call: int) -> None:
        self.table = table
        self._per_call = min(max(values_per_call, _FEWEST_VALUES), _MOST_VALUES)

    def work(self, n_rows: int, n_columns: int) -> float:
        return n_rows * n_columns * self.cost

    def store(self, rows: Array, columns: Array, out: Array, at: Array) -> None:
        """out[at[c] + r] = K(rows[r], columns[c])."""
        for down, along, block in self._blocks(rows, columns):
            for start, line in zip((at[along] + down.start).tolist(), block, strict=True):
                out[start : start + len(line)] = line

    def store_square(self, rows: Array, out: Array) -> None:
        """One triangle is asked for and mirrored, since a block must be exactly symmetric."""
        padded = padded_to(rows, self.lanes)
        side = len(padded)
        square = out[: side * side].reshape(side, side)
        for top in range(0, side, _MOST_COLUMNS):
            own = np.arange(top, min(top + _MOST_COLUMNS, side))
            self.store(padded[top:], padded[own], out, own * side + top)
            for line in own.tolist():
                square[line + 1 :, line] = square[line, line + 1 :]

    def multiply(self, rows: Array, columns: Array, weights: Array) -> Array:
        out = np.zeros(len(rows))
        for down, along, block in self._blocks(rows, columns):
            out[down] += weights[along] @ block
        return out

    def _blocks(self, rows: Array, columns: Array) -> Iterator[tuple[slice, slice, Array]]:
        """Yield each block that is asked for: its rows, its columns, and its (columns, rows)
        values.
        """
        width = max(min(len(columns), _MOST_COLUMNS), 1)
        height = self._per_call // width
        for along in (slice(left, left + width) for left in range(0, len(columns), width)):
            for down in (slice(top, top + height) for top in range(0, len(rows), height)):
                yield down, along, self.table[np.ix_(columns[along], rows[down])]
