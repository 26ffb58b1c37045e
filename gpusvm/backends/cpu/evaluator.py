"""Prediction on the CPU."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.sparse import issparse

from gpusvm.backends.cpu.bits import are_bits, packed, packed_if_faster
from gpusvm.backends.cpu.neighbours import NearVectors
from gpusvm.backends.cpu.points import Points, gathered, mostly_zero, prepare, value_cost
from gpusvm.backends.cpu.products import add_expansion, add_expansion_of_values, store_values
from gpusvm.backends.cpu.readout import read_panels
from gpusvm.backends.cpu.simd import lanes_of
from gpusvm.backends.cpu.tiles import STRIP, Tile, new_tile
from gpusvm.backends.cpu.values import READ_COST
from gpusvm.backends.locality import is_local
from gpusvm.backends.protocol import Evaluator
from gpusvm.backends.threads import share
from gpusvm.core.arrays import Array, Precision, padded_to, round_up
from gpusvm.core.data import Matrix
from gpusvm.core.expansion import Expansion
from gpusvm.core.readout import Reading, Readout, joined, read_on_host

_CHUNK_ELEMENTS = 1 << 17  # prepared rows and their outputs stay in the second-level cache
_FEW_ROWS = 6
_WORTH_LOCATING = 64  # rows
_EVERY_STRIP = np.empty((0, 0), np.bool_)
_WORTH_SWAPPING = 2e4  # multiply-adds a row; below it, one more loop is not worth its loading


class CpuEvaluator(Evaluator):
    def __init__(self, expansion: Expansion, precision: Precision) -> None:
        self._vectors = vectors = expansion.vectors
        self._kernel, self._n_outputs = expansion.kernel, expansion.n_outputs
        self._origin = expansion.kernel.origin(vectors)
        self._columns = np.arange(vectors.shape[0], dtype=np.int32)
        listed = mostly_zero(vectors, self._origin, self._kernel.by_differences)
        term = self._kernel.term
        self._points = prepare(vectors, self._columns, self._origin, precision, listed, term)
        self._spare: dict[str, Tile] = {}
        self._near: NearVectors | None = None
        if is_local(self._kernel, vectors):
            self._near = NearVectors(self._kernel, precision, self._in_float32(vectors))
            self._points = gathered(self._points, self._near.order)[0]
            expansion = _renumbered(expansion, self._near.order)
        self._runs = expansion.runs(STRIP, precision)
        self._intercepts, factors = (
            np.array(expansion.offsets(), np.float64),
            expansion.error_factors,
        )
        self._error_factors: Array = (np.empty((0, 2)) if factors is None else factors).astype(
            precision
        )
        self._precision, self._lanes = precision, lanes_of(precision)
        self._row_cost = vectors.shape[0] * value_cost(self._points) + len(self._runs.slots)

    @cached_property
    def _packed(self) -> Points | None:
        if self._near:  # the vectors are in another order
            return None
        return packed_if_faster(self._vectors, self._kernel, self._points)

    def read(self, X: Matrix, readout: Readout) -> Reading:
        if X.shape[0] <= self._lanes:
            return self._read(X, readout)
        width = X.nnz // X.shape[0] if issparse(X) else X.shape[1]
        width //= 8 if X.dtype.itemsize == 1 else 1  # bytes take an eighth of the room
        chunk = max(_CHUNK_ELEMENTS // (width + self._n_outputs) // self._lanes, 1) * self._lanes
        parts: dict[int, Reading] = {}
        order = None
        if self._near and X.shape[0] >= _WORTH_LOCATING:
            order, cells, near_strips = self._near.locate(self._in_float32(X))

        def run(start: int, stop: int) -> None:
            for a in range(start, stop, chunk):
                some = slice(a, min(a + chunk, stop))
                if order is None:
                    parts[a] = self._read(X[some], readout, in_bulk=True)
                    continue
                near = near_strips[cells[padded_to(order[some], self._lanes)]]
                near = np.logical_or.reduce(near.reshape(-1, self._lanes, near.shape[1]), axis=1)
                parts[a] = self._read(X[order[some]], readout, True, near)

        cost = self._row_cost + (readout.n_classes**3 if readout.sigmoids.size else 0)
        share(run, X.shape[0], X.shape[0] * cost, self._lanes)
        reading = joined([parts[start] for start in sorted(parts)])
        return reading if order is None else Reading(*(each[np.argsort(order)] for each in reading))

    def _in_float32(self, X: Matrix) -> Points:
        rows = np.arange(X.shape[0], dtype=np.int32)
        return prepare(X, rows, self._origin, np.float32, self._points.listed)

    def _read(
        self, X: Matrix, readout: Readout, in_bulk: bool = False, near: Array = _EVERY_STRIP
    ) -> Reading:
        n_rows, points, factors = X.shape[0], self._points, self._error_factors
        rows = np.arange(n_rows, dtype=np.int32)
        if n_rows > _FEW_ROWS and are_bits(X) and self._packed:
            points, row_points = self._packed, packed(X, self._precision)
        else:
            row_points = prepare(X, rows, self._origin, self._precision, points.listed, points.term)
        if n_rows <= _FEW_ROWS and self._row_cost > _WORTH_SWAPPING and not points.listed:
            return read_on_host(readout, *self._evaluate_few(row_points, rows))
        sums = np.zeros((-(-n_rows // self._lanes), self._n_outputs, self._lanes))
        # Making a tile is a tenth of a one-row call. That of listed rows depends on the rows.
        errors, tile = (
            np.zeros(len(sums) * self._lanes),
            self._spare.pop("tile", None) or new_tile(row_points),
        )
        model = points, self._columns, self._runs, self._intercepts, factors, near
        add_expansion(tile, self._kernel, row_points, rows, *model, sums, errors)
        if not in_bulk and not points.listed:
            self._spare["tile"] = tile
        if in_bulk and readout.over_many_pairs and np.isfinite(sums).all():
            return Reading(read_panels(readout, sums)[:n_rows], errors[:n_rows])
        values = sums.transpose(0, 2, 1).reshape(-1, self._n_outputs)[:n_rows]
        return read_on_host(readout, np.ascontiguousarray(values), errors[:n_rows])

    def _evaluate_few(self, row_points: Points, rows: Array) -> tuple[Array, Array | None]:
        """The values and squared errors of rows too few to fill a panel, so vectors fill it."""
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
        out += self._intercepts
        if not len(self._error_factors):
            return out, None
        base, slope = self._error_factors.T
        with np.errstate(over="ignore", invalid="ignore"):  # a far-off row is then not safe
            errors = values[:, : len(base)] * (base + slope * row_points.norms[:, None])
            return out, np.einsum("ij,ij->i", errors, errors)


def _renumbered(model: Expansion, order: Array) -> Expansion:
    """Its terms and error factors, for vectors that have been put in this order."""
    factors = None if model.error_factors is None else model.error_factors[order]
    return replace(model, term_vectors=np.argsort(order)[model.term_vectors], error_factors=factors)
