"""The steps of a round on the CPU, for a wave of one problem."""

import math
from collections.abc import Sequence

import numpy as np

from gpusvm.backends.cpu.cache import RowCache, worth_caching
from gpusvm.backends.cpu.selection import nominate, survey, variables_of
from gpusvm.backends.cpu.simd import aligned_empty
from gpusvm.backends.cpu.smo import LINES, solve_block
from gpusvm.backends.cpu.values import KernelValues
from gpusvm.backends.protocol import (
    BANDS,
    BLOCK_REDUCTION,
    BLOCK_STEPS_PER_VARIABLE,
    Level,
    Report,
    Task,
)
from gpusvm.core.arrays import Array, round_up
from gpusvm.core.problem import State

_WORKING_SET = 1024
_LARGEST_BLOCK = 2048  # an active set up to this size is solved whole
_GRAIN = 64  # block sizes are multiples of this, and so of every vector's lanes


def storage_for(values: KernelValues, size: int, budget: int) -> Array:
    """Room for the block and the cache of any problem up to ``size`` variables."""
    size = round_up(size, _GRAIN)
    wanted = min(size, _LARGEST_BLOCK) ** 2 + (size**2 if _uses_cache(values, size) else 0)
    allowed = max(budget // values.dtype.itemsize, _GRAIN**2)
    return aligned_empty(min(wanted, allowed), values.dtype)


def _uses_cache(values: KernelValues, size: int) -> bool:
    return size > _LARGEST_BLOCK and worth_caching(values)


class CpuWorkspace:
    rounds_per_report = 1

    def __init__(self, values: KernelValues, state: State, problem: int, storage: Array) -> None:
        self._values, self._steps = values, state.steps
        self._variables = variables_of(state, state.batch.span(problem))
        size = len(self._variables.rows)
        fitting = math.isqrt(len(storage)) // _GRAIN * _GRAIN
        self._block_limit = min(_LARGEST_BLOCK, fitting, round_up(size, _GRAIN))
        self.block, spare = np.split(storage, [self._block_limit**2])
        self._lines = aligned_empty(LINES * self._block_limit, values.dtype)
        cached = _uses_cache(values, size)
        self._cache = RowCache(values, self._variables.rows, spare) if cached else None

        self.order = np.arange(size, dtype=np.int32)
        self.members = self._kept = self._changed = self.order[:0]
        self._delta = np.empty(0)
        self._held = np.zeros(size, np.bool_)
        self._bands = np.empty(size, np.int8)
        self._saved: list[tuple[Array, Array]] = []

    def working_set_size(self, active: int) -> int:
        return self._block_limit if active <= self._block_limit else min(_WORKING_SET, self._block_limit)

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
        rows = self._variables.rows[self.members]
        row_starts = np.arange(len(rows)) * round_up(len(rows), self._values.lanes)
        self._values.store(rows, rows, self.block, row_starts)

    def solve(self) -> None:
        task, members, beta = self._task, self.members, self._variables.beta
        allowed = min(
            BLOCK_STEPS_PER_VARIABLE * len(members), task.step_limit - self._steps[task.problem]
        )
        reduction = BLOCK_REDUCTION if task.active > task.q else 0.0
        before = beta[members]
        self._steps[task.problem] += solve_block(
            self.block, self._lines, self._variables, members, task.goal, reduction, allowed
        )
        self._note_changes(members, before)

    def update(self) -> None:
        self._apply_changes(self._active)

    def report(self) -> list[Report]:
        counts = np.zeros(BANDS + 1, np.int64)
        gap, magnitude = survey(self._variables, self._active, self._held, self._bands, counts)
        return [Report(gap, magnitude, int(self._steps[self._task.problem]), counts[:-1].cumsum())]

    def shrink(self, levels: Sequence[Level]) -> None:
        (level,) = levels
        outer, keep = self.order[: level.outer], self._bands[: level.outer] <= level.band
        inner = outer[keep]
        outer[:] = np.concatenate([inner, outer[~keep]])
        self._saved.append((inner, self._variables.beta[inner]))

    def widen(self, levels: Sequence[Level]) -> None:
        (level,) = levels
        self._note_changes(*self._saved.pop())
        self._apply_changes(self.order[level.inner : level.outer])

    def finish(self) -> None:
        """The state is changed in place."""

    def _note_changes(self, variables: Array, before: Array) -> None:
        delta = self._variables.beta[variables] - before
        moved = np.flatnonzero(delta)
        self._changed, self._delta = variables[moved], delta[moved]

    def _apply_changes(self, targets: Array) -> None:
        rows = self._variables.rows
        if self._cache is None:
            change = self._values.multiply(rows[targets], rows[self._changed], self._delta)
        else:
            change = self._cache.multiply(targets, self._changed, self._delta)
        self._variables.f[targets] += change
