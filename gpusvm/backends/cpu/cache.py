"""Whole kernel rows of one problem, kept while reading them beats computing them."""

import numpy as np

from gpusvm.backends.cpu.values import READ_COST, KernelValues, multiply_stored
from gpusvm.core.arrays import Array, round_up


class RowCache:
    """Evicts the rows used longest ago. Memory is touched only as it fills."""

    def __init__(self, values: KernelValues, rows: Array, storage: Array) -> None:
        self._values, self.rows, self._storage = values, rows, storage
        self._stride = round_up(len(rows), values.lanes)
        capacity = len(storage) // self._stride
        self._slot_of = np.full(len(rows), -1)
        self._owner = np.full(capacity, -1)
        self._last_use = np.zeros(capacity, np.int64)
        self._clock = 0

    def multiply(self, targets: Array, changed: Array, delta: Array) -> Array:
        """K[targets, changed] · delta, indexed by place in the cache's rows."""
        values, rows = self._values, self.rows
        if len(targets) * values.cost < len(rows) * READ_COST * values.dtype.itemsize:
            return values.multiply(rows[targets], rows[changed], delta)
        self._clock += 1
        slots = self._slot_of[changed]
        self._last_use[slots[slots >= 0]] = self._clock
        if 4 * len(targets) >= len(rows):  # else a whole row costs far more than the part needed
            self._admit(changed[slots < 0])
            slots = self._slot_of[changed]
        hit = slots >= 0
        out = multiply_stored(self._storage, self._stride, slots[hit], delta[hit])
        return out[targets] + values.multiply(rows[targets], rows[changed[~hit]], delta[~hit])

    def _admit(self, missing: Array) -> None:
        idle = np.flatnonzero(self._last_use < self._clock)
        slots = idle[np.argsort(self._last_use[idle], kind="stable")[: len(missing)]]
        admitted, evicted = missing[: len(slots)], self._owner[slots]
        self._slot_of[evicted[evicted >= 0]] = -1
        self._slot_of[admitted], self._owner[slots] = slots, admitted
        self._last_use[slots] = self._clock
        if len(slots):
            self._values.store(self.rows, self.rows[admitted], self._storage, slots * self._stride)
