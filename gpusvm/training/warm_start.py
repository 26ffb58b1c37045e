"""Starting from an earlier fit. All that is taken is a feasible β, so any fit will do."""

from dataclasses import replace

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.core.problem import Batch
from gpusvm.training.fit import Fit


def started_from(fit: Fit, batch: Batch, rows: Array, lines: Array) -> Batch:
    """The batch, starting near the fit's solution.

    A variable's coefficient is in line ``lines`` of the fit's table, at its training row.
    """
    column_of = np.full(max(rows.max(), fit.support.max(initial=0)) + 1, -1)
    column_of[fit.support] = np.arange(len(fit.support))
    known = np.flatnonzero(column_of[rows] >= 0)
    beta = np.zeros(len(rows))
    beta[known] = fit.dual_coef[lines[known], column_of[rows[known]]]
    bounds = batch.lower + batch.upper  # one of the two is zero
    beta[np.sign(beta) != np.sign(bounds)] = 0.0
    if batch.start.any():  # the ν models fix the total
        wanted, held = (
            np.add.reduceat(np.abs(each), batch.offsets[:-1]) for each in (batch.start, beta)
        )
        beta *= np.repeat(wanted / np.where(held > 0, held, 1), batch.sizes)
    beta = np.where(np.abs(beta) > np.abs(bounds) * (1 - 1e-9), bounds, beta)
    return replace(batch, start=batch.with_sums(beta, batch.sums(batch.start)))
