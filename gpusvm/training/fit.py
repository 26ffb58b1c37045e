"""The result of training, and the models that are a single problem."""

from dataclasses import dataclass, field

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.core.problem import Batch
from gpusvm.solver.solve import Solver


@dataclass(frozen=True)
class Fit:
    support: Array  # (vectors,) int32 rows of the data, sorted by class
    n_support: Array  # (classes,) int32
    dual_coef: Array  # (classes - 1, vectors) in LIBSVM's layout, or (1, vectors)
    intercepts: Array  # (problems,), like steps, gaps and objectives
    steps: Array
    gaps: Array
    objectives: Array
    sigmoids: Array = field(default_factory=lambda: np.empty((2, 0)))  # Platt's A and B


def fit_single(solver: Solver, batch: Batch, share_of_tol: float = 1.0) -> Fit:
    state, gaps = solver.solve(batch, lambda _state, _gaps: np.array([share_of_tol]))
    by_row = np.bincount(batch.rows, state.beta)
    support = np.flatnonzero(by_row).astype(np.int32)
    n_support, intercepts = np.array([len(support)], np.int32), -state.thresholds().mean(axis=1)
    return Fit(
        support, n_support, by_row[None, support], intercepts, state.steps, gaps, state.objectives()
    )
