"""Starting from an earlier fit. Any fit is safe, since all that is taken is a feasible β."""

from dataclasses import replace

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.core.problem import Batch
from gpusvm.training.fit import Fit


def started_from(fit: Fit, batch: Batch, problems: Array, rows: Array, lines: Array) -> Batch:
    """The batch, starting near the fit's solution of ``problems``.

    A variable's coefficient is in line ``lines`` of the fit's table, at its training row.
    """
    column_of = np.full(max(rows.max(), fit.support.max(initial=0)) + 1, -1)
    column_of[fit.support] = np.arange(len(fit.support))
    known = np.flatnonzero(column_of[rows] >= 0)
    beta = np.zeros(len(rows))
    beta[known] = fit.dual_coef[lines[known], column_of[rows[known]]]
    bounds = batch.lower + batch.upper  # one of the two is zero
    beta[np.sign(beta) != np.sign(bounds)] = 0.0
    beta *= np.repeat(_growth(batch, beta, bounds, fit.objectives[problems]), batch.sizes)
    beta = np.where(np.abs(beta) > np.abs(bounds) * (1 - 1e-9), bounds, beta)
    return replace(batch, start=batch.with_sums(beta, batch.sums(batch.start)))


def _growth(batch: Batch, beta: Array, bounds: Array, objectives: Array) -> Array:
    """The factor that suits each problem's β to its new sums, or else to its new bounds."""
    starts = batch.offsets[:-1]
    with np.errstate(all="ignore"):
        if batch.start.any():
            growth = np.add.reduceat(np.abs(batch.start), starts)
            growth /= np.add.reduceat(np.abs(beta), starts)
        else:
            # The objective along the ray through β is a parabola, known from its old value.
            gain = np.add.reduceat(batch.target * beta, starts)
            lowest = gain / (2 * (objectives + gain))
            room = 1 / np.maximum.reduceat(np.where(beta != 0, beta / bounds, 0.0), starts)
            growth = np.minimum(room, np.maximum(lowest, 1.0))
    return np.where(np.isfinite(growth), growth, 1.0)
