"""Solving a batch: the cheapest precision first, and float64 for whatever that leaves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpusvm.backends.protocol import KernelMatrix
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import Batch, State
from gpusvm.solver.precision import ErrorCheck, float32_suits
from gpusvm.solver.progress import ProgressBar
from gpusvm.solver.rounds import run_rounds

# A problem within both limits runs in float64 throughout.
_SMALL_SIZE = 1024
_SMALL_WORK = 2**27  # size² · features

_AIM = 0.8  # of the tolerance, leaving room for the error check's corrections

# A pass ends after this many steps a variable, and its progress is checked in float64.
_STEPS_PER_PASS = 200
_LEAST_STEPS_PER_PASS = 200_000

# From a state and its gaps, the share of tol that each problem's gap has to be within.
Scale = Callable[[State, Array], Array]


@dataclass(frozen=True)
class Settings:
    tol: float
    max_steps: int | None = None  # for each problem
    shrinking: bool = True
    verbose: bool = False
    checked: bool = True  # False where float32's error is already known to be far below tol


@dataclass(frozen=True)
class Solver:
    """Solves batches over one kernel matrix."""

    matrix: KernelMatrix
    kernel: Kernel
    n_features: int
    settings: Settings

    def solve(
        self, batch: Batch, scale: Scale | None = None, known: tuple[Array, Array] | None = None
    ) -> tuple[State, Array]:
        """The final state and each problem's float64 gap.

        A gap is within tolerance unless ``max_steps`` was reached or float64 can do no better.
        ``known`` is some β near the start and its f, from which the first f is found cheaply.
        """
        beta, f = known or (0.0, -batch.target)
        steps = np.zeros(len(batch), np.int64)
        state = State(
            batch, batch.start.copy(), f.copy(), steps, batch.start - beta, np.zeros(len(batch))
        )
        return state, _Passes(self, state, scale).run()


class _Passes:
    def __init__(self, solver: Solver, state: State, scale: Scale | None) -> None:
        self._solver, self._settings, self._state, self._scale = (
            solver,
            solver.settings,
            state,
            scale,
        )
        sizes = state.batch.sizes
        self._small = (sizes <= _SMALL_SIZE) & (sizes**2.0 * solver.n_features <= _SMALL_WORK)
        norms = None if self._small.all() else solver.matrix.norms()
        self._check = ErrorCheck(solver.matrix, state, norms)
        suits = norms is not None and float32_suits(solver.kernel, float(norms.max()))
        self._in_float32 = ~self._small & suits
        self._bar = (
            ProgressBar(len(sizes), solver.settings.tol) if solver.settings.verbose else None
        )

    def run(self) -> Array:
        state, tol, max_steps = self._state, self._settings.tol, self._settings.max_steps
        pending = np.ones(len(state.batch), np.bool_)
        tolerances = np.full(len(pending), tol)
        best_gaps, best_objectives = np.full((2, len(pending)), np.inf)
        while pending.any():
            self._advance(pending, tolerances * _AIM)
            gaps = state.gaps()
            reached = gaps <= tolerances
            if self._scale:
                tolerances = tol * self._scale(state, gaps)
            pending &= (gaps > tolerances) & (gaps < np.inf)
            if max_steps is not None:
                pending &= state.steps < max_steps
            if not pending.any():
                break
            # A float64 pass that gains nothing has met the floor of its rounding.
            objectives = state.objectives()
            gained = objectives + 1e-12 * np.abs(objectives) < best_objectives
            gained &= gaps > tol  # a tighter, scaled tolerance may be chasing a margin that is zero
            pending &= gained | reached | (gaps < best_gaps / 2)
            best_gaps = np.where(self._in_float32, np.inf, np.minimum(best_gaps, gaps))
            best_objectives = np.where(
                self._in_float32, np.inf, np.minimum(best_objectives, objectives)
            )
            self._in_float32 &= reached & (state.errors < tolerances)
        if self._bar:
            self._bar.close(float(gaps.max()), int(np.count_nonzero(state.beta)))
        return gaps

    def _advance(self, pending: Array, goals: Array) -> None:
        state, matrix = self._state, self._solver.matrix
        limits = state.steps + np.maximum(
            _STEPS_PER_PASS * state.batch.sizes, _LEAST_STEPS_PER_PASS
        )
        if self._settings.max_steps is not None:
            limits = np.minimum(limits, self._settings.max_steps)
        drive = partial(
            run_rounds,
            sizes=state.batch.sizes,
            step_limits=limits,
            goals=goals,
            shrinking=self._settings.shrinking,
            observe=self._bar.update if self._bar else None,
        )
        in_float32, unsure = pending & self._in_float32, pending.copy()
        kinds = [
            (np.float64, pending & self._small),
            (np.float32, in_float32),
            (np.float64, pending & ~self._small & ~in_float32),
        ]
        for precision, chosen in kinds:
            if not len(problems := np.flatnonzero(chosen)):
                continue
            if not matrix.solve_whole(state, problems, precision, goals, limits):
                matrix.in_waves(state, problems, precision, drive)
            elif precision is np.float64:  # f came in one product, as the check would compute it
                unsure &= ~chosen | (state.errors > 0)
        if self._settings.checked and unsure.any():
            self._check.correct(np.flatnonzero(unsure))
