"""Cross-validating a grid of C and gamma, with little spent on the points that cannot win.

All fits share one table of distances, and each starts from a neighbour's solution. The good points
lie on a ridge, along which C rises as gamma falls. So for each gamma, a *path* leads both ways from
the last gamma's best C until the score falls. Its fits are rough, and only the leader's are exact.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusvm.cli.measures import Measure
from gpusvm.cli.task import Task
from gpusvm.core.arrays import pieces
from gpusvm.solver.solve import Check
from gpusvm.training.fit import Fit
from gpusvm.training.recipes import VARIABLES_PER_BATCH, Setting, train_together
from gpusvm.training.scores import decision_values

_FEW_ROWS = 1000  # Fewer give scores too noisy to follow, and a whole grid that is quick.
_ROUGH = 0.25  # of the margin, or of the typical error of a regression
_SHORT, _LONG = 0.75, 10  # steps for each variable; the next C takes several times as many


class Point(NamedTuple):
    cost: float
    gamma: float
    score: float  # the mean over the folds; more is better
    doubt: float  # its standard error
    is_exact: bool
    rough_tol: float  # for its neighbours
    fits: list[Fit]  # of the folds, while another point may start from them


def rank(point: Point) -> tuple[float, float, float]:
    """The least is the best. A tie goes to the smoothest model."""
    return -round(point.score, 12), point.cost, point.gamma


class Grid:
    """``report`` is told of each point, and of the best so far."""

    def __init__(
        self,
        task: Task,
        measure: Measure,
        costs: list[float],
        gammas: list[float],
        report: Callable[[Point, Point], None],
    ) -> None:
        self._task, self._measure, self._report = task, measure, report
        self._costs, self._gammas = costs, gammas
        self._folds = [rows.astype(np.int32) for rows in task.draw_folds(task.options.folds)]
        self._solvers = task.solvers(len(costs) * len(gammas) * len(self._folds))
        # With any other kernel, the start would change the result.
        self._is_convex = task.kernel.is_convex
        self._n_variables = len(task.targets) * (len(task.labels) - 1 if len(task.labels) else 2)
        self._points: dict[tuple[float, float], Point] = {}

    def search(self, exhaustive: bool) -> list[Point]:
        """The points that were tried, with the best first."""
        hurries = not exhaustive and self._is_convex and len(self._task.targets) >= _FEW_ROWS
        peak = None
        for gamma in reversed(self._gammas):
            peak = self._path(gamma, peak if hurries else None, hurries)
        while not (leader := min(self._points.values(), key=rank)).is_exact:
            self._try(leader.cost, leader.gamma, leader, roughly=False)
        return sorted(self._points.values(), key=rank)

    def _path(self, gamma: float, near: Point | None, hurries: bool) -> Point:
        """Returns its best point."""
        place = self._costs.index(near.cost) if near else 0
        peak = first = self._try(self._costs[place], gamma, near, hurries)
        for costs in (self._costs[place + 1 :], self._costs[:place][::-1]):
            last = first
            for cost in costs:
                if hurries and self._has_fallen(last, peak, rising=cost > last.cost):
                    break
                last = self._try(cost, gamma, last, hurries)
                peak = min(peak, last, key=rank)
        if hurries:
            self._points[peak.cost, gamma] = peak
        return peak

    def _has_fallen(self, last: Point, peak: Point, rising: bool) -> bool:
        """Short fits may underfit, where scores dip and recover. After long ones, any fall does."""
        steps = max(fit.steps.sum() for fit in last.fits) / self._n_variables
        if rising and steps < _SHORT:
            return False
        return last.score < peak.score - (0 if rising and steps > _LONG else peak.doubt)

    def _try(self, cost: float, gamma: float, near: Point | None, roughly: bool) -> Point:
        task, measure, exact_tol = self._task, self._measure, self._task.options.tol
        tol = max(near.rough_tol, exact_tol) if near and roughly else exact_tol
        settings = replace(task.settings(), tol=tol, verbose=False, check=Check.DOUBTFUL)
        solver = self._solvers.solver(
            *self._solvers.kernel(task.kernel_parameters(gamma)), settings
        )
        starts = near.fits if near and self._is_convex else []
        sizes = np.full(len(self._folds), self._n_variables)
        task.random.seed(task.options.seed)  # Every point is calibrated on the same folds.
        fits: list[Fit] = []
        for piece in pieces(sizes, VARIABLES_PER_BATCH):
            runs = []
            for k in range(len(self._folds))[piece]:
                recipe = task.recipe_without(self._folds[k], cost, measure.needs_probabilities)
                runs.append(recipe(Setting(solver, None, starts[k] if starts else None)))
            fits += train_together(solver, runs)

        scores, errors = [], []
        for fit, rows in zip(fits, self._folds, strict=True):
            task.judge(fit, tol, cost)
            values = decision_values(solver, fit, fit.support, rows)
            scores.append(measure.score(values, rows, fit.sigmoids))
            errors.append(
                1.0 if len(task.labels) else np.median(abs(values.T - task.targets[rows]))
            )
        score, doubt = float(np.mean(scores)), np.std(scores, ddof=1) / np.sqrt(len(scores))
        if not np.isfinite(score):
            raise ValueError(f"{measure.name} is not defined on every fold. Try fewer, with -v.")
        point = Point(cost, gamma, score, doubt, tol == exact_tol, _ROUGH * min(errors), [])
        self._points[cost, gamma] = point
        self._report(point, min(self._points.values(), key=rank))
        return point._replace(fits=fits)
