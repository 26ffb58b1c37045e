"""Products whose rows are mostly columns too, as in a check of f. K is symmetric, so the values
among those rows are computed once and used twice."""

from functools import partial

import numpy as np

from gpusvm.backends.cpu.loops.points import gathered
from gpusvm.backends.cpu.loops.products import add_products_both_ways
from gpusvm.backends.cpu.loops.tiles import new_tile
from gpusvm.backends.cpu.values import KernelValues
from gpusvm.core.arrays import Array, distinct, round_up
from gpusvm.runtime.threads import sum_in_parallel

_BAND = 192  # columns: whole strips and whole vectors
_LEAST_ROWS = 4 * _BAND


def multiply_by_symmetry(
    values: KernelValues, rows: Array, columns: Array, weights: Array
) -> Array:
    """K[rows, columns] · weights."""
    if values.kernel.is_linear or min(len(rows), len(columns)) < _LEAST_ROWS:
        return values.multiply(rows, columns, weights)
    rows, back = distinct(rows)
    weights = np.bincount(columns, weights, rows[-1] + 1)  # by data row
    columns, is_both = np.flatnonzero(weights).astype(np.int32), weights[rows] != 0
    both, out = rows[is_both], np.empty(len(rows))
    others = np.setdiff1d(columns, both, assume_unique=True)
    out[~is_both] = values.multiply(rows[~is_both], columns, weights[columns])
    out[is_both] = values.multiply(both, others, weights[others])
    out[is_both] += _among(values, both, weights[both])
    return out[back]


def _among(values: KernelValues, rows: Array, weights: Array) -> Array:
    """K[rows, rows] · weights, a band of columns at a time from the diagonal down."""
    size, lanes = len(rows), values.lanes
    if values.is_worth_gathering(size):
        points, rows = gathered(values.points, rows)
        values = values._replace(points=points)
    sums = np.zeros(round_up(size, _BAND))
    weights = np.append(weights, sums[size:]).astype(values.dtype)

    def below(left: int, start: int, stop: int, by_column: Array) -> None:
        top, bottom = (left + _BAND + panel * lanes for panel in (start, stop))
        down, along = (rows[top:bottom], weights[top:]), (rows[left:][:_BAND], weights[left:])
        tile = new_tile(values.points)
        add_products_both_ways(tile, *values, *down, *along, sums[top:], by_column)

    for left in range(0, size, _BAND):
        band, height = rows[left:][:_BAND], max(size - left - _BAND, 0)
        work, n_panels = height * _BAND * values.cost, -(-height // lanes)
        mirrored = sum_in_parallel(partial(below, left), n_panels, work, _BAND * lanes)
        sums[left:][:_BAND] += mirrored.reshape(_BAND, lanes).sum(axis=1)
        sums[left:][: len(band)] += values.multiply(band, band, weights[left:][: len(band)])
    return sums[:size]
