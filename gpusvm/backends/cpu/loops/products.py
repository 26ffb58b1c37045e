"""What is done with kernel values: store them, or multiply them by weights at once."""

import numpy as np

from gpusvm.backends.cpu.loops.kernel_function import apply_kernel
from gpusvm.backends.cpu.loops.points import Points
from gpusvm.backends.cpu.loops.simd import (
    CACHE_LINE,
    SQUARE,
    add_to_float64,
    fma,
    lane_count,
    load,
    maximum,
    prefetch,
    scalar_fma,
    splat,
    store,
    transpose_square,
)
from gpusvm.backends.cpu.loops.tiles import STRIP, Tile, fill_strip, load_panel
from gpusvm.core.arrays import Array
from gpusvm.core.expansion import Runs
from gpusvm.core.kernel import Kernel
from gpusvm.runtime.jit import compiled, inlined

TERMS = 8  # summed in the working precision before they join a float64 total
_AHEAD = 3  # panels; the processor's own prefetching stalls behind the kernel function


@compiled
def store_values(
    tile: Tile,
    kernel: Kernel,
    row_points: Points,
    rows: Array,
    points: Points,
    columns: Array,
    out: Array,
    at: Array,
) -> None:
    """out[at[c] + r] = K(rows[r], columns[c]), with r padded to whole vectors."""
    lanes = lane_count(out)
    for r in range(0, len(rows), lanes):
        load_panel(tile, row_points, rows[r:])
        for first in range(0, len(columns), STRIP):
            some = columns[first : first + STRIP]
            fill_strip(tile, kernel, points, some)
            for c in range(len(some)):
                store(out, at[first + c] + r, load(tile.strip, c * lanes))


