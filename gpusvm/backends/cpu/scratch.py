"""The memory in which one thread's problems keep their block and their stored rows."""

import math

import numpy as np

from gpusvm.backends.cpu.costs import COSTS
from gpusvm.backends.cpu.loops.lazy_block import Source, fetch_rows
from gpusvm.backends.cpu.loops.simd import aligned_empty
from gpusvm.backends.cpu.store import Store, StoredValues, read_cost
from gpusvm.backends.cpu.values import Computable, Values, multiply_stored
from gpusvm.backends.storage_plan import Demand, Storage, plan_storage
from gpusvm.core.arrays import Array, round_up

_GRAIN = 64  # block sizes are multiples of this, and so of every vector's lanes


class Scratch:
    """A block and a store within ``budget`` bytes, for problems of up to ``size`` variables.

    Its pages serve one problem after another, and its values too while their rows are the same.
    It ``prefers_whole`` blocks if they often are, or if most variables will move.
    The block takes up to ``block_fraction`` of the budget.
    """

    def __init__(
        self,
        values: Values,
        size: int,
        budget: int,
        prefers_whole: bool,
        block_fraction: float = 1.0,
    ) -> None:
        self.values, self.size, self._prefers_whole = values, size, prefers_whole
        allowed = max(budget // values.dtype.itemsize, _GRAIN**2)
        longest = max(math.isqrt(int(allowed * block_fraction)) // _GRAIN, 1) * _GRAIN
        self._side = min(self._wanted_sizes(size)[1], longest)
        self._spare_values = min(round_up(size, _GRAIN) ** 2, allowed - self._side**2)
        self.block = aligned_empty(self._side**2, values.dtype)
        self.source: Source | None = None  # of the block's rows, if they are made as needed
        self._block_rows: Array = np.empty(0)
        self._store: Store | None = None
        self.n_visitors = 0  # for whom a store has rows too; see store.py

    def block_sizes(self, size: int) -> tuple[int, int]:
        """The working set's size, and the size up to which an active set is solved whole."""
        q, whole = self._wanted_sizes(size)
        return min(q, self._side), min(whole, self._side)

    def _wanted_sizes(self, size: int) -> tuple[int, int]:
        """A working set of a twelfth of the problem keeps its cost small beside the update's."""
        if isinstance(self.values, StoredValues):  # only the rows that are used cost anything
            return 2048, min(4096, round_up(size, _GRAIN))
        q = min(max(round_up(size // 12, 256), 512), 2048)
        least_whole = 4096 if self._prefers_whole else 2048
        return q, min(max(2 * q, least_whole), round_up(size, _GRAIN))

    def values_for(self, rows: Array, size: int, is_local: bool) -> Values:
        """Return the values for a problem of this size on these distinct rows, through a store of
        its own if that pays.
        """
        values, (q, whole) = self.values, self.block_sizes(size)
        if not isinstance(values, Computable):
            return values
        demand = Demand(len(rows), 0, q if size > whole else 0, is_local)
        capacity = self._spare_values // round_up(len(rows), values.lanes)
        # One problem reads a kernel row only a few times, so its writing counts in full.
        writing = COSTS.write_byte * values.dtype.itemsize
        costs = values.cost, read_cost(values.dtype, is_shared=False) + writing
        if plan_storage(demand, capacity, *costs) is Storage.NOTHING:
            return values
        if (old := self._store) is None or not np.array_equal(old.rows, rows):
            memory = old.memory if old else aligned_empty(self._spare_values, values.dtype)
            self._store = old = Store(values, rows, memory, n_visitors=self.n_visitors)
        return StoredValues(values, old)

    def fill_block(self, values: Values, rows: Array) -> None:
        may_be_evicted = self.source is not None and self._store is not None
        if may_be_evicted or not np.array_equal(rows, self._block_rows):
            self._block_rows = np.empty(0)
            self.source = values.store_square(rows, self.block)
            self._block_rows = rows

    def lend_block(self) -> Array:
        """Return the block's memory for another use, and forget what it holds."""
        self._block_rows = np.empty(0)
        return self.block

    def multiply_block(self, members: Array, weights: Array) -> Array:
        """Σ weights[c] · (row ``members[c]`` of the block)."""
        size, lanes = len(self._block_rows), self.values.lanes
        side = round_up(size, lanes)
        if self.source is not None:
            fetch_rows(self.source, self.block, side, members)
        return multiply_stored(self.block, members * side, weights, np.arange(0, side, lanes))[
            :size
        ]
