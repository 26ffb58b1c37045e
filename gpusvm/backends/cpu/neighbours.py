"""Finding rows' neighbourhoods on the CPU, and products that skip the far ones."""

import threading
from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.loops.cells import add_near, assign_cells
from gpusvm.backends.cpu.loops.points import Points, gathered, value_cost
from gpusvm.backends.cpu.loops.products import store_values
from gpusvm.backends.cpu.loops.simd import lanes_of
from gpusvm.backends.cpu.loops.tiles import new_tile
from gpusvm.backends.cpu.values import KernelValues
from gpusvm.core.arrays import Array, offsets_of, padded_to, round_up
from gpusvm.core.kernel import LINEAR, Kernel
from gpusvm.core.neighbourhoods import Cells, Neighbourhoods, find_neighbourhoods, rounding_of
from gpusvm.runtime.threads import in_parallel

_ROWS_AT_ONCE = 192


def neighbourhoods_of(points: Points) -> Neighbourhoods:
    """Divide float32 points into neighbourhoods."""

    def find_distances(landmarks: Array) -> Array:
        side, norms = round_up(len(landmarks), lanes_of(np.float32)), points.norms[landmarks]
        products = np.empty((side, side), np.float32)
        KernelValues(Kernel(LINEAR), points).store_square(landmarks, products.ravel())
        with np.errstate(all="ignore"):
            return np.maximum(norms[:, None] + norms - 2 * products[: len(norms), : len(norms)], 0)

    return find_neighbourhoods(
        lambda rows, landmarks: find_cells(points, rows, gathered(points, landmarks)[0]),
        find_distances,
        len(points.norms),
    )


def find_cells(points: Points, rows: Array, landmarks: Points) -> Cells:
    """Find the nearest landmark of each of these rows of float32 points."""
    n_cells = len(landmarks.norms)
    padded = padded_to(np.arange(n_cells, dtype=np.int32), lanes_of(np.float32))
    stride, norms = len(padded), landmarks.norms[padded]
    cells, remoteness = np.empty(len(rows), np.int16), np.empty(len(rows), np.float32)
    leads, lock = np.full((n_cells, stride), np.inf, np.float32), threading.Lock()

    def run(start: int, stop: int) -> None:
        own, tile = np.full_like(leads, np.inf), new_tile(landmarks)
        products, at = (
            np.empty(_ROWS_AT_ONCE * stride, np.float32),
            stride * np.arange(_ROWS_AT_ONCE),
        )
        for first in range(start, stop, _ROWS_AT_ONCE):
            some = rows[first : min(first + _ROWS_AT_ONCE, stop)]
            store_values(tile, Kernel(LINEAR), landmarks, padded, points, some, products, at)
            assign_cells(products, norms, cells[first:][: len(some)], remoteness[first:], own)
        with lock:
            np.minimum(leads, own, out=leads)

    in_parallel(run, len(rows), len(rows) * n_cells * value_cost(points), 8 * n_cells)
    own_norms, longest_sum = points.norms[rows], max(points.longest_row, landmarks.longest_row)
    rounding = rounding_of(float(np.append(own_norms, norms).max()), longest_sum)
    with np.errstate(all="ignore"):  # a row may have overflowed
        return Cells(cells, leads[:, :n_cells], remoteness + own_norms, rounding)


class NearValues(NamedTuple):
    """Kernel values, of which those between far cells are left out."""

    values: KernelValues
    places: Array  # (rows,) int16: the place of each row's cell in a tour
    near: Array  # (places, places) bool
    visitors: tuple[Points, Array] | None = None  # the columns' points and places, if not the rows'

    def multiply(self, rows: Array, columns: Array, weights: Array) -> Array:
        (kernel, points), lanes = self.values, self.values.lanes
        column_points, column_places = self.visitors or (points, self.places)
        down = np.argsort(self.places[rows], kind="stable")
        across = np.argsort(column_places[columns], kind="stable")
        rows, weights = rows[down], weights[across].astype(self.values.dtype)
        along = gathered(column_points, columns[across])
        places, counts = self.places[rows], np.bincount(column_places[columns])
        occupied = np.flatnonzero(counts)
        by_place = self.near, occupied, offsets_of(counts[occupied])
        sums = np.zeros(round_up(len(rows), lanes))

        def run(a: int, b: int) -> None:
            ranges, tile = np.empty(2 * len(occupied) + 1, np.int64), new_tile(points)
            own = rows[a:b], places[a:]
            add_near(tile, kernel, points, *own, *along, weights, *by_place, ranges, sums[a:])

        reached = self.near[places[:: len(places) // 32 + 1]][:, occupied] @ counts[occupied]
        in_parallel(run, len(rows), len(rows) * (reached.mean() + 4) * self.values.cost, lanes)
        out = np.empty(len(rows))
        out[down] = sums[: len(rows)]
        return out


def near_visitors(
    values: KernelValues, found: Neighbourhoods, visitors: Points, own: Points, guests: Points
) -> NearValues:
    """Return values that skip far cells, where the columns are other points than the rows.

    ``own`` and ``guests`` are the rows and the columns in float32, in which cells are found.
    """
    everyone, tour = np.arange(len(guests.norms), dtype=np.int32), found.tour(0)
    cells, order = find_cells(guests, everyone, gathered(own, found.landmarks)[0]), np.argsort(tour)
    near = found.near(values.kernel, values.dtype.type, cells).T[np.ix_(order, order)]
    return NearValues(values, tour[found.cells.of_rows], near, (visitors, tour[cells.of_rows]))
