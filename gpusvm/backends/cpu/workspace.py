"""The steps of a round on the CPU, for a wave of one problem."""

from collections.abc import Sequence

import numpy as np

from gpusvm.backends.cpu.scratch import Scratch
from gpusvm.backends.cpu.selection import nominate, survey, variables_of
from gpusvm.backends.cpu.simd import aligned_empty
from gpusvm.backends.cpu.smo import LINES, solve_block
from gpusvm.backends.protocol import (
    BANDS,
    BLOCK_REDUCTION,
    BLOCK_STEPS_PER_VARIABLE,
    Level,
    Report,
    Task,
)
from gpusvm.core.arrays import Array, distinct
from gpusvm.core.problem import State


class CpuWorkspace:
    rounds_per_report = 1

    def __init__(self, scratch: Scratch, state: State, problem: int) -> None:
        self._scratch, self._values, self._steps = scratch, scratch.values, state.steps
        self._variables = variables = variables_of(state, state.batch.span(problem))
        size = len(variables.rows)
        self._q, self._whole = scratch.block_sizes(size)
        self._lines = aligned_empty(LINES * self._whole, self._values.dtype)
        # Regression has two variables to a row, and they share its kernel values.
        self._rows, self._place = distinct(variables.rows)
        reads_twice = size > min(self._whole, len(self._rows))
        self._cache = scratch.cache_for(self._rows) if reads_twice else None

        self.order = np.arange(size, dtype=np.int32)
        self.members = self._kept = self.order[:0]
        self._delta = np.empty(0)
        self._held = np.zeros(size, np.bool_)
        self._bands = np.empty(size, np.int8)
        self._saved: list[tuple[Array, Array]] = []
        if size <= self._whole:  # its block is needed anyway
            self.members = self._active = self.order
            self._delta = variables.unapplied
            self.gram()
            self.update()
        else:
            self._apply(self.order, self.order, variables.unapplied)
        variables.unapplied[:] = 0

    def working_set_size(self, active: int) -> int:
        return self._whole if active <= self._whole else self._q

    def assign(self, tasks: Sequence[Task]) -> None:
        (self._task,) = tasks
        self._active = self.order[: self._task.active]

    def select(self) -> None:
        task = self._task
        if task.active <= task.q:
            fresh, self.members = self.order[:0], self._active
        else:
            nominees, best = np.empty(task.q // 2, np.int32), np.empty(task.q // 2)
            seed = int(self._steps[task.problem])
            nominate(self._variables, self._active, self._held, seed, best, nominees)
            fresh = nominees[nominees >= 0]
            self.members = np.concatenate([self._kept, fresh])
        self._held[self._kept] = False
        self._held[fresh] = True
        self._kept = fresh

    def gram(self) -> None:
        self._scratch.fill_block(self._rows, self._place[self.members], self._cache)

    def solve(self) -> None:
        task, members, beta = self._task, self.members, self._variables.beta
        allowed = min(
            BLOCK_STEPS_PER_VARIABLE * len(members), task.step_limit - self._steps[task.problem]
        )
        reduction = BLOCK_REDUCTION if task.active > task.q else 0.0
        before = beta[members]
        self._steps[task.problem] += solve_block(
            self._scratch.block,
            self._lines,
            self._variables,
            members,
            task.goal,
            reduction,
            allowed,
            self._scratch.source,
        )
        self._delta = beta[members] - before

    def update(self) -> None:
        if len(self.members) < len(self._active):
            self._apply(self._active, self.members, self._delta)
            return
        moved = np.flatnonzero(self._delta)
        self._variables.f[self.members] += self._scratch.multiply_block(moved, self._delta[moved])

    def report(self) -> list[Report]:
        counts = np.zeros(BANDS + 1, np.int64)
        gap, magnitude = survey(self._variables, self._active, self._held, self._bands, counts)
        steps, support = self._steps[self._task.problem], np.count_nonzero(self._variables.beta)
        return [Report(gap, magnitude, int(steps), int(support), counts[:-1].cumsum())]

    def shrink(self, levels: Sequence[Level]) -> None:
        (level,) = levels
        outer, keep = self.order[: level.outer], self._bands[: level.outer] <= level.band
        inner = outer[keep]
        outer[:] = np.concatenate([inner, outer[~keep]])
        self._saved.append((inner, self._variables.beta[inner]))

    def widen(self, levels: Sequence[Level]) -> None:
        (level,) = levels
        inner, before = self._saved.pop()
        self._apply(
            self.order[level.inner : level.outer], inner, self._variables.beta[inner] - before
        )

    def finish(self) -> None:
        """The state is changed in place."""

    def _apply(self, targets: Array, variables: Array, delta: Array) -> None:
        """f[targets] += K[targets, variables] · delta."""
        moved = np.flatnonzero(delta)
        if not len(moved):
            return
        places, changed, delta = self._place[targets], self._place[variables[moved]], delta[moved]
        back: Array | slice = slice(None)
        if len(self._rows) < len(self._place):
            (places, back), (changed, merged) = distinct(places), distinct(changed)
            delta = np.bincount(merged, delta)
        if self._cache is None:
            change = self._values.multiply(self._rows[places], self._rows[changed], delta)
        else:
            change = self._cache.multiply(places, changed, delta)
        self._variables.f[targets] += change[back]
