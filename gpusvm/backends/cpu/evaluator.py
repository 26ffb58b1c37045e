"""Prediction on the CPU."""

import numpy as np
from scipy.sparse import issparse

from gpusvm.backends.cpu.points import Points, mostly_zero, prepare, value_cost
from gpusvm.backends.cpu.products import add_expansion, add_expansion_of_values, store_values
from gpusvm.backends.cpu.simd import lanes_of
from gpusvm.backends.cpu.threads import share
from gpusvm.backends.cpu.tiles import STRIP, new_tile
from gpusvm.backends.cpu.values import READ_COST
from gpusvm.core.arrays import Array, Precision, round_up
from gpusvm.core.data import Matrix
from gpusvm.core.expansion import Expansion

_CHUNK_ELEMENTS = 1 << 17  # prepared rows and their outputs stay in the second-level cache
_FEW_ROWS = 6
_WORTH_SWAPPING = 2e4  # multiply-adds a row; below it, one more loop is not worth its loading


class CpuEvaluator:
    def __init__(self, expansion: Expansion, precision: Precision) -> None:
        vectors = expansion.vectors
        self._kernel, self._n_outputs = expansion.kernel, expansion.n_outputs
        self._origin = expansion.kernel.origin(vectors)
        self._columns = np.arange(vectors.shape[0], dtype=np.int32)
        listed = mostly_zero(vectors, self._origin, self._kernel.by_differences)
        self._points = prepare(vectors, self._columns, self._origin, precision, listed)
        self._runs = expansion.runs(STRIP, precision)
        self._precision, self._lanes = precision, lanes_of(precision)
        self._row_cost = vectors.shape[0] * value_cost(self._points) + len(self._runs.slots)

    def __call__(self, X: Matrix) -> Array:
        if X.shape[0] <= self._lanes:
            return np.ascontiguousarray(self._evaluate(X))
        out = np.empty((X.shape[0], self._n_outputs))
        width = X.nnz // X.shape[0] if issparse(X) else X.shape[1]
        chunk = max(_CHUNK_ELEMENTS // (width + self._n_outputs) // self._lanes, 1) * self._lanes

        def run(start: int, stop: int) -> None:
            for a in range(start, stop, chunk):
                b = min(a + chunk, stop)
                out[a:b] = self._evaluate(X[a:b])

        share(run, X.shape[0], X.shape[0] * self._row_cost, self._lanes)
        return out

    def _evaluate(self, X: Matrix) -> Array:
        rows = np.arange(X.shape[0], dtype=np.int32)
        row_points = prepare(X, rows, self._origin, self._precision, self._points.listed)
        if len(rows) <= _FEW_ROWS and self._row_cost > _WORTH_SWAPPING and not self._points.listed:
            return self._evaluate_few(row_points, rows)
        sums = np.zeros((-(-X.shape[0] // self._lanes), self._n_outputs, self._lanes))
        tile, points = new_tile(row_points), self._points
        add_expansion(tile, self._kernel, row_points, rows, points, self._columns, self._runs, sums)
        return sums.transpose(0, 2, 1).reshape(-1, self._n_outputs)[: X.shape[0]]

    def _evaluate_few(self, row_points: Points, rows: Array) -> Array:
        """The vectors go in the panels, since the rows are too few to fill one."""
        kernel, points, columns, lanes = self._kernel, self._points, self._columns, self._lanes
        values: Array = np.empty((len(rows), round_up(len(columns), lanes)), self._precision)
        flat, at = values.ravel(), np.arange(0, values.size, values.shape[1])

        def run(a: int, b: int) -> None:
            store_values(
                new_tile(points), kernel, points, columns[a:b], row_points, rows, flat[a:], at
            )

        share(run, len(columns), points.values.nbytes * READ_COST, lanes)
        out = np.zeros((len(rows), self._n_outputs))
        add_expansion_of_values(values, self._runs, out)
        return out
