"""Prediction on the CPU."""

from functools import cached_property

import numpy as np
from scipy.sparse import issparse

from gpusvm.backends.cpu.costs import COSTS
from gpusvm.backends.cpu.loops.packing import pack, packing_for
from gpusvm.backends.cpu.loops.points import Points, gathered, mostly_zero, prepare, value_cost
from gpusvm.backends.cpu.loops.products import add_expansion, add_expansion_of_values, store_values
from gpusvm.backends.cpu.loops.readout import read_panels
from gpusvm.backends.cpu.loops.simd import lanes_of
from gpusvm.backends.cpu.loops.tiles import STRIP, Tile, new_tile
from gpusvm.backends.cpu.neighbours import find_cells, neighbourhoods_of
from gpusvm.backends.locality import is_local
from gpusvm.backends.protocol import Evaluator
from gpusvm.core.arrays import Array, Precision, round_up
from gpusvm.core.data import Matrix
from gpusvm.core.expansion import Expansion
from gpusvm.core.neighbourhoods import VectorTour
from gpusvm.core.readout import Reading, Readout, joined, read_on_host
from gpusvm.runtime.threads import in_parallel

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
        self._is_sparse = mostly_zero(vectors, self._origin, self._kernel.by_differences)
        self._packing = packing_for(vectors, self._kernel, self._origin, self._is_sparse)
        self._precision, self._lanes = precision, lanes_of(precision)
        self._spare: dict[int, Tile] = {}  # by term
        self._tour: VectorTour | None = None
        if is_local(self._kernel, vectors):
            found = neighbourhoods_of(points := self._prepare(vectors, np.float32))
            self._landmarks = gathered(points, found.landmarks)[0]
            self._tour = VectorTour(found, self._kernel, precision, STRIP)
            expansion = expansion.renumbered(self._tour.order)
        self._packed = self._packing and self._in_order(self._pack(vectors))
        if self._packed and np.isnan(self._packed.norms).any():
            self._packed = None
        self._runs = expansion.runs(STRIP, precision)
        self._intercepts, factors = (
            np.array(expansion.offsets(), np.float64),
            expansion.error_factors,
        )
        self._error_factors: Array = (np.empty((0, 2)) if factors is None else factors).astype(
            precision
        )
        cost = value_cost(self._packed or self._plain)
        self._row_cost = vectors.shape[0] * cost + len(self._runs.slots)

    @cached_property
    def _plain(self) -> Points:
        return self._in_order(self._prepare(self._vectors, self._precision))

    def _in_order(self, vectors: Points) -> Points:
        return gathered(vectors, self._tour.order)[0] if self._tour else vectors

    def _prepare(self, X: Matrix, precision: Precision) -> Points:
        rows = np.arange(X.shape[0], dtype=np.int32)
        return prepare(X, rows, self._origin, precision, self._is_sparse, self._kernel.term)

    def _pack(self, X: Array) -> Points:
        assert self._packing
        rows = np.arange(len(X), dtype=np.int32)
        return pack(X, rows, self._origin, self._precision, self._packing)

    def read(self, X: Matrix, readout: Readout) -> Reading:
        if X.shape[0] <= self._lanes:
            return self._read(X, readout)
        width = X.nnz // X.shape[0] if issparse(X) else X.shape[1]
        width //= 8 if X.dtype.itemsize == 1 else 1  # bytes take an eighth of the room
        chunk = max(_CHUNK_ELEMENTS // (width + self._n_outputs) // self._lanes, 1) * self._lanes
        parts: dict[int, Reading] = {}
        located = None
        if self._tour and X.shape[0] >= _WORTH_LOCATING:
            rows, points = np.arange(X.shape[0], dtype=np.int32), self._prepare(X, np.float32)
            located = self._tour.locate(find_cells(points, rows, self._landmarks))

        def run(start: int, stop: int) -> None:
            for a in range(start, stop, chunk):
                some = slice(a, min(a + chunk, stop))
                near = located.near(some, self._lanes) if located else _EVERY_STRIP
                parts[a] = self._read(
                    X[located.order[some] if located else some], readout, True, near
                )

        cost = self._row_cost + (readout.n_classes**3 if readout.sigmoids.size else 0)
        in_parallel(run, X.shape[0], X.shape[0] * cost, self._lanes)
        reading = joined([parts[start] for start in sorted(parts)])
        if located is None:
            return reading
        return Reading(*(each[np.argsort(located.order)] for each in reading))

    def _read(
        self, X: Matrix, readout: Readout, in_bulk: bool = False, near: Array = _EVERY_STRIP
    ) -> Reading:
        """Whether a row is packed depends on that row alone, as its bits must."""
        if self._packed:
            row_points = self._pack(X)
            if not (unfit := np.isnan(row_points.norms)).any():
                return self._evaluate(row_points, self._packed, readout, in_bulk, near)
            if not unfit.all():
                parts = joined([self._read(X[some], readout, in_bulk) for some in (~unfit, unfit)])
                back = np.argsort(np.argsort(unfit, kind="stable"))
                return Reading(*(each[back] for each in parts))
        return self._evaluate(
            self._prepare(X, self._precision), self._plain, readout, in_bulk, near
        )

    def _evaluate(
        self, row_points: Points, points: Points, readout: Readout, in_bulk: bool, near: Array
    ) -> Reading:
        n_rows, factors = len(row_points.norms), self._error_factors
        rows = np.arange(n_rows, dtype=np.int32)
        if n_rows <= _FEW_ROWS and self._row_cost > _WORTH_SWAPPING and not points.is_sparse:
            return read_on_host(readout, *self._evaluate_few(row_points, rows, points))
        sums = np.zeros((-(-n_rows // self._lanes), self._n_outputs, self._lanes))
        # Making a tile is a tenth of a one-row call. That of sparse rows depends on the rows.
        errors, tile = (
            np.zeros(len(sums) * self._lanes),
            self._spare.pop(points.term, None) or new_tile(row_points),
        )
        model = points, self._columns, self._runs, self._intercepts, factors, near
        add_expansion(tile, self._kernel, row_points, rows, *model, sums, errors)
        if not in_bulk and not points.is_sparse:
            self._spare[points.term] = tile
        if in_bulk and readout.over_many_pairs and np.isfinite(sums).all():
            return Reading(read_panels(readout, sums)[:n_rows], errors[:n_rows])
        values = sums.transpose(0, 2, 1).reshape(-1, self._n_outputs)[:n_rows]
        return read_on_host(readout, np.ascontiguousarray(values), errors[:n_rows])

    def _evaluate_few(
        self, row_points: Points, rows: Array, points: Points
    ) -> tuple[Array, Array | None]:
        """The values and squared errors of rows too few to fill a panel, so vectors fill it."""
        kernel, columns, lanes = self._kernel, self._columns, self._lanes
        values: Array = np.empty((len(rows), round_up(len(columns), lanes)), self._precision)
        flat, at = values.ravel(), np.arange(0, values.size, values.shape[1])

        def run(a: int, b: int) -> None:
            store_values(
                new_tile(points), kernel, points, columns[a:b], row_points, rows, flat[a:], at
            )

        in_parallel(run, len(columns), points.values.nbytes * COSTS.read_byte, lanes)
        out = np.zeros((len(rows), self._n_outputs))
        add_expansion_of_values(values, self._runs, out)
        out += self._intercepts
        if not len(self._error_factors):
            return out, None
        base, slope = self._error_factors.T
        with np.errstate(over="ignore", invalid="ignore"):  # a far-off row is then not safe
            errors = values[:, : len(base)] * (base + slope * row_points.norms[:, None])
            return out, np.einsum("ij,ij->i", errors, errors)
