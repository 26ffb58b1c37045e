"""The memory in which one thread's problems keep their kernel values."""

import math

import numpy as np

from gpusvm.backends.cpu.cache import RowCache
from gpusvm.backends.cpu.called_values import CalledValues
from gpusvm.backends.cpu.lazy_block import Source, fetch_lines, open_block
from gpusvm.backends.cpu.precomputed import TableValues
from gpusvm.backends.cpu.shared import SharedValues
from gpusvm.backends.cpu.simd import aligned_empty
from gpusvm.backends.cpu.values import KernelValues, multiply_stored
from gpusvm.core.arrays import Array, padded_to, round_up

Values = KernelValues | SharedValues | TableValues | CalledValues
_GRAIN = 64  # block sizes are multiples of this, and so of every vector's lanes


class Scratch:
    """A block and a row cache within ``budget`` bytes, for problems of up to ``size`` variables.

    Its pages serve one problem after another, and its values too while their rows are the same.
    If ``shared``, they often are, and a larger block pays.
    """

    def __init__(self, values: Values, size: int, budget: int, shared: bool) -> None:
        self.values, self.size, self.shared = values, size, shared
        allowed = max(budget // values.dtype.itemsize, _GRAIN**2)
        self._side = min(self._wanted_sizes(size)[1], math.isqrt(allowed) // _GRAIN * _GRAIN)
        all_rows = round_up(size, _GRAIN) ** 2 if values.worth_caching else 0
        memory = aligned_empty(min(self._side**2 + all_rows, allowed), values.dtype)
        self.block, self._spare = np.split(memory, [self._side**2])
        self._block_rows: Array = np.empty(0)
        self._cache: RowCache | None = None
        self.source: Source | None = None  # of the block's lines, if they are made as needed

    def block_sizes(self, size: int) -> tuple[int, int]:
        """The working set's size, and the size up to which an active set is solved whole."""
        q, whole = self._wanted_sizes(size)
        return min(q, self._side), min(whole, self._side)

    def _wanted_sizes(self, size: int) -> tuple[int, int]:
        """A working set of a twelfth of the problem keeps its cost small beside the update's."""
        if isinstance(self.values, SharedValues):  # only the lines that are used cost anything
            return 2048, min(4096, round_up(size, _GRAIN))
        q = min(max(round_up(size // 12, 256), 512), 2048)
        least_whole = 4096 if self.shared else 2048
        return q, min(max(2 * q, least_whole), round_up(size, _GRAIN))

    def fill_block(self, rows: Array, places: Array, cache: RowCache | None) -> None:
        """The block of ``rows[places]``."""
        wanted = rows[places]
        if not np.array_equal(wanted, self._block_rows):
            self._block_rows = np.empty(0)
            values, self.source = self.values, None
            if isinstance(values, SharedValues) and values.table.admit(wanted):
                self.source = values.source(len(wanted))
                open_block(self.source, padded_to(wanted, values.lanes))
            elif cache is None or not cache.fill_block(places, self.block):
                values.store_square(wanted, self.block)
            self._block_rows = wanted

    def lend_block(self) -> Array:
        """Its memory, for other blocks."""
        self._block_rows = np.empty(0)
        return self.block

    def multiply_block(self, lines: Array, weights: Array) -> Array:
        """Σ weights[c] · (line ``lines[c]`` of the block)."""
        size = len(self._block_rows)
        side = round_up(size, self.values.lanes)
        if self.source is not None:
            fetch_lines(self.source, self.block, side, lines)
        return multiply_stored(self.block, side, lines, weights)[:size]

    def cache_for(self, rows: Array) -> RowCache | None:
        if not len(self._spare) or not isinstance(self.values, KernelValues | CalledValues):
            return None
        if self._cache is None or not np.array_equal(self._cache.rows, rows):
            self._cache = None  # the new one overwrites it, and may be interrupted
            self._cache = RowCache(self.values, rows, self._spare)
        return self._cache
