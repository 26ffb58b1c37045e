"""Learning a convex combination of kernels, K = Σ dₘ Kₘ.

The SVM's optimal value J(d) is convex in d, and its slope along dₘ is -qₘ = -½ βᵀKₘβ, summed over
the class pairs. So each solve gives one quasi-Newton step on the simplex. The duality gap is
max q - d·q, as in SimpleMKL: no weights can lower J by more.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.linalg.blas import daxpy

from gpusvm.core.arrays import Array
from gpusvm.core.data import DeviceArray, Matrix
from gpusvm.core.readout import PLAIN, Readout
from gpusvm.prediction.predictor import Predictor
from gpusvm.study.gram import VALUES_PER_CHUNK
from gpusvm.training.fit import Fit, terms_of

_LEAST_WEIGHT = 1e-14  # the optimiser's rounding


class Combination(NamedTuple):
    weights: Array
    fit: Fit
    gap: float  # as a fraction of J


class _Finished(Exception):
    """Stops SciPy's optimiser, whose own test knows nothing of the duality gap."""


def learn_weights(
    grams: Sequence[Array], solve: Callable[[Array, Fit | None], Fit], tol: float, max_solves: int
) -> tuple[Combination, int]:
    """The combination with the least gap, and the solves spent.

    ``solve`` trains on a kernel matrix, from an earlier fit if there is one.
    """
    combined, tried = np.empty_like(grams[0]), list[Combination]()

    def log_value_and_slope(weights: Array) -> tuple[float, Array]:
        weights = np.where(weights > _LEAST_WEIGHT, weights, 0.0)
        weights /= weights.sum()
        combined.fill(0)
        for m in np.flatnonzero(weights).tolist():
            daxpy(grams[m].ravel(), combined.ravel(), a=weights[m])  # in place
        fit = solve(combined, tried[-1].fit if tried else None)
        J, q = -fit.objectives.sum(), _half_norms(grams, fit)
        tried.append(Combination(weights, fit, max(q.max() - weights @ q, 0) / J if J else 0.0))
        if not tried[-1].gap > tol or len(tried) == max_solves:
            raise _Finished
        return np.log(J), -q / J  # the logarithm takes J's scale out of the step lengths

    weights = np.full(len(grams), 1 / len(grams))
    simplex = optimize.LinearConstraint(np.ones(len(grams)), 1, 1)
    with suppress(_Finished):
        while True:  # J is only as smooth as the solves are exact, so the optimiser may give up
            weights = optimize.minimize(
                log_value_and_slope,
                weights,
                jac=True,
                method="SLSQP",
                bounds=optimize.Bounds(0, 1),
                constraints=simplex,
                tol=1e-14,
            ).x
    return min(tried, key=lambda each: each.gap), len(tried)


def _half_norms(grams: Sequence[Array], fit: Fit) -> Array:
    vectors, pairs, values = terms_of(fit.dual_coef, fit.n_support)
    rows = fit.support[vectors]
    betas = sparse.csr_array((values, (pairs, rows)), (len(fit.intercepts), len(grams[0])))
    return np.array([values @ (betas @ gram)[pairs, rows] / 2 for gram in grams])


def with_columns(X: Matrix, columns: Array | None) -> Matrix:
    """``columns`` are sorted, or None for all."""
    if columns is None:
        return X
    return X[:, columns] if sparse.issparse(X) else X.take(columns, axis=1)


class SummedPredictor(NamedTuple):
    """A Predictor for a sum of models, each on its own columns."""

    parts: list[tuple[Predictor, Array | None]]
    intercepts: Array

    def apply(self, X: Matrix, device: str, readout: Readout = PLAIN) -> Array:
        X = X.to_host() if isinstance(X, DeviceArray) else X
        chunk, results = max(VALUES_PER_CHUNK // len(self.intercepts), 1), []
        for start in range(0, X.shape[0], chunk):
            rows, values = X[start : start + chunk], self.intercepts
            for part, columns in self.parts:
                values = values + part.apply(with_columns(rows, columns), device)
            results.append(readout(values))
        return np.concatenate(results)
