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

_GRAIN = 64  # block sizes are multiples of this, and so of every vector's lanes


def _block_sizes(values: KernelValues, size: int) -> tuple[int, int]:
    """The working set's size, and the size up to which an active set is solved whole.

    A block of about a twelfth of the problem keeps its own cost small beside the update's.
    """
    q = min(max(round_up(size // 12, 256), 512), 2048)
    return q, min(2 * q if worth_caching(values) else max(2 * q, 2048), round_up(size, _GRAIN))


def storage_for(values: KernelValues, size: int, budget: int) -> Array:
    """Room for the block and the cache of any problem up to ``size`` variables."""
    _, whole = _block_sizes(values, size)
    cached = size > whole and worth_caching(values)
    wanted = whole**2 + (size * round_up(size, _GRAIN) if cached else 0)
    allowed = max(budget // values.dtype.itemsize, _GRAIN**2)
    return aligned_empty(min(wanted, allowed), values.dtype)


class CpuWorkspace:
    rounds_per_report = 1

    def __init__(self, values: KernelValues, state: State, problem: int, storage: Array) -> None:
        self._values, self._steps = values, state.steps
        self._variables = variables_of(state, state.batch.span(problem))
        size = len(self._variables.rows)
        fitting = math.isqrt(len(storage)) // _GRAIN * _GRAIN
        self._q, self._whole = (min(each, fitting) for each in _block_sizes(values, size))
        self.block, spare = np.split(storage, [self._whole**2])
        self._lines = aligned_empty(LINES * self._whole, values.dtype)
        cached = size > self._whole and worth_caching(values)
        self._cache = RowCache(values, self._variables.rows, spare) if cached else None

        self.order = np.arange(size, dtype=np.int32)
        self.members = self._kept = self._changed = self.order[:0]
        self._delta = np.empty(0)
        self._held = np.zeros(size, np.bool_)
        self._bands = np.empty(size, np.int8)
        self._saved: list[tuple[Array, Array]] = []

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
        self._values.store_square(self._variables.rows[self.members], self.block)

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
