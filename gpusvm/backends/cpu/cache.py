"""Whole rows of kernel values, kept while reading them beats computing them."""

import numpy as np

from gpusvm.backends.cpu.cache_loops import gather, mirror, spread_out
from gpusvm.backends.cpu.called_values import CalledValues
from gpusvm.backends.cpu.values import READ_COST, KernelValues, multiply_stored
from gpusvm.backends.threads import share
from gpusvm.core.arrays import Array, padded_to, round_up

# In multiply-adds: of a value copied along a cached row, and of one copied across rows.
_COPY_COST = 200
_FAR_COPY_COST = 1500
_WRITE_COST = 32  # of a byte and its share of a fresh page
_OFTEN = 10  # uses, after which a line is stored even if it is cheaper to compute than to write
_FEW_ROWS = 2048  # up to here a fit needs a good share of all lines, however easy it is


class Lines:
    """Some lines of K[rows, rows], by place in ``rows``. Memory is touched only as it fills."""

    def __init__(self, values: KernelValues | CalledValues, rows: Array, storage: Array) -> None:
        self.values, self.rows = values, rows
        self.stride = round_up(len(rows), values.lanes)
        self.capacity = len(storage) // self.stride
        self.storage = storage[: self.capacity * self.stride]
        self.slot_of = np.full(len(rows), -1)
        self.copies_blocks = values.cost >= 2 * _COPY_COST

    def store(self, places: Array, slots: Array) -> None:
        if not len(slots):
            return
        n_rows, known = len(self.rows), places[:0]
        if self.values.cost > _FAR_COPY_COST:
            known = np.flatnonzero(self.slot_of >= 0)
        at, known_at = slots * self.stride, self.slot_of[known] * self.stride
        self.storage.reshape(-1, self.stride)[slots, n_rows:] = 0  # the padding is read too
        self._fill(self.storage, at, places, np.arange(n_rows), known, known_at)
        self.slot_of[places] = slots

    def fill_block(self, places: Array, block: Array) -> bool:
        """block = K[places, places], padded to whole vectors; False if computing it is faster."""
        places = padded_to(places, self.values.lanes)
        side, slots = len(places), self.slot_of[places]
        known, new = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        if not self.copies_blocks or 2 * len(known) < side:
            return False
        sources, known_at = slots[known] * self.stride, known * side
        share(
            lambda a, b: gather(self.storage, sources[a:b], places, block, known_at[a:b]),
            len(known),
            len(known) * side * _COPY_COST,
        )
        self._fill(block, new * side, new, places, known, known_at)
        return True

    def _fill(
        self, out: Array, at: Array, new: Array, places: Array, known: Array, known_at: Array
    ) -> None:
        """Lines ``new`` of the symmetric K[places, places], given its lines ``known``."""
        if not len(new):
            return
        rest = np.delete(np.arange(len(places)), known)
        self.values.store(self.rows[places[rest]], self.rows[places[new]], out, at)
        if len(known):
            share(
                lambda a, b: spread_out(out, at[a:b], rest),
                len(at),
                len(at) * len(rest) * _COPY_COST / 4,
            )
            work = len(at) * len(known) * _COPY_COST
            share(lambda a, b: mirror(out, at, new, known_at[a:b], known[a:b]), len(known), work)


class RowCache(Lines):
    """The lines of one problem. It evicts those used longest ago."""

    def __init__(self, values: KernelValues | CalledValues, rows: Array, storage: Array) -> None:
        super().__init__(values, rows, storage)
        self._owner = np.full(self.capacity, -1)
        self._last_use = np.zeros(self.capacity, np.int64)
        self._clock = 0
        self._uses = np.zeros(len(rows), np.int32)
        self._by_line = not values.kernel.is_linear  # whose products need no lines
        self._in_blocks = 0  # values computed
        self._can_store_all = self.capacity >= self.stride and self.copies_blocks
        if self._can_store_all and self._by_line and len(rows) <= _FEW_ROWS:
            self._store_all()

    def fill_block(self, places: Array, block: Array) -> bool:
        """Once blocks have cost as much as the whole matrix, that is computed and copied from."""
        if super().fill_block(places, block):
            return True
        self._in_blocks += len(places) ** 2
        if self._in_blocks < len(self.rows) ** 2 or not self._can_store_all:
            return False
        self._store_all()
        return super().fill_block(places, block)

    def _store_all(self) -> None:
        """By symmetry, all lines at once cost as much as half of them."""
        self.slot_of[:] = self._owner[:] = -1
        self.values.store_square(self.rows, self.storage)
        self.slot_of[:] = self._owner[: len(self.rows)] = np.arange(len(self.rows))

    def multiply(self, targets: Array, changed: Array, delta: Array) -> Array:
        """K[targets, changed] · delta, indexed by place in the cache's rows."""
        values, rows = self.values, self.rows
        reading = len(changed) * len(rows) * READ_COST * values.dtype.itemsize
        if values.work(len(targets), len(changed)) < reading:
            return values.multiply(rows[targets], rows[changed], delta)
        self._clock += 1
        slots = self.slot_of[changed]
        self._last_use[slots[slots >= 0]] = self._clock
        if self._by_line and 4 * len(targets) >= len(rows):  # else most of a line is wasted
            missing = changed[slots < 0]
            self._uses[missing] += 1
            is_costly = values.cost > _WRITE_COST * values.dtype.itemsize
            self._admit(missing if is_costly else missing[self._uses[missing] >= _OFTEN])
            slots = self.slot_of[changed]
        hit = slots >= 0
        out = multiply_stored(self.storage, self.stride, slots[hit], delta[hit])
        return out[targets] + values.multiply(rows[targets], rows[changed[~hit]], delta[~hit])

    def _admit(self, missing: Array) -> None:
        idle = np.flatnonzero(self._last_use < self._clock)
        slots = idle[np.argsort(self._last_use[idle], kind="stable")[: len(missing)]]
        admitted, evicted = missing[: len(slots)], self._owner[slots]
        self.slot_of[evicted[evicted >= 0]] = -1
        self._owner[slots], self._last_use[slots] = admitted, self._clock
        self.store(admitted, slots)
