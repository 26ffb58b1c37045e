"""Training linear models: several problems over one data set."""

from collections.abc import Callable

import numpy as np

from gpusvm.backends.protocol import Backend, Solving
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix, Vocabulary
from gpusvm.core.loss import Loss
from gpusvm.runtime.memory import dense_if_cheap, require_room
from gpusvm.runtime.threads import one_blas_thread
from gpusvm.solver.newton import LinearFit, minimise
from gpusvm.solver.yardstick import measure

Problem = Callable[[int], tuple[Array, Array]]  # from its number to the rows' targets and costs


def fit_linear(
    backend: Backend,
    X: Matrix,
    bias: float,
    problem: Problem,
    n_problems: int,
    loss: Loss,
    tol: float,
    max_steps: int,
) -> LinearFit:
    """w is (features + 1, problems), ending in the bias's weight. Steps and gap are the worst."""
    what = f"A linear model of {n_problems:,} x {X.shape[1]:,} coefficients"
    # Only the pages that are written take memory, and only features that occur are written.
    require_room(
        8 * min(X.shape[1], X.size + 1) * n_problems, what, "Use fewer classes or features."
    )
    w = np.zeros((X.shape[1] + 1, n_problems))
    steps, gaps, cut_short = np.zeros((3, n_problems))
    rows = dense_if_cheap(X)
    vocabulary = Vocabulary(rows)
    rows = vocabulary.narrow(rows)
    design = backend.linear_design(rows, bias)

    def solve(k: int) -> Solving:
        targets, costs = problem(k)
        yardstick, smoothed = measure(loss, targets, costs)
        residuals = design.residuals(targets, costs)
        fit = yield from minimise(residuals, smoothed, yardstick, tol, max_steps)
        if vocabulary.columns is None:
            w[:, k] = fit.w
        else:
            w[vocabulary.columns, k], w[-1, k] = fit.w[:-2], fit.w[-1]
        steps[k], gaps[k], cut_short[k] = fit.steps, fit.relative_gap, fit.cut_short

    with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):  # the gap shows overflow
        design.run_each(solve, n_problems)
    return LinearFit(w, int(steps.max()), float(gaps.max()), bool(cut_short.any()))
