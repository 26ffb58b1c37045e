"""The linear models' solver: Newton's method on w, for the losses of core/loss.py.

With few features each step solves with the Hessian itself, and otherwise by conjugate gradients,
after any head start that the backend has for that case.
The duality gap bounds the distance from the optimum, and decides when to stop.
"""

from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusvm.backends.protocol import LineSearch, Reply, Residuals
from gpusvm.core.arrays import Array
from gpusvm.core.loss import Loss
from gpusvm.solver.yardstick import Yardstick

_NARROWING = 0.3  # of the smoothing, each time that the anchor moves
_LEAST_WIDTH = 1e-7  # as a fraction of the first; narrower would drown β in rounding
_HEAD_START_PASSES = {False: 60, True: 300}  # by Loss.kinked, since kinks slow Newton down too
ACCEPTED_GAP = 10  # times tol: about where LIBLINEAR's own test leaves a kinked loss
_FORCING = 0.1  # conjugate gradients cut the gradient to this fraction
# A problem that outlasts the head start is ill-conditioned. Rough directions would then throw so
# many rows over their kinks that each step is cut to nothing.
_HARD_FORCING = 1e-4
_MOST_GRADIENT_STEPS = 500
# For a kinked loss, LIBLINEAR's ``max_iter`` counts passes over the data. A fit that is still far
# off after this many products for each allowed pass ends as if at ``max_iter``, in a like time.
_PRODUCTS_PER_PASS = 3
_PRODUCTS_PER_MATRIX = 10  # about what a step that solves with the Hessian costs
_ROUNDING = 1e-13  # of an objective
# Steps that improve neither the objective nor the gap, before float64 is blamed; by Loss.kinked.
_PATIENCE = {False: 8, True: 50}


@dataclass(frozen=True)
class LinearFit:
    w: Array
    steps: int  # iterations, with the one that finds nothing left to do
    relative_gap: float  # the duality gap, as a fraction of the objective or of its yardstick
    cut_short: bool  # by ``max_steps``


def minimise(
    rows: Residuals, loss: Loss, yardstick: Yardstick, tol: float, max_steps: int
) -> Generator[Reply, Any, LinearFit]:
    goal, least_width = _goal(loss, tol), loss.width * _LEAST_WIDTH
    w, passes, settled = rows.head_start(
        loss, tol / 2, min(max_steps, _HEAD_START_PASSES[loss.kinked])
    )
    best_w = w
    best_objective = least_gap = np.inf
    step, idle, forcing = 0.0, 0, _HARD_FORCING if passes else _FORCING
    products_left = _PRODUCTS_PER_PASS * max_steps if loss.kinked else np.inf
    for steps in range(passes, max_steps + 1):
        pull, total_loss, rows_gap = yield rows.advance(step, loss)
        gradient = w - pull
        objective, inner_gap = _dot(w, w) / 2 + total_loss, _dot(gradient, gradient) / 2
        gap = inner_gap + max(rows_gap, 0.0)
        gained = objective < best_objective * (1 - _ROUNDING) or gap < least_gap / 2
        idle, least_gap = 0 if gained else idle + 1, min(least_gap, gap)
        if objective <= best_objective * (1 + _ROUNDING):  # smoothed steps can raise the true one
            best_w, best_objective = w, objective
        scale = yardstick(objective)
        enough = scale * (ACCEPTED_GAP * tol if settled else goal)
        if not gap > enough or idle > _PATIENCE[loss.kinked] or steps == max_steps:
            break
        if products_left <= 0 and least_gap > ACCEPTED_GAP * tol * scale:
            steps = max_steps
            break
        if inner_gap < rows_gap / 2:  # the smoothing is now what stands in the way
            yield rows.anchor()
            loss = loss._replace(width=max(loss.width * _NARROWING, least_width))
            gradient = w - (yield rows.advance(0.0, loss))[0]
        direction, products = yield from _newton_direction(
            rows, loss, gradient, forcing, goal * scale
        )
        products_left -= products
        line = LineSearch(_dot(w, direction), _dot(direction, direction), _dot(gradient, direction))
        step = yield rows.search(direction, loss, line)
        w = w + step * direction
    relative_gap = least_gap / yardstick(best_objective) if best_objective != 0 else 0.0
    # One that was let past its products is near enough, and a warning now would come too late.
    near_enough = products_left <= 0 and relative_gap <= ACCEPTED_GAP * tol
    cut_short = steps + 1 >= max_steps and not near_enough
    return LinearFit(best_w, min(steps + 1, max_steps), relative_gap, cut_short)


def _goal(loss: Loss, tol: float) -> float:
    """A relative gap past the one at which LIBLINEAR's own test, for this loss, stops it."""
    if not loss.kinked:
        return tol**2 / 100
    return tol / (1000 if loss.one_sided else 10)


def _dot(a: Array, b: Array) -> float:
    """BLAS would start threads of its own for long vectors."""
    return float(a.dot(b) if len(a) <= 8192 else np.einsum("i,i", a, b))


def _newton_direction(
    rows: Residuals, loss: Loss, gradient: Array, forcing: float, enough: float
) -> Generator[Reply, Any, tuple[Array, int]]:
    """Solves (I + curvature / width) · direction = -gradient. Also returns the products spent."""
    if rows.forms_matrix:
        matrix = (yield rows.curvature_matrix()) / loss.width
        # The guard keeps the matrix positive where rounding would hide the identity.
        np.fill_diagonal(matrix, np.abs(matrix.diagonal()) * (1 + 1e-14) + 1)
        with suppress(np.linalg.LinAlgError):
            direction = np.linalg.solve(matrix, -gradient)
            if _dot(direction, gradient) <= 0:
                return direction, _PRODUCTS_PER_MATRIX
    direction, residual = np.zeros(len(gradient)), -gradient
    search, size = residual.copy(), _dot(residual, residual)
    stop = max(forcing**2 * size, enough / 2)
    products = 0
    while products < _MOST_GRADIENT_STEPS:
        products += 1
        bent = yield rows.curvature_times(search)
        bent *= 1 / loss.width
        bent += search
        length = size / (_dot(search, bent) or 1.0)
        bent *= length
        residual -= bent
        direction += np.multiply(search, length, out=bent)
        before, size = size, _dot(residual, residual)
        if not size > stop:
            break
        search *= size / before
        search += residual
    return direction, products
