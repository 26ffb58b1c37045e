"""Rows of a kernel matrix, kept for as long as reading them beats computing them.

A *shared* store serves all problems and gammas on a data set. It holds inner products, evicts
nothing, and may be used by several threads. Any other serves one problem's rows, holds the kernel's
own values, and evicts the kernel rows that were used longest ago.
"""

import threading
from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.costs import COSTS
from gpusvm.backends.cpu.loops.lazy_block import Source, fetch_rows, open_block
from gpusvm.backends.cpu.loops.simd import aligned_empty
from gpusvm.backends.cpu.values import Computable, multiply_stored
from gpusvm.core.arrays import Array, padded_to, round_up
from gpusvm.core.kernel import LINEAR, Kernel
from gpusvm.runtime.threads import free_threads, in_parallel


class Store:
    """Kernel rows of values[rows, rows], by place in ``rows``.

    Memory is touched only as it fills.
    """

    def __init__(
        self,
        values: Computable,
        rows: Array,
        memory: Array,
        norms: Array | None = None,
        n_visitors: int = 0,
    ) -> None:
        """``rows`` ascend. With their ``norms``, it is a shared store of inner products.

        *Visitors* have kernel rows too, but no place along one. They count from ``first_visitor``.
        """
        self.values, self.rows, self.memory, self.is_shared = (
            values,
            rows,
            memory,
            norms is not None,
        )
        self._padded = padded_to(rows, values.lanes)
        self.stride = len(self._padded)
        self.capacity = len(memory) // self.stride
        self.holds_all = self.capacity >= self.stride
        self.norms = np.zeros(self.stride, values.dtype) if norms is None else norms[self._padded]
        self.first_visitor = int(rows[-1]) + 1
        self._keys = keys = np.append(
            rows, self.first_visitor + np.arange(n_visitors, dtype=np.int32)
        )
        self.place_of = np.zeros(keys[-1] + 1, np.int32)
        self.place_of[keys] = np.arange(len(keys))
        self.row_starts = np.full(
            len(keys), -1
        )  # in memory; negative if the kernel row is not there
        self.forgone = np.zeros(len(keys))  # the work that each missing kernel row would have saved
        self.spent_on_blocks = 0.0
        self._owners = np.full(self.capacity, -1)  # of each slot, from when its kernel row is begun
        self._last_uses, self._clock = np.zeros(self.capacity, np.int64), 0
        self._begun = np.zeros(len(keys), np.bool_)
        self._changed = threading.Condition()

    def missing(self, places: Array) -> Array:
        return np.unique(places[self.row_starts[places] < 0])

    def note_use(self, places: Array) -> None:
        """Mark these rows as used, which keeps them from eviction until the next such call."""
        self._clock += 1
        starts = self.row_starts[places]
        self._last_uses[starts[starts >= 0] // self.stride] = self._clock

    def admit_all(self) -> None:
        self.admit(np.arange(len(self.rows)))

    def admit(self, places: Array, values: Computable | None = None) -> bool:
        """Store their kernel rows as far as there is room. Returns whether all are there.

        Visitors need ``values`` that know them.
        """
        if not len(missing := self.missing(places)):
            return True
        with self._changed:
            # By symmetry, all kernel rows at once cost as much as half of them.
            at_once = self.holds_all and missing[-1] < len(self.rows) < 2 * len(missing)
            if at_once := at_once and not (self.is_shared and self._begun.any()):
                new = slots = np.arange(len(self.rows))
            else:
                new = missing[~self._begun[missing]]
                slots = self._idle_slots()[: len(new)]
            new, evicted = new[: len(slots)], self._owners[slots]
            evicted = evicted[evicted >= 0]
            self.row_starts[evicted], self._begun[evicted], self.forgone[evicted] = -1, False, 0
            self._owners[slots], self._last_uses[slots], self._begun[new] = new, self._clock, True
        try:
            if at_once:
                self.values.store_square(self.rows, self.memory)
            elif len(new):
                (values or self.values).store(
                    self._padded, self._keys[new], self.memory, slots * self.stride
                )
            self.row_starts[new] = slots * self.stride
        finally:
            with self._changed:  # if that was interrupted, the slots are free again
                failed = self.row_starts[new] < 0
                self._begun[new[failed]], self._owners[slots[failed]] = False, -1
                self._changed.notify_all()
        with self._changed:  # for the kernel rows that other threads have begun
            self._changed.wait_for(lambda: not self._begun[self.missing(missing)].any())
        return not len(self.missing(missing))

    def _idle_slots(self) -> Array:
        """The empty ones, and then those that may be evicted, oldest first."""
        empty = np.flatnonzero(self._owners < 0)
        if self.is_shared:
            return empty
        old = np.flatnonzero((self._owners >= 0) & (self._last_uses < self._clock))
        return np.append(empty, old[np.argsort(self._last_uses[old], kind="stable")])


class StoredValues(NamedTuple):
    """Kernel values from a store where that is faster, and otherwise computed."""

    direct: Computable
    store: Store

    @property
    def dtype(self) -> np.dtype:
        return self.direct.dtype

    @property
    def lanes(self) -> int:
        return self.direct.lanes

    @property
    def cost(self) -> float:
        return read_cost(self.dtype, self.store.is_shared)

    @property
    def _formula(self) -> Kernel:
        """The kernel that turns what is stored into kernel values."""
        return self.direct.kernel if self.store.is_shared else Kernel(LINEAR)

    def source(self, size: int) -> Source:
        """Return a fresh source for blocks of up to this size."""
        store, side = self.store, round_up(size, self.lanes)
        norms, diagonal = np.split(aligned_empty(2 * side, self.dtype), 2)
        places, filled = np.empty(side, np.int32), np.empty(side, np.bool_)
        by_place = store.memory, store.row_starts, store.norms
        return Source(self._formula, *by_place, places, norms, diagonal, filled)

    def store_square(self, rows: Array, out: Array) -> Source | None:
        """Kernel rows that the store has are left to the source, until SMO first needs each."""
        store, rows = self.store, padded_to(rows, self.lanes)
        places, side = store.place_of[rows], len(rows)
        if store.is_shared:  # later problems will need them too
            store.admit(places)
        elif store.holds_all and store.spent_on_blocks > store.stride**2 * self.direct.cost / 2:
            store.admit_all()
        held = np.count_nonzero(store.row_starts[places] >= 0)
        whole = side**2 * self.direct.cost / 2  # by symmetry
        in_part = side * ((side - held) * self.direct.cost + held * COSTS.gather_value / 2)
        if whole < in_part and not (store.is_shared and held == side):
            store.spent_on_blocks += max(whole - side**2 * COSTS.gather_value / 2, 0)
            return self.direct.store_square(rows, out)
        open_block(source := self.source(side), places)
        if len(new := np.flatnonzero(source.filled)):
            self.direct.store(rows, rows[new], out, new * side)
            source.diagonal[new] = out[new * (side + 1)]
        if not store.is_shared and free_threads() > 1:  # SMO would fetch half of them, alone
            each, work = np.arange(side), side * held * COSTS.gather_value
            in_parallel(lambda a, b: fetch_rows(source, out, side, each[a:b]), side, work)
        return source

    def multiply(self, rows: Array, columns: Array, weights: Array) -> Array:
        direct, store, lanes = self.direct, self.store, self.lanes
        down, along = store.place_of[rows], store.place_of[columns]
        panels = np.flatnonzero(np.bincount(down // lanes)) * lanes
        computing = direct.work(len(rows), len(columns)) / max(len(columns), 1)
        saving = computing - len(panels) * lanes * self.cost  # by each kernel row that is read
        if saving <= 0 or not self._admit_those_that_pay(along, computing, saving):
            return direct.multiply(rows, columns, weights)
        held = store.row_starts[along] >= 0
        stored = store.memory, store.row_starts[along[held]], weights[held], panels
        out = multiply_stored(*stored, self._formula, store.norms, along[held])[down]
        return out if held.all() else out + direct.multiply(rows, columns[~held], weights[~held])

    def _admit_those_that_pay(self, places: Array, computing: float, saving: float) -> bool:
        """A kernel row is stored once it would have saved what storing it costs. Returns whether to
        read.

        Other threads can sway a shared store, and must not change the bits. So it takes all these
        kernel rows or none, and all for the linear kernel, whose direct sums round differently.
        """
        store, direct = self.store, self.direct
        store.note_use(places)
        if not len(missing := store.missing(places)):
            return True
        store.forgone[missing] += saving
        storing = store.stride * (direct.cost + COSTS.write_byte * self.dtype.itemsize)
        surplus = store.forgone[missing] - (storing - computing)
        if not store.is_shared:
            store.admit(missing[surplus >= 0], direct)
        elif direct.kernel.is_linear or surplus.sum() + saving * (len(places) - len(missing)) >= 0:
            store.admit(missing)
        else:
            return False
        return True


def read_cost(dtype: np.dtype, is_shared: bool) -> float:
    """Return the cost of getting one kernel value from a store."""
    return (COSTS.read_byte + is_shared * COSTS.kernel_function / 4) * dtype.itemsize
