"""What the solver's steps need of kernel values, and those that are computed from points."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from gpusvm.backends.cpu.costs import COSTS
from gpusvm.backends.cpu.loops.lazy_block import Source
from gpusvm.backends.cpu.loops.linear_products import project, sum_rows, sum_rows_exactly
from gpusvm.backends.cpu.loops.points import Points, gathered, row_bytes, value_cost
from gpusvm.backends.cpu.loops.products import (
    TERMS,
    add_products,
    add_stored_values,
    store_square,
    store_values,
    store_values_by_column,
)
from gpusvm.backends.cpu.loops.simd import aligned_empty, lanes_of
from gpusvm.backends.cpu.loops.tiles import new_tile
from gpusvm.core.arrays import Array, padded_to, round_up
from gpusvm.core.kernel import LINEAR, Kernel
from gpusvm.runtime.threads import in_parallel

_SHORT_ROW = 512  # bytes
_BYTES_IN_CACHE = 1 << 18
_WORTH_GATHERING = 512  # rows that each column will meet


_AS_STORED = Kernel(LINEAR)


class Values(Protocol):
    """A kernel's values, however they are come by. Rows and columns are int32 data rows."""

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def lanes(self) -> int: ...

    @property
    def cost(self) -> float:
        """The work of getting one value, in the unit of costs.py."""

    def store_square(self, rows: Array, out: Array) -> Source | None:
        """out = K(rows, rows), padded to whole vectors. A source has yet to fill in some kernel
        rows.
        """

    def multiply(self, rows: Array, columns: Array, weights: Array) -> Array:
        """K[rows, columns] · weights."""


@runtime_checkable
class Computable(Values, Protocol):
    """Values that have to be computed, and so may be worth storing."""

    @property
    def kernel(self) -> Kernel: ...

    def work(self, n_rows: int, n_columns: int) -> float:
        """Estimate the work of a ``multiply`` of this shape."""

    def store(self, rows: Array, columns: Array, out: Array, at: Array) -> None:
        """out[at[c] + r] = K(rows[r], columns[c])."""


class KernelValues(NamedTuple):
    """Computed on all threads. Whatever is stored is padded to whole vectors.

    Columns may count ``along`` other points of the same form.
    """

    kernel: Kernel
    points: Points

    @property
    def dtype(self) -> np.dtype:
        return self.points.values.dtype

    @property
    def lanes(self) -> int:
        return lanes_of(self.dtype)

    @property
    def cost(self) -> float:
        return value_cost(self.points)

    def work(self, n_rows: int, n_columns: int) -> float:
        if self.kernel.is_linear:
            return (n_rows + n_columns) * self.cost * COSTS.read_byte * self.dtype.itemsize
        return n_rows * n_columns * self.cost

    def store(
        self, rows: Array, columns: Array, out: Array, at: Array, along: Points | None = None
    ) -> None:
        kernel, points = self

        def run(a: int, b: int) -> None:
            loop = store_values_by_column if points.is_sparse else store_values
            loop(new_tile(points), kernel, points, rows[a:b], along or points, columns, out[a:], at)

        in_parallel(run, len(rows), len(rows) * len(columns) * self.cost, self.lanes)

    def store_square(self, rows: Array, out: Array) -> None:
        kernel, points = self
        padded = padded_to(rows, self.lanes)
        side = len(padded)
        if self.is_worth_gathering(side):
            points, padded = gathered(points, padded)

        def run(a: int, b: int) -> None:
            store_square(new_tile(points), kernel, points, padded, a, b, out)

        in_parallel(run, side, side * side * self.cost / 2, self.lanes)

    def multiply(
        self, rows: Array, columns: Array, weights: Array, along: Points | None = None
    ) -> Array:
        (kernel, points), along = self, along or self.points
        if kernel.is_linear:
            add_up = sum_rows_exactly if self.dtype == np.float64 else sum_rows
            return project(points, rows, add_up(along, columns, weights))
        out, weights = np.zeros(round_up(len(rows), self.lanes)), weights.astype(self.dtype)
        gathers = self.is_worth_gathering(len(rows))
        step = int(_BYTES_IN_CACHE / row_bytes(points)) if gathers else max(len(columns), 1)

        def run(a: int, b: int) -> None:
            tile = new_tile(points)
            for first in range(0, len(columns), step):
                some = columns[first : first + step]
                these = gathered(along, some) if gathers else (along, some)
                add_products(tile, kernel, points, rows[a:b], *these, weights[first:], out[a:])

        if len(columns):
            in_parallel(run, len(rows), len(rows) * len(columns) * self.cost, self.lanes)
        return out[: len(rows)]

    def is_worth_gathering(self, n_rows: int) -> bool:
        points = self.points
        size = row_bytes(points)
        scattered = len(points.norms) * size > _BYTES_IN_CACHE
        return scattered and size <= _SHORT_ROW and n_rows >= _WORTH_GATHERING


def multiply_stored(
    stored: Array,
    starts: Array,
    weights: Array,
    panels: Array,
    formula: Kernel = _AS_STORED,
    norms: Array | None = None,
    columns: Array | None = None,
) -> Array:
    """Σ weights[c] · formula(the kernel row at ``starts[c]``), in the vectors that start at
    ``panels``.

    A formula needs the ``norms`` of all places along a kernel row, and each kernel row's own place.
    """
    lanes, weights = lanes_of(stored.dtype), weights.astype(stored.dtype)
    out = np.zeros(panels[-1] + lanes)
    norms = np.zeros(len(out), stored.dtype) if norms is None else norms
    columns = np.zeros(len(starts), np.int32) if columns is None else columns

    def run(a: int, b: int) -> None:
        strip = aligned_empty(TERMS * lanes, stored.dtype)
        add_stored_values(strip, formula, stored, starts, norms, columns, weights, panels[a:b], out)

    in_parallel(
        run, len(panels), len(starts) * len(panels) * lanes * stored.itemsize * COSTS.read_byte
    )
    return out
