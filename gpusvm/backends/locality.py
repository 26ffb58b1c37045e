"""When work goes by neighbourhood, and in what blocks.

In a *sweep*, the active variables are put in the order of a tour of the neighbourhoods, and cut
into *stretches*. Each stretch nominates a block of its own, and several blocks are solved at once.
"""

import math
from typing import NamedTuple

import numpy as np

from gpusvm.core.arrays import Array, spread
from gpusvm.core.data import Matrix, as_dense
from gpusvm.core.kernel import PRODUCT, RBF, Kernel
from gpusvm.core.neighbourhoods import FLOORS

LEAST_ROWS = 4096  # two ordinary blocks would hold fewer, and there would be little to skip
SWEEP_REDUCTION = (
    0.03  # a block is solved to this fraction of its own gap, or of the whole problem's
)
CYCLE = 5  # rounds, of which the last is an ordinary one: it moves Σβ between distant cells
BLOCK = 1024  # variables

_SAMPLE = 96  # rows
_MOST_NEAR = 0.5  # of all pairs of rows; with more, skipping the rest does not repay its search
_STRETCH_PER_BLOCK = 3  # the time hardly changes within a factor of two
_CLASHING, _CLEAR = 0.5, 0.9  # the best joint steps that call for fewer blocks, and allow more


class Prices(NamedTuple):
    """What a backend tells of its costs, for choosing a round's blocks."""

    # The kernel values that take as long as one serial pair step. For a local kernel it is
    # infinite, since there more blocks cost no more values.
    values_per_step: float
    solvers: int  # how many blocks it solves in the time of one
    most_blocks: int  # that it has memory for
    largest_block: int
    least_active: int = LEAST_ROWS  # up to here, its ordinary rounds are faster
    first_limit: float = math.inf  # on the stretches; see ``next_limit``


class Sweep(NamedTuple):
    """One round of a sweep. It takes every ``parts``-th stretch, which keeps its blocks apart."""

    tour: int
    stretches: int
    part: int
    parts: int
    q: int  # the size of a block
    stop: float  # the gap at which a block has nothing more to gain

    def edges(self, active: int) -> Array:
        """Return (blocks, 2): where each of this round's stretches starts and ends in the tour."""
        own = np.arange(self.part, self.stretches, self.parts)
        return np.column_stack([own, own + 1]) * active // self.stretches

    def at(self, turn: int) -> "Sweep | None":
        """Return the sweep for the round with this number, or None if that is an ordinary round."""
        cycle, place = divmod(turn, CYCLE)
        tour, part = divmod(cycle * (CYCLE - 1) + place, self.parts)
        return self._replace(tour=tour + 1, part=part) if place < CYCLE - 1 else None


def stretches_of(active: int, prices: Prices) -> int:
    """Return how many stretches are wanted, before any limit.

    Long ones choose their blocks better, but they are halved to keep idle solvers busy.
    """
    long = active / (_STRETCH_PER_BLOCK * min(BLOCK, prices.largest_block))
    return max(math.ceil(max(long, min(2 * long, prices.solvers))), 2)


def sweep_for(prices: Prices, active: int, gap: float, limit: float) -> Sweep | None:
    """Plan a sweep of at most ``limit`` stretches, or return None if ordinary rounds are cheaper.

    Blocks that overlap in what they change repeat each other's work. So there are no more of them
    than make a round's update last as long as its steps.
    """
    q = min(BLOCK, prices.largest_block)
    wanted = stretches_of(active, prices)
    stretches = int(min(wanted, prices.values_per_step / active, prices.most_blocks, limit))
    if active <= prices.least_active or stretches < 2:
        return None
    parts = next(each for each in (4, 2, 1) if each == 1 or stretches >= each * prices.solvers)
    return Sweep(0, stretches, 0, parts, q, SWEEP_REDUCTION * gap)


def next_limit(limit: float, sweep: Sweep | None, best_step: float) -> float:
    """Return the next limit on the stretches, from how far the last blocks could step together."""
    if best_step > _CLEAR:
        return max(limit, 2 * sweep.stretches if sweep else 2)
    return sweep.stretches / 2 if sweep and best_step < _CLASHING else limit


def has_neighbourhoods(kernel: Kernel) -> bool:
    """Whether it fades with the distance that inner products give."""
    return kernel.is_radial and kernel.term == PRODUCT and not kernel.by_differences


def is_local(kernel: Kernel, X: Matrix) -> bool:
    """Whether most of its values on these rows are negligible, judging by a sample."""
    if kernel.kind != RBF or kernel.by_differences or X.shape[0] <= LEAST_ROWS:
        return False
    rows = X[spread(X.shape[0], _SAMPLE)].astype(np.float64)
    products = as_dense(rows @ rows.T)
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    return bool(np.mean(kernel.gamma * distances < -math.log(FLOORS[np.float32])) < _MOST_NEAR)
