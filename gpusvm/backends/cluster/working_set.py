"""A working set as a small problem of its own, which the client solves on its CPU."""

import numpy as np

from gpusvm.backends.cpu.rows import PreparedRows
from gpusvm.backends.cpu.selection import variables_of
from gpusvm.backends.cpu.simd import aligned_empty
from gpusvm.backends.cpu.smo import LINES, solve_block
from gpusvm.backends.cpu.values import KernelValues
from gpusvm.core.arrays import Array, Precision, round_up
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import Batch, State


def state_of(whole: State, members: Array, f: Array) -> State:
    """Some variables of a one-problem state, numbered from zero like their rows."""
    batch, beta, size = whole.batch, whole.beta[members], len(members)
    own = Batch(
        np.array([0, size]),
        np.arange(size, dtype=np.int32),
        batch.target[members],
        batch.lower[members],
        batch.upper[members],
        beta.copy(),
        batch.group[members],
        batch.n_groups,
    )
    return State(own, beta, f, whole.steps, np.zeros(size), whole.errors)


def extremes_of(state: State) -> list[tuple[float, float]]:
    """Each group's ``low`` and ``high``."""
    if not len(state.f):  # every variable is pinned
        return [(np.inf, -np.inf)]
    (lows,), (highs,) = state.extremes()
    return list(zip(lows.tolist(), highs.tolist(), strict=True))


class Block:
    """The kernel values of one working set after another."""

    def __init__(self, kernel: Kernel, precision: Precision) -> None:
        self._kernel, self._precision = kernel, precision
        self._values = self._lines = np.empty(0)

    def fill(self, vectors: Matrix) -> None:
        points = PreparedRows(vectors, self._kernel).points(self._precision)
        values, size = KernelValues(self._kernel, points), vectors.shape[0]
        side = round_up(size, values.lanes)
        if side**2 > len(self._values):
            self._values = aligned_empty(side**2, self._precision)
            self._lines = aligned_empty(LINES * side, self._precision)
        values.store_square(np.arange(size, dtype=np.int32), self._values)

    def solve(self, state: State, goal: float, reduction: float, max_steps: int) -> None:
        variables, members = variables_of(state, slice(None)), state.batch.rows
        state.steps[0] += solve_block(
            self._values, self._lines, variables, members, goal, reduction, max_steps, None
        )
