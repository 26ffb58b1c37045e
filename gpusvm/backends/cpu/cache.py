"""Whole kernel rows of one problem, kept while reading them beats computing them."""

import numpy as np

from gpusvm.backends.cpu.cache_loops import gather, mirror, spread_out
from gpusvm.backends.cpu.threads import share
from gpusvm.backends.cpu.values import READ_COST, KernelValues, multiply_stored
from gpusvm.core.arrays import Array, padded_to, round_up

# In multiply-adds: of a value copied along a cached row, and of one copied across rows.
_COPY_COST = 200
_FAR_COPY_COST = 1500


class RowCache:
    """Evicts the rows used longest ago. Memory is touched only as it fills."""

    def __init__(self, values: KernelValues, rows: Array, storage: Array) -> None:
        self._values, self.rows = values, rows
        self._stride = round_up(len(rows), values.lanes)
        capacity = len(storage) // self._stride
        self._storage = storage[: capacity * self._stride]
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
        if not len(slots):
            return
        at, known = slots * self._stride, admitted[:0]
        if self._values.cost > _FAR_COPY_COST:
            known = np.setdiff1d(np.flatnonzero(self._slot_of >= 0), admitted, assume_unique=True)
        n_rows, known_at = len(self.rows), self._slot_of[known] * self._stride
        self._storage.reshape(-1, self._stride)[slots, n_rows:] = 0  # the padding is read too
        self._fill(self._storage, at, admitted, np.arange(n_rows), known, known_at)

    def fill_block(self, places: Array, block: Array) -> bool:
        """block = K[places, places], padded to whole vectors; False if computing it is faster."""
        places = padded_to(places, self._values.lanes)
        side = len(places)
        known = np.flatnonzero(self._slot_of[places] >= 0)
        if self._values.cost < 2 * _COPY_COST or 2 * len(known) < side:
            return False
        sources, known_at = self._slot_of[places[known]] * self._stride, known * side
        share(
            lambda a, b: gather(self._storage, sources[a:b], places, block, known_at[a:b]),
            len(known),
            len(known) * side * _COPY_COST,
        )
        new = np.flatnonzero(self._slot_of[places] < 0)
        self._fill(block, new * side, new, places, known, known_at)
        return True

    def _fill(
        self, out: Array, at: Array, new: Array, places: Array, known: Array, known_at: Array
    ) -> None:
        """Lines ``new`` of the symmetric K[places, places], given its lines ``known``."""
        rest = np.delete(np.arange(len(places)), known)
        self._values.store(self.rows[places[rest]], self.rows[places[new]], out, at)
        if len(known) and len(at):
            share(
                lambda a, b: spread_out(out, at[a:b], rest),
                len(at),
                len(at) * len(rest) * _COPY_COST / 4,
            )
            work = len(at) * len(known) * _COPY_COST
            share(lambda a, b: mirror(out, at, new, known_at[a:b], known[a:b]), len(known), work)
