"""Inner products that are computed once, for many problems and every gamma."""

import threading
from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.cache import Lines
from gpusvm.backends.cpu.lazy_block import Source
from gpusvm.backends.cpu.points import KERNEL_FUNCTION_COST, Points
from gpusvm.backends.cpu.products import TERMS, add_values_of_products
from gpusvm.backends.cpu.simd import aligned_empty
from gpusvm.backends.cpu.values import READ_COST, KernelValues
from gpusvm.backends.threads import share
from gpusvm.core.arrays import Array, round_up
from gpusvm.core.kernel import LINEAR, Kernel

SMALL_TABLE = 2048  # rows; up to here a line is worth having for any use


class ProductTable:
    """A line of inner products with all rows, for each row that has been needed. None is evicted.

    For points with another term, the products are sums of that term. Threads may share it,
    since a product has the same bits whoever computes it.
    """

    def __init__(self, points: Points, budget: int) -> None:
        products, n_rows = KernelValues(Kernel(LINEAR), points), len(points.norms)
        self.stride = round_up(n_rows, products.lanes)
        size = min(self.stride**2, budget // products.dtype.itemsize)
        self.stored = aligned_empty(size, products.dtype)
        self._lines = Lines(products, np.arange(n_rows, dtype=np.int32), self.stored)
        self.holds_all = self._lines.capacity >= self.stride
        self.line_starts = np.full(n_rows, -1)
        self.norms = np.zeros(self.stride, products.dtype)
        self.norms[:n_rows] = points.norms
        self._claimed, self._n_claimed = np.zeros(n_rows, np.bool_), 0
        self._changed = threading.Condition()

    def admit_all(self) -> None:
        if self.holds_all:
            self.admit(self._lines.rows)

    def admit(self, rows: Array) -> bool:
        """Store the rows' lines as far as there is room. Returns whether all are there."""
        missing, lines = np.unique(rows[self.line_starts[rows] < 0]), self._lines
        if not len(missing):
            return True
        with self._changed:
            # By symmetry, all lines at once cost as much as half of them.
            at_once = self.holds_all and not self._n_claimed and 2 * len(missing) > len(lines.rows)
            new = lines.rows if at_once else missing[~self._claimed[missing]]
            new = new[: lines.capacity - self._n_claimed]
            slots = self._n_claimed + np.arange(len(new))
            self._claimed[new], self._n_claimed = True, self._n_claimed + len(new)
        try:
            if at_once:
                lines.values.store_square(new, self.stored)
            else:
                lines.store(new, slots)
            self.line_starts[new] = slots * self.stride
        finally:
            with self._changed:
                self._claimed[new] = self.line_starts[new] >= 0
                self._changed.notify_all()
        with self._changed:  # for those that other threads have claimed
            self._changed.wait_for(
                lambda: not self._claimed[missing[self.line_starts[missing] < 0]].any()
            )
        return bool(self.line_starts[missing].min() >= 0)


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

    def source(self, size: int) -> Source:
        """For blocks of up to this size."""
        table, side = self.table, round_up(size, self.lanes)
        norms, diagonal = np.split(aligned_empty(2 * side, self.dtype), 2)
        rows, filled = np.empty(side, np.int32), np.empty(side, np.bool_)
        by_row = table.stored, table.line_starts, table.norms
        return Source(self.direct.kernel, *by_row, rows, norms, diagonal, filled)

    def store_square(self, rows: Array, out: Array) -> None:
        self.direct.store_square(rows, out)

    def multiply(self, rows: Array, columns: Array, weights: Array) -> Array:
        direct, table, lanes = self.direct, self.table, self.lanes
        panels = np.flatnonzero(np.bincount(rows // lanes)) * lanes
        work = len(panels) * lanes * len(columns) * self.cost
        if work >= direct.work(len(rows), len(columns)) or not self._worth_lines(rows, columns):
            return direct.multiply(rows, columns, weights)
        if not table.admit(columns):
            hit = table.line_starts[columns] >= 0
            rest = direct.multiply(rows, columns[~hit], weights[~hit])
            return rest + self.multiply(rows, columns[hit], weights[hit])
        stored = table.stored, table.line_starts[columns], table.norms
        weights, out = weights.astype(self.dtype), np.zeros(table.stride)

        def run(a: int, b: int) -> None:
            strip = aligned_empty(TERMS * lanes, self.dtype)
            add_values_of_products(
                strip, direct.kernel, *stored, columns, weights, panels[a:b], out
            )

        share(run, len(panels), work)
        return out[rows]

    def _worth_lines(self, rows: Array, columns: Array) -> bool:
        """Other threads can sway this, so it must not for the linear kernel, whose bits differ."""
        table, n_rows = self.table, len(self.table.line_starts)
        return (
            self.direct.kernel.is_linear
            or 4 * len(rows) >= n_rows
            or n_rows <= SMALL_TABLE
            or table.line_starts[columns].min() >= 0
        )


def read_cost(dtype: np.dtype) -> float:
    """Of a kernel value from the table, in multiply-adds."""
    return (READ_COST + KERNEL_FUNCTION_COST / 4) * dtype.itemsize
