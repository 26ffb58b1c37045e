"""Starting from an earlier fit. All that is taken is a feasible β, so any fit will do."""

from dataclasses import replace

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix, row_checksums
from gpusvm.core.problem import Batch
from gpusvm.training.fit import Fit

_LEAST_FOUND = 0.1  # of the vectors; with fewer, the rows have been changed rather than moved


def followed(fit: Fit, vectors: Matrix, checksums: Array) -> Fit:
    """The fit with each vector at a row that has its contents, and without those that have none."""
    if vectors.shape[0] != len(fit.support):  # a precomputed kernel's model has no vectors
        return fit
    with np.errstate(over="ignore"):  # a checksum depends on the rows' type
        own = [row_checksums(vectors.astype(each)) for each in (np.float64, np.float32)]
    found = (_rows_with(each, fit.support, checksums) for each in own)
    rows = max(found, key=lambda each: np.count_nonzero(each >= 0))
    if np.count_nonzero(kept := rows >= 0) < _LEAST_FOUND * len(rows):
        return fit
    return replace(fit, support=rows[kept], dual_coef=fit.dual_coef[:, kept])


def _rows_with(wanted: Array, before: Array, checksums: Array) -> Array:
    """A different row for each wanted checksum, or -1. Where it can, each stays at its old row."""
    rows = np.where(before < len(checksums), before, -1)
    rows[checksums[rows] != wanted] = -1
    lost, free = np.flatnonzero(rows < 0), np.setdiff1d(np.arange(len(checksums)), rows)
    keys = _told_apart(wanted[lost]), _told_apart(checksums[free])
    _, among_lost, among_free = np.intersect1d(*keys, assume_unique=True, return_indices=True)
    rows[lost[among_lost]] = free[among_free]
    return rows


def _told_apart(checksums: Array) -> Array:
    """Make equal checksums distinct, by joining each to the number of equal ones before it."""
    order = np.argsort(checksums, kind="stable")
    ordered, keys = checksums[order], np.empty(len(order), np.int64)
    keys[order] = (np.arange(len(order)) - np.searchsorted(ordered, ordered)) << 32 | ordered
    return keys


def started_from(fit: Fit, batch: Batch, rows: Array, coef_rows: Array) -> Batch:
    """The batch, starting near the fit's solution.

    A variable's coefficient is in row ``coef_rows`` of the fit's dual_coef, at its training row.
    """
    column_of = np.full(max(rows.max(), fit.support.max(initial=0)) + 1, -1)
    column_of[fit.support] = np.arange(len(fit.support))
    known = np.flatnonzero(column_of[rows] >= 0)
    beta = np.zeros(len(rows))
    beta[known] = fit.dual_coef[coef_rows[known], column_of[rows[known]]]
    bounds = batch.lower + batch.upper  # one of the two is zero
    beta[np.sign(beta) != np.sign(bounds)] = 0.0
    if batch.start.any():  # the ν models fix the total
        wanted, held = (
            np.add.reduceat(np.abs(each), batch.offsets[:-1]) for each in (batch.start, beta)
        )
        beta *= np.repeat(wanted / np.where(held > 0, held, 1), batch.sizes)
    beta = np.where(np.abs(beta) > np.abs(bounds) * (1 - 1e-9), bounds, beta)
    return replace(batch, start=batch.with_sums(beta, batch.sums(batch.start)))
