"""The steps of a round, as the reference takes them, for a wave of one problem."""

from collections.abc import Callable, Sequence

import numpy as np

from gpusvm.backends import reference
from gpusvm.backends.levels import Levels
from gpusvm.backends.locality import Prices
from gpusvm.backends.protocol import (
    BANDS,
    BLOCK_REDUCTION,
    BLOCK_STEPS_PER_VARIABLE,
    FLOAT32_REDUCTION,
    GOAL_OVERSHOOT,
    Level,
    Product,
    Report,
    Task,
)
from gpusvm.core.arrays import Array, nonzero
from gpusvm.core.problem import State

WORKING_SET = 1024


class PlainWorkspace:
    rounds_per_report = 1
    prices: Prices | None = None

    def __init__(
        self,
        state: State,
        square: Callable[[Array], Array],
        multiply: Callable[[Product], Array],
    ) -> None:
        """``state`` is of that one problem. The two functions give kernel values of data rows."""
        self._state, self._square, self._multiply = state, square, multiply
        self._levels = Levels(state.beta)
        self._order = self._levels.order
        self._members = self._kept = self._order[:0]
        self._apply(self._order, self._order, state.unapplied)
        state.unapplied[:] = 0

    def working_set_size(self, active: int) -> int:
        return WORKING_SET

    def assign(self, tasks: Sequence[Task]) -> None:
        (self._task,) = tasks
        self._active = self._order[: self._task.active]

    def select(self) -> None:
        task, state = self._task, self._state
        if task.active <= task.q:
            self._members, self._kept = self._active, self._order[:0]
            return
        fresh = reference.select(state, self._active, self._kept, task.q, int(state.steps[0]))
        self._members, self._kept = np.concatenate([self._kept, fresh]), fresh

    def gram(self) -> None:
        self._block = self._square(self._state.batch.rows[self._members])

    def solve(self) -> None:
        task, state, members = self._task, self._state, self._members
        reduction = FLOAT32_REDUCTION if self._block.dtype == np.float32 else 0.0
        reduction = BLOCK_REDUCTION if task.active > task.q else reduction
        gap = reference.report(state, members, members[:0])[0]
        stop, before = max(task.goal * GOAL_OVERSHOOT, reduction * gap), state.beta[members]
        allowed = min(BLOCK_STEPS_PER_VARIABLE * len(members), task.step_limit - state.steps[0])
        state.steps[0] += reference.solve(state, members, self._block, stop, allowed)
        self._delta = state.beta[members] - before

    def update(self) -> None:
        self._apply(self._active, self._members, self._delta)

    def report(self) -> list[Report]:
        state = self._state
        gap, self._bands = reference.report(state, self._active, self._kept)
        violating = state.f[self._active[self._bands == 0]]
        within = np.bincount(self._bands, minlength=BANDS)[:BANDS].cumsum()
        magnitude, support = np.abs(violating).max(initial=0), np.count_nonzero(state.beta)
        return [Report(gap, float(magnitude), int(state.steps[0]), int(support), within)]

    def shrink(self, levels: Sequence[Level]) -> None:
        self._levels.shrink(levels[0], self._bands)

    def widen(self, levels: Sequence[Level]) -> None:
        self._apply(*self._levels.widen(levels[0]))

    def finish(self) -> None:
        """The state is changed in place."""

    def _apply(self, targets: Array, variables: Array, delta: Array) -> None:
        if len(moved := nonzero(delta)):
            rows = self._state.batch.rows
            product = Product(rows[targets], rows[variables[moved]], delta[moved])
            self._state.f[targets] += self._multiply(product)
