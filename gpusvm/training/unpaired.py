"""The recipes of the models with one problem for each output: regression and novelty detection."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpusvm.core.arrays import Array, pieces
from gpusvm.core.problem import Batch
from gpusvm.training import formulations
from gpusvm.training.fit import Fit
from gpusvm.training.recipes import VARIABLES_PER_BATCH, Recipe, Request, Run, Setting
from gpusvm.training.warm_start import started_from


def regression(
    y: Array, weights: Array, C: float, *, epsilon: float = 0.0, nu: float | None = None
) -> Recipe:
    """y is (rows,) or (rows, targets). With ``nu`` it is ν-regression."""
    used = np.flatnonzero(weights).astype(np.int32)
    columns, weights = y.reshape(len(y), -1)[used].T, weights[used]

    def problem(k: int) -> Batch:
        if nu is None:
            return formulations.epsilon_regression(used, columns[k], weights, C, epsilon)
        return formulations.nu_regression(used, columns[k], weights, C, nu)

    return lambda setting: _fit_each(setting, problem, len(columns), used)


def novelty(weights: Array, nu: float) -> Recipe:
    used = np.flatnonzero(weights).astype(np.int32)
    batch = formulations.one_class(used, weights[used], nu)
    fraction_of_tol = min(1.0, nu * weights.sum())  # f is in proportion to Σβ
    return lambda setting: _fit_each(setting, lambda _: batch, 1, used, fraction_of_tol)


def _fit_each(
    setting: Setting,
    problem: Callable[[int], Batch],
    count: int,
    used: Array,
    fraction_of_tol: float = 1.0,
) -> Run:
    start = setting.start
    by_row, results = np.zeros((count, used[-1] + 1)), []
    for piece in pieces(np.full(count, 2 * len(used)), VARIABLES_PER_BATCH):
        some = np.arange(count)[piece]
        batch = Batch.joined([problem(k) for k in some])
        rows, coef_rows = batch.rows, np.repeat(some, batch.sizes)
        if start is not None and len(start.intercepts) == len(start.dual_coef) == count:
            batch = started_from(start, batch, rows, coef_rows)
        batch = replace(batch, rows=setting.in_matrix(rows))
        state, gaps = yield Request(batch, lambda _, gaps: np.full(len(gaps), fraction_of_tol))
        np.add.at(by_row.ravel(), coef_rows * by_row.shape[1] + rows, state.beta)
        results.append((-state.thresholds().mean(axis=1), state.steps, gaps, state.objectives()))
    support = np.flatnonzero(by_row.any(axis=0)).astype(np.int32)
    by_problem = map(np.concatenate, zip(*results, strict=True))
    return Fit(support, np.array([len(support)], np.int32), by_row[:, support], *by_problem)
