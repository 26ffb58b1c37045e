"""Where each problem of a batch stands between passes, and where a pass takes it.

A problem starts in FLOAT32 if that suits its data, and else in FLOAT64. After each pass, its
outcome picks the next stage from NEXT.
"""

from enum import IntEnum

import numpy as np

from gpusvm.core.arrays import Array

_NEAR_MISS_PASSES = 8  # without progress, for a problem that is a few tolerances from a warning


class Stage(IntEnum):
    FLOAT32 = 0  # SMO on float32 kernel values, with the gap checked in float64
    FLOAT64 = 1
    STUCK = 2  # in float64, after a pass without progress; a second-order turn gets its full effort
    DONE = 3


class Outcome(IntEnum):
    ENDED = 0  # it is within its tolerance, its step limit or float64's noise, or has no margin
    GAINED = 1  # it reached its goal or halved its gap, and the errors in f are still bearable
    CREPT = 2  # it made other progress
    NEARLY = 3  # it made none, but its objective still falls and a warning is nearly avoided
    NOTHING = 4


_32, _64, _STUCK, _DONE = Stage
NEXT = np.array(
    [
        # ENDED  GAINED  CREPT  NEARLY  NOTHING
        [_DONE, _32, _64, _64, _64],  # from FLOAT32
        [_DONE, _64, _64, _STUCK, _STUCK],  # from FLOAT64
        [_DONE, _64, _64, _STUCK, _DONE],  # from STUCK
        [_DONE, _DONE, _DONE, _DONE, _DONE],
    ]
)


class Stages:
    """Each problem's stage, and the best that it has reached so far."""

    def __init__(self, in_float32: Array, tol: float) -> None:
        self.of_problems, self._tol = (
            np.where(in_float32, Stage.FLOAT32.value, Stage.FLOAT64.value),
            tol,
        )
        self.is_factored = np.zeros(len(in_float32), np.bool_)  # by its last second-order turn
        self._best_gaps, self._best_objectives = np.full((2, len(in_float32)), np.inf)
        self._passes_stuck = np.zeros(len(in_float32), int)

    def at(self, stage: Stage) -> Array:
        return self.of_problems == stage.value

    def advance(
        self,
        going_on: Array,
        reached: Array,
        gaps: Array,
        tolerances: Array,
        objectives: Array,
        errors: Array,
    ) -> None:
        """``reached`` marks those that met the pass's goal, which may have tightened since."""
        fell = objectives + 1e-12 * np.abs(objectives) < self._best_objectives
        closer = reached | (gaps < self._best_gaps / 2)
        # Far from the end, an error of a few tolerances does not yet matter.
        bearable = errors < np.clip(gaps / 20, tolerances, 4 * tolerances)
        # A falling objective is progress only while second-order steps have yet to be tried.
        crept = closer | (fell & ~self.is_factored & (gaps > self._tol))
        near = fell & (gaps > 2 * tolerances) & (gaps < 8 * tolerances)
        near &= self._passes_stuck + 1 < _NEAR_MISS_PASSES
        outcomes = np.select([~going_on, closer & bearable, crept, near], range(4), Outcome.NOTHING)
        self.of_problems = NEXT[self.of_problems, outcomes]
        self._passes_stuck = (self._passes_stuck + 1) * self.at(Stage.STUCK)
        self._best_gaps = np.fmin(self._best_gaps, gaps)
        self._best_objectives = np.fmin(self._best_objectives, objectives)
