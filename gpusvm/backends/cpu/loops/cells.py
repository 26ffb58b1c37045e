"""Assigning rows to cells, and products that leave out far cells. See ../neighbours.py."""

import numpy as np

from gpusvm.backends.cpu.loops.points import Points
from gpusvm.backends.cpu.loops.products import add_columns
from gpusvm.backends.cpu.loops.simd import (
    fma,
    lane_count,
    largest,
    load,
    maximum,
    minimum,
    splat,
    store,
)
from gpusvm.backends.cpu.loops.tiles import Tile, load_panel
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import Kernel
from gpusvm.runtime.jit import compiled, inlined


@compiled
def assign_cells(
    products: Array, norms: Array, cells: Array, remoteness: Array, leads: Array
) -> None:
    """Each row has a run of products with the landmarks. Its own norm is left out throughout."""
    stride, lanes = len(norms), lane_count(norms)
    for r in range(len(cells)):
        run, best = products[r * stride :], splat(norms, -np.inf)
        for k in range(0, stride, lanes):
            nearness = fma(load(run, k), 2.0, 0.0 - load(norms, k))
            store(run, k, nearness)
            best = maximum(nearness, best)
        top, cell = largest(best), 0
        while run[cell] < top:  # the first among equals, and never the padding
            cell += 1
        cells[r], remoteness[r] = cell, -top
        for k in range(0, stride, lanes):
            store(leads[cell], k, minimum(top - load(run, k), load(leads[cell], k)))


@compiled
def add_near(
    tile: Tile,
    kernel: Kernel,
    row_points: Points,
    rows: Array,
    places: Array,
    points: Points,
    columns: Array,
    weights: Array,
    near: Array,
    occupied: Array,
    starts: Array,
    ranges: Array,
    out: Array,
) -> None:
    """Do what add_products does, for near cells only.

    Rows and columns are sorted by place, and the columns of the place ``occupied[k]`` begin at
    ``starts[k]``.
    """
    lanes, count, first, last = lane_count(tile.strip), 0, -1, -1
    for r in range(0, len(rows), lanes):
        own = places[r : min(r + lanes, len(rows))]
        if not first == last == own[0] == own[-1]:  # a panel within one cell can reuse the list
            first, last = int(own[0]), int(own[-1])
            count = _near_ranges(own, near, occupied, starts, ranges)
        if count:
            load_panel(tile, row_points, rows[r:])
        for k in range(0, count, 2):
            a, b = ranges[k], ranges[k + 1]
            add_columns(tile, kernel, points, columns[a:b], weights[a:], out[r:])


@inlined
def _near_ranges(own: Array, near: Array, occupied: Array, starts: Array, ranges: Array) -> int:
    """Lists where the columns near any of these places begin and end. Returns the list's length."""
    is_near = ranges[len(occupied) + 1 :]
    for lane in range(len(own)):
        if lane == 0 or own[lane] != own[lane - 1]:
            reach = near[own[lane]]
            for k in range(len(occupied)):
                is_near[k] = reach[np.uint64(occupied[k])] | ((lane > 0) & (is_near[k] != 0))
    count = 0
    for k in range(len(occupied)):
        ranges[count] = starts[k]
        count += is_near[k] != count % 2
    ranges[count] = starts[len(occupied)]
    return count + count % 2
