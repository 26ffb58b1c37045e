"""Whole kernel rows of one problem, kept while reading them beats computing them."""

import numpy as np

from gpusvm.backends.cpu.products import add_stored_products
from gpusvm.backends.cpu.threads import share
from gpusvm.backends.cpu.values import KernelValues
from gpusvm.core.arrays import Array, round_up

# Per byte of memory traffic, in multiply-adds. A first write also pays for its page.
_READ_COST = 4
_WRITE_COST = 32


def worth_caching(values: KernelValues) -> bool:
    return values.cost > _WRITE_COST * values.dtype.itemsize


class RowCache:
    """Evicts the rows used longest ago. Memory is touched only as it fills."""

    def __init__(self, values: KernelValues, rows: Array, storage: Array) -> None:
        self._values, self._rows, self._storage = values, rows, storage
        self._stride = round_up(len(rows), values.lanes)
        capacity = len(storage) // self._stride
        self._slot_of = np.full(len(rows), -1)
        self._owner = np.full(capacity, -1)
        self._last_use = np.zeros(capacity, np.int64)
        self._clock = 0

    def multiply(self, targets: Array, changed: Array, delta: Array) -> Array:
        """K[targets, changed] · delta, over the problem's variables."""
        values, rows = self._values, self._rows
        read_cost = _READ_COST * values.dtype.itemsize
        if len(targets) * values.cost < len(rows) * read_cost:
            return values.multiply(rows[targets], rows[changed], delta)
        self._clock += 1
        slots = self._slot_of[changed]
        self._last_use[slots[slots >= 0]] = self._clock
        if 4 * len(targets) >= len(rows):  # else a whole row costs far more than the part needed
            self._admit(changed[slots < 0])
            slots = self._slot_of[changed]
        hit = slots >= 0
        at, weights = slots[hit] * self._stride, delta[hit].astype(values.dtype)
        out = np.zeros(self._stride)
        share(
            lambda a, b: add_stored_products(self._storage, at, weights, a, b, out),
            self._stride,
            len(at) * self._stride * read_cost,
            values.lanes,
        )
        return out[targets] + values.multiply(rows[targets], rows[changed[~hit]], delta[~hit])

    def _admit(self, missing: Array) -> None:
        idle = np.flatnonzero(self._last_use < self._clock)
        slots = idle[np.argsort(self._last_use[idle], kind="stable")[: len(missing)]]
        admitted, evicted = missing[: len(slots)], self._owner[slots]
        self._slot_of[evicted[evicted >= 0]] = -1
        self._slot_of[admitted], self._owner[slots] = slots, admitted
        self._last_use[slots] = self._clock
        if len(slots):
            self._values.store(
                self._rows, self._rows[admitted], self._storage, slots * self._stride
            )
