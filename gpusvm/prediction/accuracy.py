"""Prediction within ``tol`` of float64, in float32 for the rows whose error bound allows it.

The choice for a row depends on the model and that row alone.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from gpusvm.backends.protocol import Backend, Evaluator
from gpusvm.core.arrays import Array, spread
from gpusvm.core.data import DeviceArray, Matrix, row_norms, squared_norms
from gpusvm.core.expansion import Expansion
from gpusvm.core.neighbourhoods import FLOORS
from gpusvm.core.readout import PLAIN, Reading, Readout
from gpusvm.solver.precision import ERROR_SAFETY, float32_suits, heaviest
from gpusvm.solver.rounding import Rounding, longest_sum

_SMALL_VECTORS, _SMALL_ENTRIES = 1024, 1 << 17  # a model within both is evaluated in float64
_BELYING = 0.75  # of its bound; an error of this size is about four standard deviations
_PROBES = 32  # of each sort
_LEAST_SAFE_FRACTION = 0.75  # of the vectors; with fewer, a first pass in float32 would not pay
_ELEMENTS_IN_CACHE = 1 << 16


class AccurateEvaluator:
    def __init__(self, backend: Backend, model: Expansion, tol: float) -> None:
        self._backend, self._model, self._tol = backend, model, tol
        self._rounding = Rounding(model.kernel)
        self._largest_row_factor = np.inf
        small = model.vectors.shape[0] <= _SMALL_VECTORS and model.vectors.size <= _SMALL_ENTRIES
        self._fast = None if small or not tol else self._float32_evaluator()

    @cached_property
    def _exact(self) -> Evaluator:
        return self._backend.evaluator(self._model, np.float64)

    def read(self, X: Matrix, readout: Readout) -> Reading:
        if self._fast is None:
            return self._exact.read(X, readout)
        if not (fades := self._rounding.fades) and isinstance(X, DeviceArray):
            return self._exact.read(X, readout)
        reading = self._fast.read(X, readout)
        safe = reading.squared_errors <= self._tol**2
        if not fades:
            plain = not sparse.issparse(X) and X.dtype.kind == "f"
            with np.errstate(over="ignore"):  # the input's own precision is enough, and faster
                norms = np.einsum("ij,ij->i", X, X) if plain else squared_norms(X)
            safe &= self._rounding.row_factors(norms) <= self._largest_row_factor
        if safe.all():
            return reading
        rest, (result, squared_errors) = np.flatnonzero(~safe), reading
        rows = X.picked(rest) if isinstance(X, DeviceArray) else X[rest]
        redone, squared_errors[rest] = self._exact.read(rows, readout)
        return Reading(readout.library.with_rows(result, rest, redone), squared_errors)

    def _float32_evaluator(self) -> Evaluator | None:
        """Return a float32 evaluator, or None if too few rows would be safe in it or a measured
        error belies the bound.
        """
        model, tol = self._model, self._tol
        norms, copies, entries = _measures(model)
        rounding = self._rounding = Rounding(model.kernel, min(longest_sum(model.vectors), entries))
        if not float32_suits(model.kernel, float(norms.max())):
            return None
        # What float32 flushes to zero, which no nearby vector need be there to account for.
        flushed = FLOORS[np.float32] * np.bincount(
            model.term_outputs, np.abs(model.term_weights), 1
        )
        if flushed.max() > tol / 20:
            return None
        # Copies of one vector have the same rounding error, so theirs do not average out.
        weights = np.abs(model.term_weights) * np.sqrt(copies)[model.term_vectors]
        factors = rounding.vector_factors(norms)
        squares = np.square(weights * factors[model.term_vectors])
        bound = np.sqrt(np.bincount(model.term_outputs, squares, 1).max())
        largest = np.zeros(len(norms))  # each vector's weight, in the output where it is greatest
        np.maximum.at(largest, model.term_vectors, weights)
        if model.kernel.is_radial and bound > tol:  # only nearby vectors count for a row
            base, slope = rounding.near_factors(norms)
            model = replace(model, error_factors=np.column_stack([base * largest, slope * largest]))
        else:
            self._largest_row_factor = tol / (bound or np.finfo(np.float64).eps)
            safe = rounding.row_factors(norms) <= self._largest_row_factor
            if safe.mean() < _LEAST_SAFE_FRACTION:
                return None

        fast, even = self._backend.evaluator(model, np.float32), spread(len(norms), _PROBES)
        picks = np.append(even, heaviest(largest * factors, _PROBES))
        values, squared_errors = fast.read(model.vectors[picks], PLAIN)
        safe = squared_errors <= tol**2
        safe &= rounding.row_factors(norms[picks]) <= self._largest_row_factor
        if safe[: len(even)].mean() < _LEAST_SAFE_FRACTION:
            return None
        errors = np.abs(values[safe] - self._exact(model.vectors[picks[safe]])).max(axis=1)
        bounds = bound * rounding.row_factors(norms[picks[safe]])
        bounds = bounds if model.error_factors is None else np.sqrt(squared_errors[safe])
        return fast if (errors <= np.maximum(_BELYING * bounds, tol / ERROR_SAFETY)).all() else None


def _measures(model: Expansion) -> tuple[Array, Array, int]:
    """Each vector's norm, how many vectors float32 cannot tell from it, and the most entries that
    any has. A term with a zero is zero, and adds no rounding."""
    vectors, power = model.vectors, model.kernel.norm_power
    direction = np.cos(np.arange(vectors.shape[1]) ** 2.0)
    entries = vectors.shape[1] if sparse.issparse(vectors) else 1
    if sparse.issparse(vectors):
        norms, shadows = row_norms(vectors, power), vectors @ direction
    else:
        origin, (norms, shadows) = model.kernel.origin(vectors), np.empty((2, len(vectors)))
        step = max(_ELEMENTS_IN_CACHE // vectors.shape[1], 1)
        for some in (slice(first, first + step) for first in range(0, len(vectors), step)):
            moved = vectors[some] - origin
            entries = max(entries, int((moved != 0).sum(axis=1).max()))
            norms[some], shadows[some] = (
                row_norms(moved, power),
                np.einsum("ij,j->i", moved, direction),
            )
    with np.errstate(over="ignore"):
        _, places, counts = np.unique(shadows.astype(np.float32), False, True, True)
    return norms, counts[places], entries
