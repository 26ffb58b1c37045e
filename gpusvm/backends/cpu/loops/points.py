"""Data rows, prepared for the tile loops: moved to the kernel's origin, cast and measured."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpusvm.backends.cpu.costs import COSTS
from gpusvm.backends.cpu.loops.simd import MASK_BITS, bit_count, differing, lowest_bit
from gpusvm.core.arrays import Array, Precision, offsets_of, spread
from gpusvm.core.data import Matrix, float_type, sparse_arrays
from gpusvm.core.kernel import NORM_POWERS, PRODUCT, TERMS
from gpusvm.runtime.jit import compiled, read_only, reordered
from gpusvm.runtime.threads import in_parallel

BITS, PAIRS = len(TERMS), len(TERMS) + 1  # the terms of packed rows; see packing.py
_TERM_COSTS = (1, 5, 9, COSTS.word_of_bits, COSTS.word_of_pairs)
COPY_COST = 50  # of preparing one element


class Points(NamedTuple):
    """Row r holds values[starts[r]:starts[r + 1]]: every feature, or if sparse only the nonzero
    ones.
    """

    values: Array
    features: Array  # int32, beside values; empty unless sparse
    starts: Array  # (rows + 1,) int64
    norms: Array  # (rows,)
    n_features: int
    is_sparse: bool
    longest_row: int
    term: int  # that is summed over two rows, and that gives the norms
    squared_unit: float = 1.0  # of packed pairs


def value_cost(points: Points) -> float:
    """The work of one kernel value against a row of ``points``, in float32 multiply-adds."""
    entries = len(points.values) / max(len(points.norms), 1)
    product = entries * (_TERM_COSTS[points.term] + points.is_sparse * (COSTS.sparse_entry - 1))
    return (product + COSTS.kernel_function) * points.values.itemsize / 4


def mostly_zero(X: Matrix, origin: Array, by_differences: bool = False) -> bool:
    """Whether inner products are faster over the nonzero entries, as with one-hot features."""
    if issparse(X):
        return True
    sample = X[spread(len(X), 63)]
    return not by_differences and bool(
        np.count_nonzero(sample != origin) * COSTS.sparse_entry < sample.size
    )


def prepare(
    X: Matrix,
    rows: Array,
    origin: Array,
    precision: Precision,
    is_sparse: bool,
    term: int = PRODUCT,
) -> Points:
    """The given rows, which ascend. A sparse matrix stays sparse, and is never moved."""
    if issparse(X):
        arrays = sparse_arrays(
            X if len(rows) == X.shape[0] else X[rows], precision, NORM_POWERS[term]
        )
        return Points(*arrays, X.shape[1], True, int(np.diff(arrays[2]).max(initial=0)), term)
    X, origin = readable(X, origin)
    n_rows, n_features = len(rows), X.shape[1]
    work = n_rows * n_features * COPY_COST
    if is_sparse:
        counts = np.empty(n_rows, np.int64)
        in_parallel(lambda a, b: _count_entries(X, rows[a:b], origin, counts[a:b]), n_rows, work)
        starts = offsets_of(counts)
    else:
        starts = np.arange(n_rows + 1, dtype=np.int64) * n_features
    points = Points(
        np.empty(starts[-1], precision),
        np.empty(starts[-1] if is_sparse else 0, np.int32),
        starts,
        np.empty(n_rows, precision),
        n_features,
        is_sparse,
        int(counts.max(initial=0)) if is_sparse else n_features,
        term,
    )
    in_parallel(lambda a, b: _fill(X, rows, origin, points, a, b), n_rows, work)
    return points


def readable(X: Array, origin: Array) -> tuple[Array, Array]:
    """Return X and the origin in types that the loops are compiled for.

    Bytes stay as they are, and other integers are too rare to be worth their own loops.
    """
    X = X.view(np.uint8) if X.dtype == np.bool_ else X
    X = read_only(X if X.dtype == np.uint8 else X.astype(float_type(X.dtype), copy=False))
    by_bytes = X.dtype == np.uint8 and not origin.any()  # they are compared 32 at a time
    return X, origin.astype(np.uint8) if by_bytes else origin


def row_bytes(points: Points) -> float:
    return (points.values.nbytes + points.features.nbytes) / max(len(points.norms), 1) + 12


def gathered(points: Points, rows: Array) -> tuple[Points, Array]:
    """A copy of these rows, side by side, and their numbers in it.

    Short rows that lie scattered take several cache lines and a page each, and are up to three
    times as slow to run along.
    """
    starts = offsets_of(points.starts[1:][rows] - points.starts[rows])
    copy = points._replace(
        values=np.empty(starts[-1], points.values.dtype),
        features=np.empty(starts[-1] if points.is_sparse else 0, np.int32),
        starts=starts,
        norms=points.norms[rows],
    )
    _copy_rows(points, rows, copy)
    return copy, np.arange(len(rows), dtype=np.int32)


@compiled
def _copy_rows(points: Points, rows: Array, copy: Points) -> None:
    for r in range(len(rows)):
        start, stop, at = points.starts[rows[r]], points.starts[rows[r] + 1], copy.starts[r]
        values, features = points.values[start:stop], points.features[start:stop]
        for k in range(len(values)):
            copy.values[np.uint64(at + k)] = values[k]
        for k in range(len(features)):
            copy.features[np.uint64(at + k)] = features[k]


@compiled
def _count_entries(X: Array, rows: Array, origin: Array, counts: Array) -> None:
    for r in range(len(rows)):
        x = X[rows[r]]
        count, whole = 0, len(x) - len(x) % MASK_BITS
        for k in range(0, whole, MASK_BITS):
            count += bit_count(differing(x, origin, k))
        for k in range(whole, len(x)):
            count += x[k] != origin[k]
        counts[r] = count


@compiled
def _fill(X: Array, rows: Array, origin: Array, points: Points, start: int, stop: int) -> None:
    for r in range(start, stop):
        x = X[rows[r]]
        values = points.values[points.starts[r] : points.starts[r + 1]]
        if points.is_sparse:
            features = points.features[points.starts[r] : points.starts[r + 1]]
            k = entry = 0
            while k + MASK_BITS <= len(x):
                mask = differing(x, origin, k)
                while mask:
                    at = np.uint64(k + lowest_bit(mask))
                    values[entry], features[entry] = np.float64(x[at]) - origin[at], at
                    entry, mask = entry + 1, mask & (mask - 1)
                k += MASK_BITS
            while entry < len(values):  # written every time and kept if nonzero: no branch to miss
                values[entry] = np.float64(x[k]) - origin[k]
                features[entry] = k
                entry += x[k] != origin[k]
                k += 1
        else:
            for k in range(len(x)):
                values[k] = np.float64(x[k]) - origin[k]
        points.norms[r] = _squared_length(values) if points.term == PRODUCT else _magnitude(values)


@reordered
def _squared_length(values: Array) -> float:
    total = 0.0
    for k in range(len(values)):
        total += np.float64(values[k]) * values[k]
    return total


@reordered
def _magnitude(values: Array) -> float:
    total = 0.0
    for k in range(len(values)):
        total += abs(np.float64(values[k]))
    return total
