"""Products of prepared rows with a float64 weight vector: X·w and Xᵀ·u."""

import numpy as np

from gpusvm.backends.cpu.loops.points import Points
from gpusvm.backends.cpu.loops.simd import prefetch
from gpusvm.core.arrays import Array
from gpusvm.runtime.jit import compiled, inlined, reordered
from gpusvm.runtime.threads import in_parallel, sum_in_parallel

_ENTRY_COST = 12  # in the multiply-adds of a tile: these loops wait for memory


def row_cost(points: Points) -> float:
    return (len(points.values) / max(len(points.norms), 1) + 8) * _ENTRY_COST


@inlined
def prefetch_row(points: Points, row: int) -> None:
    for entry in range(points.starts[row], points.starts[row + 1] if points.is_sparse else 0, 8):
        prefetch(points.values, entry)
        prefetch(points.features, entry)


@reordered
def dot_row(points: Points, row: int, w: Array) -> float:
    start, stop = points.starts[row], points.starts[row + 1]
    values, total = points.values[start:stop], 0.0
    if not points.is_sparse:
        for k in range(len(values)):
            total += values[k] * w[k]
        return total
    features, other, at = points.features[start:stop], 0.0, np.uint64(1)
    while at < len(values):  # not a counted loop, which would be vectorised into slow gathers
        total += values[at - np.uint64(1)] * w[np.uint32(features[at - np.uint64(1)])]
        other += values[at] * w[np.uint32(features[at])]
        at += np.uint64(2)
    return total + other + (values[-1] * w[features[-1]] if len(values) % 2 else 0.0)


@inlined
def add_row(points: Points, row: int, weight: float, out: Array) -> None:
    start, stop = points.starts[row], points.starts[row + 1]
    values = points.values[start:stop]
    if points.is_sparse:
        features = points.features[start:stop]
        for k in range(len(values)):
            out[np.uint32(features[k])] += weight * values[k]
    else:
        for k in range(len(values)):
            out[k] += weight * values[k]


@compiled
def _project(points: Points, rows: Array, w: Array, out: Array) -> None:
    for r in range(len(rows)):
        out[r] = dot_row(points, rows[r], w)


@compiled
def _sum_rows(points: Points, rows: Array, weights: Array, out: Array) -> None:
    for r in range(len(rows)):
        add_row(points, rows[r], weights[r], out)


@inlined
def _halves(value: float) -> tuple[float, float]:
    """Two numbers of 26 bits that add up to it, so that their products are exact."""
    stretched = value * (2.0**27 + 1)
    high = stretched - (stretched - value)
    return high, value - high


@inlined
def _add_exactly(a: float, b: float, sums: Array, errors: Array, k: int) -> None:
    (a1, a2), (b1, b2), product = _halves(a), _halves(b), a * b
    lost_in_product = a2 * b2 - (product - a1 * b1 - a2 * b1 - a1 * b2)
    before = sums[k]
    sums[k] = total = before + product
    added = total - before
    errors[k] += (before - (total - added)) + (product - added) + lost_in_product


@compiled
def _sum_rows_exactly(
    points: Points, rows: Array, weights: Array, sums: Array, errors: Array
) -> None:
    for r in range(len(rows)):
        start, stop = points.starts[rows[r]], points.starts[rows[r] + 1]
        values, weight = points.values[start:stop], weights[r]
        if points.is_sparse:
            for k in range(len(values)):
                _add_exactly(weight, values[k], sums, errors, points.features[start + k])
        else:
            for k in range(len(values)):
                _add_exactly(weight, values[k], sums, errors, k)


def project(points: Points, rows: Array, w: Array) -> Array:
    """X[rows] · w."""
    out = np.empty(len(rows))
    in_parallel(
        lambda a, b: _project(points, rows[a:b], w, out[a:b]),
        len(rows),
        len(rows) * row_cost(points),
    )
    return out


def sum_rows(points: Points, rows: Array, weights: Array) -> Array:
    """X[rows]ᵀ · weights."""
    return sum_in_parallel(
        lambda a, b, out: _sum_rows(points, rows[a:b], weights[a:b], out),
        len(rows),
        len(rows) * row_cost(points),
        points.n_features,
    )


def sum_rows_exactly(points: Points, rows: Array, weights: Array) -> Array:
    """Compute sum_rows with its rounding errors carried along, since on unscaled data the terms
    nearly cancel.
    """
    sums, errors = np.zeros((2, points.n_features))
    _sum_rows_exactly(points, rows, weights, sums, errors)
    return sums + errors