@compiled
def store_values_by_column(
    tile: Tile,
    kernel: Kernel,
    row_points: Points,
    rows: Array,
    points: Points,
    columns: Array,
    out: Array,
    at: Array,
) -> None:
    """Do what store_values does, with the columns in the panels.

    That is faster for sparse rows, whose panels are slow to load.
    """
    lanes = lane_count(out)
    for c in range(0, len(columns), lanes):
        load_panel(tile, points, columns[c:])
        for first in range(0, len(rows), STRIP):
            some = rows[first : first + STRIP]
            fill_strip(tile, kernel, row_points, some)
            for lane in range(min(lanes, len(columns) - c)):
                kernel_row = out[at[c + lane] + first :]
                for r in range(len(some)):
                    kernel_row[r] = tile.strip[r * lanes + lane]
        for lane in range(min(lanes, len(columns) - c)):
            for r in range(len(rows), -(-len(rows) // lanes) * lanes):
                out[at[c + lane] + r] = 0.0


@compiled
def store_square(
    tile: Tile, kernel: Kernel, points: Points, rows: Array, start: int, stop: int, out: Array
) -> None:
    """Part of out = K(rows, rows), whose side is whole vectors.

    The columns from start to stop are computed from the diagonal down, and mirrored.
    """
    lanes, side = lane_count(out), len(rows)
    for r in range(start, stop, lanes):
        load_panel(tile, points, rows[r:])
        for c in range(SQUARE):
            tile.starts[c] = c * lanes
        for first in range(r, side, STRIP):
            some = rows[first : first + STRIP]
            fill_strip(tile, kernel, points, some)
            for c in range(len(some)):
                store(out, (first + c) * side + r, load(tile.strip, c * lanes))
            for lane in range(0, lanes, SQUARE):
                for c in range(0, len(some), SQUARE):
                    mirror = (r + lane) * side + first + c
                    transpose_square(tile.strip, tile.starts, c * lanes + lane, out, mirror, side)


@compiled
def add_products(
    tile: Tile,
    kernel: Kernel,
    row_points: Points,
    rows: Array,
    points: Points,
    columns: Array,
    weights: Array,
    out: Array,
) -> None:
    """out[r] += Σ K(rows[r], columns[c]) · weights[c]; out is float64, padded to whole vectors."""
    for r in range(0, len(rows), lane_count(tile.strip)):
        load_panel(tile, row_points, rows[r:])
        add_columns(tile, kernel, points, columns, weights, out[r:])


@inlined
def add_columns(
    tile: Tile, kernel: Kernel, points: Points, columns: Array, weights: Array, out: Array
) -> None:
    """Add the weighted kernel values of these columns to ``out``, for the rows of the
    loaded panel.
    """
    lanes = lane_count(tile.strip)
    for first in range(0, len(columns), STRIP):
        some = columns[first : first + STRIP]
        fill_strip(tile, kernel, points, some)
        for part in range(0, len(some), TERMS):
            sums = splat(tile.strip, 0.0)
            for c in range(part, min(part + TERMS, len(some))):
                sums = fma(load(tile.strip, c * lanes), weights[first + c], sums)
            add_to_float64(out, 0, sums)


@compiled
def add_products_both_ways(
    tile: Tile,
    kernel: Kernel,
    points: Points,
    rows: Array,
    row_weights: Array,
    columns: Array,
    weights: Array,
    out: Array,
    by_column: Array,
) -> None:
    """Do what add_products does, and also add each value times its row's weight to its column's
    vector of sums in ``by_column``.
    """
    lanes = lane_count(tile.strip)
    for r in range(0, len(rows), lanes):
        load_panel(tile, points, rows[r:])
        own = load(row_weights, r)
        for first in range(0, len(columns), STRIP):
            some = columns[first : first + STRIP]
            add_columns(tile, kernel, points, some, weights[first:], out[r:])
            for c in range(len(some)):
                at = (first + c) * lanes
                store(by_column, at, fma(load(tile.strip, c * lanes), own, load(by_column, at)))


@compiled
def add_stored_values(
    strip: Array,
    kernel: Kernel,
    stored: Array,
    at: Array,
    norms: Array,
    columns: Array,
    weights: Array,
    panels: Array,
    out: Array,
) -> None:
    """Do what add_products does, from stored[at[c] + r] with the kernel's formula applied.

    Only the vectors that start at ``panels`` are read.
    """
    lanes = lane_count(stored)
    for first in range(0, len(at), TERMS):
        some = columns[first : first + TERMS]
        for k, r in enumerate(panels):
            ahead = panels[min(k + _AHEAD, len(panels) - 1)]
            for c in range(len(some)):
                store(strip, c * lanes, load(stored, at[first + c] + r))
                for part in range(0, lanes, CACHE_LINE // stored.itemsize):
                    prefetch(stored, at[first + c] + ahead + part)
            apply_kernel(kernel, strip, load(norms, r), norms, some)
            sums = splat(stored, 0.0)
            for c in range(len(some)):
                sums = fma(load(strip, c * lanes), weights[first + c], sums)
            add_to_float64(out, r, sums)


@compiled
def add_expansion(
    tile: Tile,
    kernel: Kernel,
    row_points: Points,
    rows: Array,
    points: Points,
    columns: Array,
    runs: Runs,
    intercepts: Array,
    error_factors: Array,
    near: Array,
    out: Array,
    squared_errors: Array,
) -> None:
    """Add an expansion's values to out, which is (panels, outputs, lanes) float64.

    ``near`` is (panels, strips), and says which to compute. It and ``error_factors`` may be empty.
    ``squared_errors`` is by row, and padded to whole vectors.
    """
    lanes = lane_count(tile.strip)
    for panel in range(len(out)):
        load_panel(tile, row_points, rows[panel * lanes :])
        for block in range(len(runs.block_starts) - 1):
            if len(near) and not near[panel, block]:
                continue
            fill_strip(tile, kernel, points, columns[block * STRIP : (block + 1) * STRIP])
            if len(error_factors):
                _add_errors(tile, error_factors[block * STRIP :], squared_errors[panel * lanes :])
            for run in range(runs.block_starts[block], runs.block_starts[block + 1]):
                stop = runs.term_starts[run + 1]
                for part in range(runs.term_starts[run], stop, TERMS):
                    sums = splat(tile.strip, 0.0)
                    for term in range(part, min(part + TERMS, stop)):
                        value = load(tile.strip, runs.slots[term] * lanes)
                        sums = fma(value, runs.weights[term], sums)
                    add_to_float64(out[panel], runs.outputs[run] * lanes, sums)
        for output in range(len(intercepts)):
            for lane in range(lanes):
                out[panel, output, lane] += intercepts[output]


@inlined
def _add_errors(tile: Tile, factors: Array, out: Array) -> None:
    norms, sums = load(tile.norms, 0), splat(tile.strip, 0.0)
    for c in range(min(STRIP, len(factors))):
        value = load(tile.strip, c * lane_count(tile.strip))
        error = value * fma(norms, factors[c, 1], factors[c, 0])
        # Squares of tiny errors would be subnormal numbers, which are slow.
        error = maximum(error, 1e-15)
        sums = fma(error, error, sums)
    add_to_float64(out, 0, sums)


@compiled
def add_expansion_of_values(values: Array, runs: Runs, out: Array) -> None:
    """Do what add_expansion does, from (rows, vectors) kernel values into (rows, outputs) sums."""
    rounded = values.dtype.type  # as a lane is, so that a row's value is the same in bulk
    for r in range(len(out)):
        for block in range(len(runs.block_starts) - 1):
            own = values[r, block * STRIP :]
            for run in range(runs.block_starts[block], runs.block_starts[block + 1]):
                stop = runs.term_starts[run + 1]
                for part in range(runs.term_starts[run], stop, TERMS):
                    total = rounded(0.0)
                    for term in range(part, min(part + TERMS, stop)):
                        value = own[np.uint32(runs.slots[term])]
                        total = scalar_fma(value, runs.weights[np.uint64(term)], total)
                    out[r, np.uint32(runs.outputs[run])] += total
