"""Solving a batch: the cheapest precision first, and float64 for whatever that leaves."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gpusvm.backends.protocol import KernelMatrix
from gpusvm.core.arrays import Array, Precision
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import Batch, State
from gpusvm.solver.precision import ErrorCheck, float32_suits, recompute
from gpusvm.solver.rounds import run_rounds

# A problem within both limits runs in float64 throughout.
_SMALL_SIZE = 768
_SMALL_WORK = 2**27  # size² · features

_AIM = 0.8  # of tol, leaving room for the error check's corrections

# A pass ends after this many steps a variable, and its progress is checked in float64.
_STEPS_PER_PASS = 200
_LEAST_STEPS_PER_PASS = 200_000


@dataclass(frozen=True)
class Settings:
    tol: float
    max_steps: int | None = None  # for each problem
    shrinking: bool = True


class Solver:
    """Solves batches over one kernel matrix."""

    def __init__(
        self, matrix: KernelMatrix, kernel: Kernel, n_features: int, settings: Settings
    ) -> None:
        self._matrix, self._kernel = matrix, kernel
        self._n_features, self._settings = n_features, settings

    def solve(self, batch: Batch) -> tuple[State, Array]:
        """The final state and each problem's float64 gap.

        A gap is within ``tol`` unless ``max_steps`` was reached or float64 can do no better.
        """
        state = self._start(batch)
        sizes = batch.sizes
        small = (sizes <= _SMALL_SIZE) & (sizes * sizes * float(self._n_features) <= _SMALL_WORK)
        if small.any():
            limits = self._step_limits(state)
            self._matrix.solve_small(state, np.flatnonzero(small), self._settings.tol, limits)
        gaps = state.gaps()
        pending = self._unfinished(state, gaps)
        if not pending.any():
            return state, gaps

        norms = None if small.all() else self._matrix.norms()
        check = ErrorCheck(self._matrix, state, norms)
        if norms is not None and float32_suits(self._kernel, float(norms.max())):
            gaps = self._run_pass(state, pending & ~small, np.float32, check)
            pending = self._unfinished(state, gaps)
        best_gaps, best_objectives = np.full((2, len(batch)), np.inf)
        while pending.any():
            gaps = self._run_pass(state, pending, np.float64, check)
            objectives = state.objectives()
            gained = objectives + 1e-12 * np.abs(objectives) < best_objectives
            pending &= self._unfinished(state, gaps) & (gained | (gaps < best_gaps / 2))
            best_gaps = np.minimum(best_gaps, gaps)
            best_objectives = np.minimum(best_objectives, objectives)
        return state, gaps

    def _start(self, batch: Batch) -> State:
        state = State(batch, batch.start.copy(), -batch.target, np.zeros(len(batch), np.int64))
        if batch.start.any():
            variables = np.split(np.arange(len(state.f)), batch.offsets[1:-1])
            recompute(self._matrix, state, np.arange(len(batch)), variables)
        return state

    def _run_pass(
        self, state: State, chosen: Array, precision: Precision, check: ErrorCheck
    ) -> Array:
        problems = np.flatnonzero(chosen)
        if len(problems):
            drive = partial(
                run_rounds,
                sizes=state.batch.sizes,
                step_limits=self._step_limits(state),
                goal=self._settings.tol * _AIM,
                shrinking=self._settings.shrinking,
            )
            self._matrix.in_waves(state, problems, precision, drive)
            check.correct(problems)
        return state.gaps()

    def _step_limits(self, state: State) -> Array:
        allowance = np.maximum(_STEPS_PER_PASS * state.batch.sizes, _LEAST_STEPS_PER_PASS)
        limits = state.steps + allowance
        max_steps = self._settings.max_steps
        return limits if max_steps is None else np.minimum(limits, max_steps)

    def _unfinished(self, state: State, gaps: Array) -> Array:
        unfinished = (gaps > self._settings.tol) & (gaps < np.inf)
        max_steps = self._settings.max_steps
        return unfinished if max_steps is None else unfinished & (state.steps < max_steps)
