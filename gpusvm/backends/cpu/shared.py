"""Inner products that are computed once, for many problems and every gamma."""

import threading
from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.cache import Lines
from gpusvm.backends.cpu.points import KERNEL_FUNCTION_COST, Points
from gpusvm.backends.cpu.products import add_values_of_products, to_kernel_values
from gpusvm.backends.cpu.simd import as_much_as_possible
from gpusvm.backends.cpu.threads import share
from gpusvm.backends.cpu.tiles import new_tile
from gpusvm.backends.cpu.values import READ_COST, KernelValues
from gpusvm.core.arrays import Array, padded_to, round_up
from gpusvm.core.kernel import LINEAR, Kernel

_SHARE_OF_LINE = 16  # a product that needs this part of a line, or more, has the line stored


class ProductTable:
    """A line of inner products with all rows, for each row that has been needed. None is evicted.

    Threads may share it, since a product has the same bits whether it is read or computed.
    """

    def __init__(self, points: Points, budget: int) -> None:
        products, n_rows = KernelValues(Kernel(LINEAR), points), len(points.norms)
        stride = round_up(n_rows, products.lanes)
        size = min(n_rows * stride, budget // products.dtype.itemsize)
        storage = as_much_as_possible(0, size, products.dtype)
        self.lines = Lines(products, np.arange(n_rows, dtype=np.int32), storage)
        self.holds_all = self.lines.capacity == n_rows
        self.norms = np.resize(points.norms, stride)
        self._spent = np.zeros(n_rows, np.int64)  # on each row's products, outside the table
        self._claimed, self._n_claimed = np.zeros(n_rows, np.bool_), 0
        self._changed = threading.Condition()

    def admit(self, rows: Array) -> None:
        """Store the lines of these distinct rows as far as there is room, or wait for them."""
        lines = self.lines
        with self._changed:
            new = rows[~self._claimed[rows]][: lines.capacity - self._n_claimed]
            slots = self._n_claimed + np.arange(len(new))
            self._claimed[new], self._n_claimed = True, self._n_claimed + len(new)
        try:
            lines.store(new, slots)
        finally:
            with self._changed:
                self._claimed[new] = lines.slot_of[new] >= 0
                self._changed.notify_all()
        with self._changed:
            self._changed.wait_for(
                lambda: not (self._claimed[rows] & (lines.slot_of[rows] < 0)).any()
            )

    def fill_block(self, rows: Array, out: Array) -> bool:
        """As Lines.fill_block. A row gets its line once blocks have cost half as much."""
        missing = np.unique(rows[self.lines.slot_of[rows] < 0])
        self._spent[missing] += len(missing)
        self.admit(missing[2 * self._spent[missing] >= len(self._spent)])
        return self.lines.fill_block(rows, out)


class SharedValues(NamedTuple):
    """The interface of KernelValues, reading inner products where that beats computing them."""

    direct: KernelValues
    table: ProductTable
    worth_caching: bool = False

    @property
    def dtype(self) -> np.dtype:
        return self.direct.dtype

    @property
    def lanes(self) -> int:
        return self.direct.lanes

    @property
    def cost(self) -> float:
        return read_cost(self.dtype)

    def store_square(self, rows: Array, out: Array) -> None:
        if not self.table.fill_block(rows, out):
            self.direct.store_square(rows, out)
            return
        kernel, points = self.direct
        norms = points.norms[padded_to(rows, self.lanes)]
        places, side = np.arange(len(norms), dtype=np.int32), len(norms)
        share(
            lambda a, b: to_kernel_values(new_tile(points), kernel, norms, places[a:b], out),
            side,
            side * side * KERNEL_FUNCTION_COST,
        )

    def multiply(self, rows: Array, columns: Array, weights: Array) -> Array:
        direct, table, lanes = self.direct, self.table, self.lanes
        kernel, points = direct
        panels = np.flatnonzero(np.bincount(rows // lanes)) * lanes
        read_work = len(panels) * lanes * len(columns) * self.cost
        wanted = len(rows) * _SHARE_OF_LINE >= len(points.norms)
        if read_work >= direct.work(len(rows), len(columns)) or not wanted:
            return direct.multiply(rows, columns, weights)
        slots = table.lines.slot_of[columns]
        if (slots < 0).any():
            table.admit(np.unique(columns[slots < 0]))
            slots = table.lines.slot_of[columns]
        hit, out = slots >= 0, np.zeros(table.lines.stride)
        stored = table.lines.storage, slots[hit] * table.lines.stride, table.norms, columns[hit]
        factors = weights[hit].astype(self.dtype)
        share(
            lambda a, b: add_values_of_products(
                new_tile(points), kernel, *stored, factors, panels[a:b], out
            ),
            len(panels),
            read_work,
        )
        if hit.all():
            return out[rows]
        return out[rows] + direct.multiply(rows, columns[~hit], weights[~hit])


def read_cost(dtype: np.dtype) -> float:
    """Of a kernel value from the table, in multiply-adds."""
    return (READ_COST + KERNEL_FUNCTION_COST / 4) * dtype.itemsize
