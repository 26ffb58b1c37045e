"""When a kernel is local enough for work to go by neighbourhood, and in what blocks.

In a *sweep*, the active variables are put in the order of a tour of the neighbourhoods, and cut
into *stretches*. Each stretch nominates a block of its own, and several blocks are solved at once.
"""

import math
from typing import NamedTuple

import numpy as np

from gpusvm.core.arrays import Array, spread
from gpusvm.core.data import Matrix, as_dense
from gpusvm.core.kernel import RBF, Kernel
from gpusvm.core.neighbourhoods import FLOORS

LEAST_ROWS = 4096  # two ordinary blocks would hold fewer, and there would be little to skip
SWEEP_REDUCTION = 0.03  # a block is solved to this share of its own gap, or of the whole problem's

_SAMPLE = 96  # rows
_MOST_NEAR = 0.5  # of all pairs of rows; with more, skipping the rest does not repay its search
_BLOCK, _STRETCH = 1024, 3072  # variables; the time hardly changes within a factor of two
_PARTS = 4


class Sweep(NamedTuple):
    """One round of a sweep. It takes every ``parts``-th stretch, which keeps its blocks apart."""

    tour: int
    stretches: int
    part: int
    parts: int
    q: int  # the size of a block
    stop: float  # the gap at which a block has nothing more to gain

    def edges(self, active: int) -> Array:
        """(blocks, 2): where each of this round's stretches starts and ends in the tour."""
        own = np.arange(self.part, self.stretches, self.parts)
        return np.column_stack([own, own + 1]) * active // self.stretches


def sweep_for(active: int, largest_block: int, tour: int, part: int, gap: float) -> Sweep | None:
    """That round of a sweep; None past its last, or if ordinary rounds are cheaper."""
    q = min(_BLOCK, largest_block)
    stretches = -(-active * _BLOCK // (_STRETCH * q))
    parts = min(max(stretches // 2, 1), _PARTS)
    if active <= LEAST_ROWS or part >= parts:
        return None
    return Sweep(tour, stretches, part, parts, q, SWEEP_REDUCTION * gap)


def is_local(kernel: Kernel, X: Matrix) -> bool:
    """Whether most of its values on these rows are negligible, judging by a sample."""
    if kernel.kind != RBF or kernel.by_differences or X.shape[0] <= LEAST_ROWS:
        return False
    rows = X[spread(X.shape[0], _SAMPLE)].astype(np.float64)
    products = as_dense(rows @ rows.T)
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    return bool(np.mean(kernel.gamma * distances < -math.log(FLOORS[np.float32])) < _MOST_NEAR)
