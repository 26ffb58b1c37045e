"""Kernel values over prepared points, computed on all threads."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.linear_products import project, sum_rows, sum_rows_exactly
from gpusvm.backends.cpu.points import Points, gathered, row_bytes, value_cost
from gpusvm.backends.cpu.products import (
    add_products,
    add_stored_products,
    store_square,
    store_values,
    store_values_by_column,
)
from gpusvm.backends.cpu.simd import lanes_of
from gpusvm.backends.cpu.tiles import new_tile
from gpusvm.backends.threads import share
from gpusvm.core.arrays import Array, padded_to, round_up
from gpusvm.core.kernel import Kernel

READ_COST = 4  # of a stored byte, in multiply-adds
_SHORT_ROW = 512  # bytes
_BYTES_IN_CACHE = 1 << 18
_WORTH_GATHERING = 512  # rows that each column will meet


class KernelValues(NamedTuple):
    """Rows and columns are int32 indices into ``points``."""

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

    @property
    def worth_caching(self) -> bool:
        """The linear kernel's values serve only its blocks, so they have to cost more."""
        times = 32 if self.kernel.is_linear else 4
        return self.cost > times * READ_COST * self.dtype.itemsize

    def work(self, n_rows: int, n_columns: int) -> float:
        """Of ``multiply``."""
        if self.kernel.is_linear:
            return (n_rows + n_columns) * self.cost * READ_COST * self.dtype.itemsize
        return n_rows * n_columns * self.cost

    def store(self, rows: Array, columns: Array, out: Array, at: Array) -> None:
        """out[at[c] + r] = K(rows[r], columns[c]), with r padded to whole vectors."""
        kernel, points = self

        def run(a: int, b: int) -> None:
            loop = store_values_by_column if points.listed else store_values
            loop(new_tile(points), kernel, points, rows[a:b], points, columns, out[a:], at)

        share(run, len(rows), len(rows) * len(columns) * self.cost, self.lanes)

    def store_square(self, rows: Array, out: Array) -> None:
        """out = K(rows, rows), with both sides padded to whole vectors."""
        kernel, points = self
        padded = padded_to(rows, self.lanes)
        side = len(padded)
        if self._is_worth_gathering(side):
            points, padded = gathered(points, padded)

        def run(a: int, b: int) -> None:
            store_square(new_tile(points), kernel, points, padded, a, b, out)

        share(run, side, side * side * self.cost / 2, self.lanes)

    def multiply(self, rows: Array, columns: Array, weights: Array) -> Array:
        """K[rows, columns] · weights."""
        kernel, points = self
        if kernel.is_linear:
            add_up = sum_rows_exactly if self.dtype == np.float64 else sum_rows
            return project(points, rows, add_up(points, columns, weights))
        out = np.zeros(round_up(len(rows), self.lanes))
        weights = weights.astype(self.dtype)

        gathers = self._is_worth_gathering(len(rows))
        step = int(_BYTES_IN_CACHE / row_bytes(points)) if gathers else max(len(columns), 1)

        def run(a: int, b: int) -> None:
            tile = new_tile(points)
            for first in range(0, len(columns), step):
                some = columns[first : first + step]
                along = gathered(points, some) if gathers else (points, some)
                add_products(tile, kernel, points, rows[a:b], *along, weights[first:], out[a:])

        if len(columns):
            share(run, len(rows), len(rows) * len(columns) * self.cost, self.lanes)
        return out[: len(rows)]

    def _is_worth_gathering(self, n_rows: int) -> bool:
        points = self.points
        size = row_bytes(points)
        scattered = len(points.norms) * size > _BYTES_IN_CACHE
        return scattered and size <= _SHORT_ROW and n_rows >= _WORTH_GATHERING


def multiply_stored(stored: Array, stride: int, lines: Array, weights: Array) -> Array:
    """Σ weights[c] · (line ``lines[c]`` of ``stored``), whose stride is whole vectors."""
    at, weights, out = lines * stride, weights.astype(stored.dtype), np.zeros(stride)
    share(
        lambda a, b: add_stored_products(stored, at, weights, a, b, out),
        stride,
        len(at) * stride * stored.itemsize * READ_COST,
        lanes_of(stored.dtype),
    )
    return out
