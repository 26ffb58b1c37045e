"""One attempt to finish a stalled problem.

An interior-point method on a low-rank kernel finds which variables belong at their bounds, where
SMO's small blocks would zigzag. An active-set method on the true kernel then removes what is left.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpusvm.backends.protocol import KernelMatrix
from gpusvm.core.arrays import Array
from gpusvm.core.problem import State
from gpusvm.runtime.threads import one_blas_thread
from gpusvm.solver.precision import recompute
from gpusvm.solver.second_order.active_set import polish
from gpusvm.solver.second_order.factor import kernel_block, low_rank
from gpusvm.solver.second_order.interior_point import Box, solve_box

FULL_WORK = 2e11  # float64 multiply-adds: a few seconds
_INTERIOR_POINT_PASSES = 10  # its cost, in units of rows × rank²
_LEAST_RANK = 64
_LARGEST_BLOCK = 4000
_POLISHES = 6
_FACTOR_ERROR = 1000  # a loose bound on the residual's share of f, in tolerances; polishing ends it
_GROWTH = 1e6  # of β in one attempt, which stands in for an infinite C
_LARGEST_TERM = 1e19  # of β · K, in tolerances; a sum of larger ones is all rounding


@dataclass(frozen=True)
class Finisher:
    """``state`` holds one problem, and is changed only for the better."""

    matrix: KernelMatrix
    state: State
    goal: float
    budget: int  # bytes
    work: float  # multiply-adds
    polish_fraction: float = 0.5  # of the work, for each polish

    def attempt(self) -> float | None:
        """If the whole problem was factored, so that more effort would not help, returns about
        the least that its objective can be. A factor leaves out curvature, and never adds any."""
        state, batch = self.state, self.state.batch
        self._recompute()
        beta, f = state.beta.copy(), state.f.copy()
        movable = np.flatnonzero(batch.lower < batch.upper)
        affordable = self.work / _INTERIOR_POINT_PASSES
        max_rank = min(math.sqrt(affordable / len(movable)), self.budget // (16 * len(movable)))
        max_rank = int(np.clip(max_rank, _LEAST_RANK, _LARGEST_BLOCK))
        largest_block = int(np.clip(math.isqrt(self.budget // 32), _LEAST_RANK, _LARGEST_BLOCK))
        # A result that has overflowed fails the test below.
        with one_blas_thread(), np.errstate(all="ignore"):
            objective = state.objectives()[0]
            rank, change = self._interior_point(movable, max_rank)
            factored = rank is not None
            if not factored:
                largest_block = min(largest_block, int(affordable ** (1 / 3)))
            if not factored and (near := self._near_the_gap(largest_block)) is not None:
                self._interior_point(near, len(near))
            self._polish(largest_block, rank)
            gain = (beta - state.beta) @ (f + state.f) / 2
        if not (gain > 0 or state.gaps()[0] <= self.goal) or not np.isfinite(state.f).all():
            state.beta[:], state.f[:] = beta, f
        return objective + change if factored else None

    def _polish(self, largest_block: int, rank: int | None) -> None:
        state, batch = self.state, self.state.batch
        work = min(self.work * self.polish_fraction, FULL_WORK)
        setbacks = 0
        for _ in range(_POLISHES):
            before = state.gaps()[0]
            if before <= self.goal or (near := self._near_the_gap(largest_block)) is None:
                return
            block = kernel_block(self.matrix, batch.rows[near], batch.rows[near])
            self._move(near, polish(block, self._box(near), self.goal, rank or len(near), work))
            setbacks += not state.gaps()[0] < before / 2
            if setbacks > (len(near) < len(batch.rows)):  # those left out may spoil it once
                return

    def _interior_point(self, variables: Array, max_rank: int) -> tuple[int | None, float]:
        """The rank that was used, or None if it would be too high; and the objective's change."""
        box = self._box(variables)
        room = _GROWTH * np.abs(box.beta).max()
        widths = np.minimum(box.upper - box.lower, room)
        allowed_error = _FACTOR_ERROR * self.goal / max(float(np.linalg.norm(widths)), 1e-300)
        factor = low_rank(self.matrix, self.state.batch.rows[variables], allowed_error, max_rank)
        if factor is None:
            return None, 0.0
        lengths = np.einsum("ij,ij->j", factor, factor)
        reach = np.maximum(_LARGEST_TERM * self.goal / (lengths + 1e-300), 10 * np.abs(box.beta))
        reach = np.where(np.isinf(box.upper - box.lower), np.minimum(reach, room), reach)
        box = box._replace(lower=np.maximum(box.lower, -reach), upper=np.minimum(box.upper, reach))
        beta, change = solve_box(factor, box, self.goal)
        self._move(variables, beta)
        return len(factor), change

    def _near_the_gap(self, limit: int) -> Array | None:
        """The free variables and those closest to violating; None if too many are free."""
        state, batch = self.state, self.state.batch
        at_lower, at_upper = state.beta <= batch.lower, state.beta >= batch.upper
        n_free = np.count_nonzero(~at_lower & ~at_upper)
        if n_free > 0.9 * limit:
            return None
        excess = state.f - state.thresholds()[0, batch.group]
        slack = np.select(
            [at_lower & at_upper, at_lower, at_upper], [np.inf, excess, -excess], -np.inf
        )
        count = min(2 * n_free + 600, limit, np.count_nonzero(slack < np.inf))
        return np.sort(np.argsort(slack, kind="stable")[:count])

    def _box(self, variables: Array) -> Box:
        state, batch = self.state, self.state.batch
        arrays = (state.beta, state.f, batch.lower, batch.upper, batch.group)
        return Box(*(each[variables] for each in arrays))

    def _move(self, variables: Array, beta: Array) -> None:
        state, batch = self.state, self.state.batch
        if np.isfinite(beta).all():
            state.beta[variables] = np.clip(beta, batch.lower[variables], batch.upper[variables])
            state.beta[:] = batch.with_sums(state.beta, batch.sums(batch.start))
            self._recompute()

    def _recompute(self) -> None:
        recompute(self.matrix, self.state, np.arange(len(self.state.f)))
