"""Kernel values, a tile at a time.

One vector's worth of rows is transposed into a *panel*, so that a feature of all of them is one
load. Against the panel runs a *strip* of columns, each read where it lies and broadcast. A strip
stays in the first-level cache from its inner products to its last use.
"""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.jit import called, inlined
from gpusvm.backends.cpu.kernel_function import apply_kernel
from gpusvm.backends.cpu.points import Points
from gpusvm.backends.cpu.simd import (
    SQUARE,
    aligned_empty,
    fma,
    lane_count,
    lanes_of,
    load,
    splat,
    store,
    transpose_square,
)
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import Kernel

STRIP = 48  # columns; a multiple of the six that share a pass over the panel
_FEATURES_PER_PASS = 128  # stays in the first-level cache; short sums also round less


class Tile(NamedTuple):
    """One thread's working memory."""

    panel: Array  # (features + 1) vectors; the last holds the squared norms
    strip: Array  # STRIP vectors
    starts: Array  # (lanes,) int64


def new_tile(points: Points) -> Tile:
    dtype = points.values.dtype
    lanes = lanes_of(dtype)
    memory = aligned_empty((STRIP + points.n_features + 1) * lanes, dtype)
    return Tile(memory[STRIP * lanes :], memory[: STRIP * lanes], np.empty(lanes, np.int64))


@called
def load_panel(tile: Tile, points: Points, rows: Array) -> None:
    """Transpose the first vector's worth of ``rows``. Spare lanes repeat the last row."""
    panel, n_features = tile.panel, points.n_features
    lanes = lane_count(panel)
    if points.listed:
        for k in range(n_features):
            store(panel, k * lanes, splat(panel, 0.0))
    squared = n_features - n_features % SQUARE
    for lane in range(lanes):
        row = rows[min(lane, len(rows) - 1)]
        start = tile.starts[lane] = points.starts[row]
        panel[n_features * lanes + lane] = points.norms[row]
        if points.listed:
            for entry in range(start, points.starts[row + 1]):
                panel[points.features[entry] * lanes + lane] = points.values[entry]
        else:
            for k in range(squared, n_features):
                panel[k * lanes + lane] = points.values[start + k]
    if not points.listed:
        for lane in range(0, lanes, SQUARE):
            starts = tile.starts[lane:]
            for k in range(0, squared, SQUARE):
                transpose_square(points.values, starts, k, panel, k * lanes + lane, lanes)


@inlined
def _dense_products(tile: Tile, points: Points, columns: Array) -> None:
    panel, strip, values = tile.panel, tile.strip, points.values
    lanes, last = lane_count(panel), len(columns) - 1
    for first in range(0, points.n_features, _FEATURES_PER_PASS):
        for c in range(0, len(columns), 6):
            x0 = values[points.starts[columns[c]] + first :]
            x1 = values[points.starts[columns[min(c + 1, last)]] + first :]
            x2 = values[points.starts[columns[min(c + 2, last)]] + first :]
            x3 = values[points.starts[columns[min(c + 3, last)]] + first :]
            x4 = values[points.starts[columns[min(c + 4, last)]] + first :]
            x5 = values[points.starts[columns[min(c + 5, last)]] + first :]
            s0 = s1 = s2 = s3 = s4 = s5 = splat(panel, 0.0)
            for k in range(min(_FEATURES_PER_PASS, points.n_features - first)):
                feature = load(panel, (first + k) * lanes)
                s0, s1, s2 = (
                    fma(feature, x0[k], s0),
                    fma(feature, x1[k], s1),
                    fma(feature, x2[k], s2),
                )
                s3, s4, s5 = (
                    fma(feature, x3[k], s3),
                    fma(feature, x4[k], s4),
                    fma(feature, x5[k], s5),
                )
            _put(strip, c, s0, first)
            _put(strip, c + 1, s1, first)
            _put(strip, c + 2, s2, first)
            _put(strip, c + 3, s3, first)
            _put(strip, c + 4, s4, first)
            _put(strip, c + 5, s5, first)


@inlined
def _put(strip: Array, column: int, sums: object, features_before: int) -> None:
    at = column * lane_count(strip)
    store(strip, at, sums + load(strip, at) if features_before else sums)


@inlined
def _listed_products(tile: Tile, points: Points, columns: Array) -> None:
    lanes = lane_count(tile.panel)
    for c in range(len(columns)):
        sums = splat(tile.panel, 0.0)
        start, stop = points.starts[columns[c]], points.starts[columns[c] + 1]
        values, features = points.values[start:stop], points.features[start:stop]
        for entry in range(len(values)):
            sums = fma(load(tile.panel, features[entry] * lanes), values[entry], sums)
        store(tile.strip, c * lanes, sums)


@called
def fill_strip(tile: Tile, kernel: Kernel, points: Points, columns: Array) -> None:
    """strip[c] = K(the panel's rows, points[columns[c]]), for at most STRIP columns.

    Features are added in one order, so K(x, y) and K(y, x) are the same bits.
    """
    if points.listed:
        _listed_products(tile, points, columns)
    else:
        _dense_products(tile, points, columns)
    lane_norms = load(tile.panel, points.n_features * lane_count(tile.panel))
    apply_kernel(kernel, tile.strip, lane_norms, points.norms, columns)
