"""Rows in neighbourhoods, for kernels that fade with distance.

Some rows are taken as *landmarks*, and each row belongs to the *cell* of its nearest one. Two cells
lie on opposite sides of the plane halfway between their landmarks, so their distances from that
plane add up to a lower bound on the distance between any two of their rows. All of this needs only
inner products, so it serves dense and sparse rows alike, and every gamma.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpusvm.core.arrays import Array, Precision, spread
from gpusvm.core.kernel import FLOAT32_FLOOR_BITS, Kernel

# The kernel values that may be skipped. In float64 they are far below the rounding of any sum.
FLOORS: dict[Precision, float] = {np.float32: 2.0**-FLOAT32_FLOOR_BITS, np.float64: 2.0**-62}
MOST_CELLS = 2048
_CELLS_IN_A_LEAF = 3
_SAFETY = 1.01  # on a squared distance, for the rounding of the kernel function


class Cells(NamedTuple):
    """What a backend finds for some rows, given the landmarks."""

    of_rows: Array  # (rows,) int16
    # (cells, cells): over the rows x of cell i, the least |x - landmark j|² - |x - landmark i|².
    leads: Array
    remoteness: Array  # (rows,) the squared distance to the own landmark
    rounding: float  # the most that float32 can have put into a lead or a squared distance


@dataclass(frozen=True)
class Neighbourhoods:
    cells: Cells
    landmarks: Array  # (cells,) int32 rows
    distances: Array  # (cells, cells) squared, between the landmarks
    n_tours: int = 16
    _tours: dict[int, Array] = field(default_factory=dict)

    def near(self, kernel: Kernel, precision: Precision, others: Cells) -> Array:
        """Return a mask, by the cell of any rows and then by own cell, of where the kernel may be
        above its floor.
        """
        rounding = max(self.cells.rounding, others.rounding)
        reach = math.sqrt(_SAFETY * -math.log(FLOORS[precision]) / kernel.gamma + rounding)
        with np.errstate(all="ignore"):  # an empty cell is infinitely far from all others
            leads = others.leads + self.cells.leads.T - 2 * rounding
            return ~(leads > 2 * reach * np.sqrt(self.distances + rounding))

    def tour(self, number: int) -> Array:
        """Each cell's place in an order that keeps neighbours together.

        Numbers take turns among ``n_tours`` tours, and start them elsewhere each time.
        """
        lap, number = divmod(number, self.n_tours)
        if number not in self._tours:
            order = tour_through(self.distances, np.random.default_rng(number))
            self._tours[number] = np.argsort(order).astype(np.int16)
        places = self._tours[number]
        return (places + int(lap * 0.618034 % 1 * len(places))) % len(places)

    def near_by_place(self, kernel: Kernel, precision: Precision) -> tuple[Array, Array]:
        """Each row's place in the first tour, and ``near`` for those places."""
        order = np.argsort(self.tour(0))
        near = self.near(kernel, precision, self.cells)
        return self.tour(0)[self.cells.of_rows], near[np.ix_(order, order)]


class VectorTour:
    """A model's vectors in the order of a tour, in strips of ``width``, for a prediction
    to skip.
    """

    def __init__(
        self, found: Neighbourhoods, kernel: Kernel, precision: Precision, width: int
    ) -> None:
        self._found, self._kernel, self._precision = found, kernel, precision
        places = found.tour(0)[found.cells.of_rows]
        self.order = np.argsort(places, kind="stable").astype(np.int32)
        firsts = np.arange(0, len(places), width)
        ends = np.minimum(firsts + width, len(places))
        self._spans = places[self.order[firsts]], places[self.order[ends - 1]] + 1

    def locate(self, cells: Cells) -> "Located":
        """Place rows among the vectors, given the rows' cells around the vectors' landmarks."""
        tour = self._found.tour(0)
        near = self._found.near(self._kernel, self._precision, cells)[:, np.argsort(tour)]
        before = np.pad(near.cumsum(axis=1, dtype=np.int16), ((0, 0), (1, 0)))
        order = np.argsort(tour[cells.of_rows], kind="stable")
        strips = before[:, self._spans[1]] > before[:, self._spans[0]]
        return Located(order, cells.of_rows[order], strips)


class Located(NamedTuple):
    order: Array  # the rows along the tour
    cells: Array  # of the rows in that order
    strips: Array  # (cells, strips) bool: the vectors that are near each cell

    def near(self, some: slice, height: int) -> Array:
        """Return (panels, strips): what is near each panel of ``height`` of these ordered rows."""
        cells = self.cells[some]
        starts_panel = np.arange(len(cells)) % height == 0
        differing = np.flatnonzero(starts_panel | (np.diff(cells, prepend=-1) != 0))
        panels = np.flatnonzero(starts_panel[differing])
        return np.logical_or.reduceat(self.strips[cells[differing]], panels)


def rounding_of(largest_norm: float, longest_sum: int) -> float:
    """Bound what float32 does to a lead.

    A squared distance has three sums of rounded rows, and a lead has two distances.
    """
    return 8 * (longest_sum + 4) * 2.0**-24 * largest_norm


def find_neighbourhoods(
    find_cells: Callable[[Array, Array], Cells],
    find_distances: Callable[[Array], Array],
    n_rows: int,
) -> Neighbourhoods:
    """``find_cells`` takes rows and landmarks. ``find_distances`` gives squares, of landmarks.

    There are about 2√rows cells, which costs little beside a fit, whose work grows as rows². Half
    the landmarks are drawn from rows that the other half leave remote, such as a rare category's.
    Those would otherwise stretch a cell towards all others.
    """
    half = min(math.isqrt(n_rows), MOST_CELLS // 2)
    everyone, even = np.arange(n_rows, dtype=np.int32), spread(n_rows, half).astype(np.int32)
    remoteness = np.nan_to_num(find_cells(everyone, even).remoteness)
    need = np.cumsum(np.square(np.maximum(remoteness, 0), dtype=np.float64))
    remote = np.searchsorted(need, need[-1] * (np.arange(half) + 0.5) / half)
    landmarks = np.unique(np.append(even, remote)).astype(np.int32)
    return Neighbourhoods(find_cells(everyone, landmarks), landmarks, find_distances(landmarks))


def tour_through(distances: Array, random: np.random.Generator) -> Array:
    """All parts are halved at once, each across the line from one of its cells to the farthest."""
    n_cells, parts = len(distances), 1
    order, places = random.permutation(n_cells), np.arange(n_cells)
    while n_cells > _CELLS_IN_A_LEAF * parts:
        part = places * parts // n_cells
        starts = -(-places[: parts + 1] * n_cells // parts)
        one = order[((starts[1:] - starts[:-1]) * random.random(parts)).astype(int) + starts[:-1]]
        from_one = distances[one[part], order]
        reach = np.maximum.reduceat(from_one, starts[:-1])[part]
        other = np.maximum.reduceat(order * (from_one == reach), starts[:-1])
        # The arc tangent keeps each key within its own part's range, so one sort serves all.
        along = np.arctan2(from_one - distances[other[part], order], reach, dtype=np.float64)
        order, parts = order[np.argsort(4 * part + along, kind="stable")], 2 * parts
    return order
