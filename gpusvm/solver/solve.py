"""Solving a batch in passes: float32, then float64, with second-order steps if SMO stalls."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from gpusvm.backends import reference
from gpusvm.backends.protocol import KernelMatrix, LogisticPass
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import Batch, State
from gpusvm.runtime.memory import host_budget
from gpusvm.solver.precision import ErrorCheck, float32_suits, float64_noise, rounding_bounds
from gpusvm.solver.progress import ProgressBar
from gpusvm.solver.rounding import DENSE_SUM, Rounding
from gpusvm.solver.rounds import Checkpointer, Rounds
from gpusvm.solver.second_order.finish import FULL_WORK, Finisher
from gpusvm.solver.stages import Stage, Stages

# A problem within both limits runs in float64 throughout.
_SMALL_SIZE = 1024
_SMALL_WORK = 2**27  # size² · features

_AIM = 0.8  # of the tolerance, leaving room for the error check's corrections

# SMO has stalled once it has taken this many steps a variable. Later passes double its total.
_STEPS_PER_VARIABLE = 50
_LEAST_STEPS = 20_000
_STEP_WORK = 5000  # in float64 multiply-adds, and as much again for each so many variables:
_ROWS_PER_STEP_WORK = 16_000
_NOISE_SAFETY = 4  # the gap has two ends, and the noise is only sampled
_VANISHING_SCALE = 100  # times the noise
_FINER = 1e-4
_BRIEF_POLISH = 0.005  # of a finish's work
_BRIEF_PASSES = 4  # in the steps of one ordinary pass

# From a state and its gaps, the fraction of tol that each problem's gap has to be within.
Scale = Callable[[State, Array], Array]


class Check(Enum):
    """Which problems have their gap recomputed in float64."""

    EACH = "all"
    DOUBTFUL = "those for which the bound does not show the true gap to be within 2 × tol"
    NONE = "none, since float32's error is already known to be far below tol"


@dataclass(frozen=True)
class Settings:
    tol: float
    max_steps: int | None = None  # for each problem
    shrinking: bool = True
    verbose: bool = False
    cache_bytes: int | None = None
    check: Check = Check.EACH
    checkpointer: Checkpointer | None = None


@dataclass(frozen=True)
class Solver:
    """Solves batches over one kernel matrix."""

    matrix: KernelMatrix
    kernel: Kernel
    n_features: int
    settings: Settings
    value_bound: float = 1.0  # on the magnitude of kernel values
    longest_sum: int = DENSE_SUM  # of the terms of an inner product; see rounding.py
    logistic_pass: LogisticPass = reference.logistic_pass  # of its device, for calibration

    @property
    def rounding(self) -> Rounding:
        return Rounding(self.kernel, self.longest_sum)

    def solve(
        self, batch: Batch, scale: Scale | None = None, known: tuple[Array, Array] | None = None
    ) -> tuple[State, Array]:
        """The final state and each problem's float64 gap.

        A gap is within tolerance unless ``max_steps`` was reached or float64 can do no better.
        ``known`` is some β near the start and its f, from which the first f is found cheaply.
        """
        if checkpointer := self.settings.checkpointer:
            batch = checkpointer.resume(batch)
        beta, f = (known[0], known[1].copy()) if known else (0.0, -batch.target)
        steps, errors = np.zeros(len(batch), np.int64), np.zeros(len(batch))
        state = State(batch, batch.start.copy(), f, steps, batch.start - beta, errors)
        if checkpointer:
            checkpointer.watch(state.beta)
        return state, _Passes(self, state, scale).run()


class _Passes:
    """Runs SMO, checks the gap, and moves each problem through the stages of stages.py."""

    def __init__(self, solver: Solver, state: State, scale: Scale | None) -> None:
        self._matrix, self._settings = solver.matrix, solver.settings
        self._state, self._scale, self._value_bound = state, scale, solver.value_bound
        sizes = state.batch.sizes
        self._small = (sizes <= _SMALL_SIZE) & (sizes**2.0 * solver.n_features <= _SMALL_WORK)
        norms = None if self._small.all() else solver.matrix.norms()
        self._check = ErrorCheck(solver.matrix, state, solver.rounding, norms)
        suits = norms is not None and float32_suits(solver.kernel, float(norms.max()))
        self._stages = Stages(~self._small & suits, self._settings.tol)
        self._doomed = np.zeros(len(sizes), np.bool_)  # see _seems_doomed
        self._bar = ProgressBar(len(sizes), self._settings.tol) if self._settings.verbose else None

    def run(self) -> Array:
        """Returns each problem's gap."""
        state, stages = self._state, self._stages
        tolerances = np.full(len(state.batch), self._settings.tol)
        while (pending := ~stages.at(Stage.DONE)).any():
            limits, aimed_at = self._step_limits(), tolerances
            self._run_smo(pending, tolerances * _AIM, limits)
            if (checkpointer := self._settings.checkpointer) and checkpointer.is_due():
                checkpointer.save()
            gaps, tolerances, pending = self._standing(pending)
            if not pending.any():
                break
            self._doomed = self._seems_doomed(gaps, tolerances)
            reached, at_limit = gaps <= aimed_at, state.steps >= limits
            if (stalled := pending & ~reached & at_limit).any():
                self._doomed &= at_limit
                self._take_second_order_turns(stalled, gaps, tolerances)
                gaps, tolerances, pending = self._standing(pending)
                pending &= ~(self._doomed & self._vanishing(gaps, tolerances))
            stages.advance(pending, reached, gaps, tolerances, state.objectives(), state.errors)
        if self._bar:
            self._bar.close(float(gaps.max()), int(np.count_nonzero(state.beta)))
        return gaps

    def _take_second_order_turns(self, stalled: Array, gaps: Array, tolerances: Array) -> None:
        state, work = self._state, self._finishing_work(gaps, self._stages.at(Stage.STUCK))
        totals = np.add.reduceat(np.abs(state.beta), state.batch.offsets[:-1])
        floors = totals * rounding_bounds(state, self._value_bound)
        for k in np.flatnonzero(stalled).tolist():
            least = self._finish(k, tolerances[k], work[k], self._doomed[k])
            self._stages.is_factored[k] = least is not None
            # An objective that stays above its rounding would show that there is a margin.
            self._doomed[k] &= least is not None and not least > floors[k]

    def _finishing_work(self, gaps: Array, stuck: Array) -> Array:
        """About what SMO has cost, since it often ends by itself; more if it is not near."""
        batch = self._state.batch
        work = self._state.steps * _STEP_WORK * (1 + batch.sizes / _ROWS_PER_STEP_WORK)
        starts = batch.offsets[:-1]
        first_gaps = np.maximum.reduceat(batch.target, starts) - np.minimum.reduceat(
            batch.target, starts
        )
        work *= np.where(gaps > first_gaps, 8, 1.5)
        return np.where(stuck, np.maximum(work, FULL_WORK), work)

    def _finish(self, problem: int, tolerance: float, work: float, briefly: bool) -> float | None:
        state = self._state.part(slice(problem, problem + 1))
        budget = host_budget(self._settings.cache_bytes)
        finisher = Finisher(self._matrix, state, float(tolerance * _AIM), budget, float(work))
        if briefly:  # on a factor that is fine enough to show any margin that float64 can use
            finisher = replace(
                finisher,
                goal=finisher.goal * _FINER,
                work=finisher.work * 4,
                polish_fraction=_BRIEF_POLISH,
            )
        return finisher.attempt()

    def _vanishing(self, gaps: Array, tolerances: Array) -> Array:
        """Whether each problem's scale, such as a ν-classifier's margin, is within its gap."""
        return tolerances <= self._settings.tol * np.minimum(gaps, 0.5)

    def _standing(self, pending: Array) -> tuple[Array, Array, Array]:
        """Each problem's gap, rounding included; its tolerance; and whether it is to go on."""
        state, settings = self._state, self._settings
        gaps = state.gaps()
        tolerances = settings.tol * (
            self._scale(state, gaps) if self._scale else np.ones(len(gaps))
        )
        noise = _NOISE_SAFETY * float64_noise(self._matrix, state, self._value_bound, tolerances)
        # A scale that is still no more than the gap will prove too small to be worth the wait.
        floors = np.where(self._vanishing(gaps, tolerances), _VANISHING_SCALE * noise, noise)
        pending = pending & (gaps > np.maximum(tolerances, floors)) & (gaps < np.inf)
        if settings.max_steps is not None:
            pending &= state.steps < settings.max_steps
        return gaps + noise, tolerances, pending

    def _seems_doomed(self, gaps: Array, tolerances: Array) -> Array:
        """Mark those that are past LIBSVM's own stop with no margin in sight. Such a problem gets a
        brief last try, during which its gap may well rise again.
        """
        return (self._doomed | (gaps <= self._settings.tol)) & self._vanishing(gaps, tolerances)

    def _step_limits(self) -> Array:
        steps, max_steps = self._state.steps, self._settings.max_steps
        allowance = np.maximum(_STEPS_PER_VARIABLE * self._state.batch.sizes, _LEAST_STEPS)
        allowance[self._doomed] //= _BRIEF_PASSES
        limits = steps + np.minimum(np.maximum(steps, allowance), 8 * allowance)
        return limits if max_steps is None else np.minimum(limits, max_steps)

    def _run_smo(self, pending: Array, goals: Array, limits: Array) -> None:
        state, matrix = self._state, self._matrix
        drive = Rounds(
            sizes=state.batch.sizes,
            step_limits=limits,
            goals=goals,
            shrinking=self._settings.shrinking,
            observe=self._bar.update if self._bar else None,
            checkpointer=self._settings.checkpointer,
        )
        in_float32, unsure = self._stages.at(Stage.FLOAT32), pending.copy()
        kinds = [
            (np.float64, pending & self._small),
            (np.float32, in_float32),
            (np.float64, pending & ~self._small & ~in_float32),
        ]
        first_pass = not state.steps.any()
        for precision, chosen in kinds:
            if not len(problems := np.flatnonzero(chosen)):
                continue
            if not matrix.solve_whole(state, problems, precision, goals, limits):
                matrix.in_waves(state, problems, precision, drive)
            elif precision is np.float64 and first_pass:  # f came in one product, as in the check
                unsure &= ~chosen
            elif precision is np.float64:  # or in a few, too small for their rounding to count
                unsure &= ~(
                    chosen & self._small & (100 * rounding_bounds(state, self._value_bound) < goals)
                )
        if self._settings.check is not Check.NONE and in_float32.any():
            self._check.allow_for_float32(in_float32)
        if self._settings.check is Check.DOUBTFUL and unsure.any():
            unsure = self._check.in_doubt(unsure, goals)
        if self._settings.check is not Check.NONE and unsure.any():
            self._check.correct(unsure, goals / 2)
