"""The steps of a round on the CPU, for a wave of one problem."""

import math
from collections.abc import Sequence

import numpy as np

from gpusvm.backends.cpu.loops.selection import count_bands, find_extremes, nominate, variables_of
from gpusvm.backends.cpu.loops.simd import aligned_empty
from gpusvm.backends.cpu.loops.smo import SIDE_ARRAYS, solve_block
from gpusvm.backends.cpu.scratch import Scratch
from gpusvm.backends.cpu.sweeps import Sweeper
from gpusvm.backends.levels import Levels
from gpusvm.backends.locality import LEAST_ROWS, Prices, Sweep
from gpusvm.backends.protocol import (
    BANDS,
    BLOCK_REDUCTION,
    BLOCK_STEPS_PER_VARIABLE,
    LEAST_WHOLE_STEP,
    Combine,
    Level,
    Report,
    Task,
)
from gpusvm.core.arrays import Array, distinct
from gpusvm.core.problem import State

_SOLVERS = 2  # whatever the number of threads, which must not change the result


class CpuWorkspace:
    rounds_per_report = 1

    def __init__(
        self, scratch: Scratch, state: State, problem: int, sweeper: Sweeper | None = None
    ) -> None:
        self._scratch, self._steps = scratch, state.steps
        self._variables = variables = variables_of(state, state.batch.span(problem))
        size = len(variables.rows)
        self._q, self._whole = scratch.block_sizes(size)
        self._side_arrays = aligned_empty(SIDE_ARRAYS * self._whole, scratch.values.dtype)
        # Regression has two variables to a row, and they share its kernel values.
        self._rows, self._place = distinct(variables.rows)
        self._sweeper = sweeper if size > LEAST_ROWS else None
        self.prices = Prices(math.inf, _SOLVERS, size, self._whole) if self._sweeper else None
        self._values = scratch.values_for(self._rows, size, is_local=bool(self._sweeper))
        self._toured: tuple[int, Array] | None = None  # the active variables in one tour's order

        self._levels = Levels(variables.beta)
        self.order = self._levels.order
        self.members = self._kept = self.order[:0]
        self._delta = np.empty(0)
        self._sweep: Sweep | None = None
        self._held = np.zeros(size, np.bool_)
        self._bands = np.empty(size, np.int8)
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
        self._sweep = self._task.sweep
        self._active = self.order[: self._task.active]

    def select(self) -> None:
        task = self._task
        if task.sweep and self._sweeper:
            if self._toured is None or self._toured[0] != task.sweep.tour:
                toured = self._sweeper.toured(self._variables, self._active, task.sweep.tour)
                self._toured = task.sweep.tour, toured
            self._blocks = self._sweeper.nominate(self._variables, self._toured[1], task.sweep)
            fresh, self.members = self.order[:0], np.concatenate(self._blocks)
        elif task.active <= task.q:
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
        """A sweep's blocks are each computed just before they are solved, by the same thread."""
        if not self._sweep:
            self._scratch.fill_block(self._values, self._variables.rows[self.members])

    def solve(self) -> None:
        task, members, beta = self._task, self.members, self._variables.beta
        if self._sweep and self._sweeper:
            before, left = beta[members], int(task.step_limit - self._steps[task.problem])
            memory = self._scratch.lend_block()
            self._steps[task.problem] += self._sweeper.solve(
                self._variables, self._blocks, task, left, memory
            )
            self._before, self._delta = before, beta[members] - before
            return
        allowed = min(
            BLOCK_STEPS_PER_VARIABLE * len(members), task.step_limit - self._steps[task.problem]
        )
        reduction = BLOCK_REDUCTION if task.active > task.q else 0.0
        before = beta[members]
        self._steps[task.problem] += solve_block(
            self._scratch.block,
            self._side_arrays,
            self._variables,
            members,
            task.goal,
            reduction,
            allowed,
            self._scratch.source,
        )
        self._delta = beta[members] - before

    def update(self) -> None:
        if self._sweep:
            self._join()
            return
        if len(self.members) < len(self._active):
            self._apply(self._active, self.members, self._delta)
            return
        moved = np.flatnonzero(self._delta)
        self._variables.f[self.members] += self._scratch.multiply_block(moved, self._delta[moved])

    def report(self, combine: Combine | None = None) -> list[Report]:
        counts, ends = np.zeros(BANDS + 1, np.int64), np.empty((self._variables.n_groups, 2))
        find_extremes(self._variables, self._active, ends)
        given = self._active, self._held, combine(ends) if combine else ends
        gap, magnitude = count_bands(self._variables, *given, self._bands, counts)
        steps, support = self._steps[self._task.problem], np.count_nonzero(self._variables.beta)
        return [Report(gap, magnitude, int(steps), int(support), counts[:-1].cumsum())]

    def shrink(self, levels: Sequence[Level]) -> None:
        self._toured = None
        self._levels.shrink(levels[0], self._bands)

    def widen(self, levels: Sequence[Level]) -> None:
        self._toured = None
        self._apply(*self._levels.widen(levels[0]))

    def finish(self) -> None:
        """The state is changed in place."""

    def _join(self) -> None:
        """Apply the steps of a sweep's blocks, cut back if together they overshoot, as in
        reference.join.
        """
        f, members, delta = self._variables.f, self.members, self._delta
        before = f[self._active]
        slope = (delta * (old := f[members])).sum()
        self._apply(self._active, members, delta)
        curvature = (delta * (f[members] - old)).sum()
        if curvature > 0 and -slope < LEAST_WHOLE_STEP * curvature:
            fraction = max(-slope / curvature, 0.0)
            self._variables.beta[members] = self._before + fraction * delta
            f[self._active] = before + fraction * (f[self._active] - before)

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
        values = self._sweeper.near if self._sweeper else self._values
        change = values.multiply(self._rows[places], self._rows[changed], delta)
        self._variables.f[targets] += change[back]
