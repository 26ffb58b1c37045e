"""The true KKT gap and objective of any library's model, in float64.

It reads only scikit-learn's public attributes and shares no code with gpusvm.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import pairwise_distances, pairwise_kernels

Array = NDArray[Any]
_AT_BOUND = 1 - 2e-7  # libraries that work in float32 round their bounds


class Score(NamedTuple):
    gap: float  # the worst over the class pairs; NaN for the linear models, which have no dual
    objective: float  # summed over them


def score(
    kind: str, params: dict[str, Any], model: Any, X: Any, y: Array, weights: Array | None = None
) -> Score:
    """``kind`` is the estimator's class name, and ``params`` what it was constructed with."""
    X = X.astype(np.float64)
    weights = np.ones(X.shape[0]) if weights is None else np.maximum(weights, 0.0)
    if kind.startswith("Linear"):
        return Score(np.nan, _primal_objective(kind, params, model, X, y, weights))
    gap, objective = 0.0, 0.0
    for rows, beta, target in _problems(kind, model, y):
        Kbeta = kernel_product(params, X, rows, rows[beta != 0], beta[beta != 0])
        own = _score_problem(kind, params, beta, Kbeta, target, weights[rows])
        gap, objective = max(gap, own.gap), objective + own.objective
    return Score(float(gap), float(objective))


def _problems(kind: str, model: Any, y: Array) -> Iterator[tuple[Array, Array, Array]]:
    coefficients = model.dual_coef_
    coefficients = coefficients.toarray() if sparse.issparse(coefficients) else coefficients
    spread = np.zeros((len(coefficients), len(y)))
    spread[:, np.asarray(model.support_, dtype=int)] = coefficients
    if not kind.endswith("SVC"):
        yield np.arange(len(y)), spread[0], y.astype(float)
        return
    classes, labels = np.unique(y, return_inverse=True)
    for a, b in combinations(range(len(classes)), 2):
        rows = np.flatnonzero((labels == a) | (labels == b))
        first = labels[rows] == a
        beta = np.where(first, spread[b - 1, rows], spread[a, rows])
        signs = np.where(first, 1.0, -1.0)
        yield rows, beta, signs if signs @ beta >= 0 else -signs


def _score_problem(
    kind: str, params: dict[str, Any], beta: Array, Kbeta: Array, target: Array, weights: Array
) -> Score:
    quadratic, f = beta @ Kbeta / 2, Kbeta - target
    cost = np.where(weights > 0, params.get("C", 1.0), 0.0) * weights
    if kind == "SVC":
        lower, upper = np.minimum(target * cost, 0), np.maximum(target * cost, 0)
        return Score(_gap(beta, f, lower, upper), quadratic - target @ beta)
    if kind == "OneClassSVM":
        return Score(_gap(beta, Kbeta, 0 * weights, weights), quadratic)
    if kind == "NuSVC":  # the model is scaled by its margin, which the sum of |β| gives away
        cost = weights * np.abs(beta).sum() / (params.get("nu", 0.5) * weights.sum())
        sides = (target > 0, target < 0)
        alpha, slope = beta * target, Kbeta * target
        return Score(max(_gap(alpha[s], slope[s], 0 * cost[s], cost[s]) for s in sides), quadratic)
    above, below, zero = np.maximum(beta, 0), np.minimum(beta, 0), np.zeros(len(beta))
    epsilon = params.get("epsilon", 0.1) if kind == "SVR" else 0.0
    both = (above, below), (f + epsilon, f - epsilon), (zero, -cost), (cost, zero)
    gap = _gap(*map(np.concatenate, both))
    if kind == "NuSVR":  # the tube has the width that the two sums give it, or none at all
        gap = min(gap, max(_gap(above, f, zero, cost), _gap(below, f, -cost, zero)))
    return Score(gap, quadratic - target @ beta + epsilon * np.abs(beta).sum())


def _gap(beta: Array, f: Array, lower: Array, upper: Array) -> float:
    if (beta * _AT_BOUND > upper).any() or (beta * _AT_BOUND < lower).any():
        return np.inf
    low = f[beta < upper * _AT_BOUND].min(initial=np.inf)
    return max(f[beta > lower * _AT_BOUND].max(initial=-np.inf) - low, 0.0)


def kernel_product(
    params: dict[str, Any], X: Any, rows: Array, columns: Array, weights: Array
) -> Array:
    """K[rows, columns] · weights."""
    name = params.get("kernel", "rbf")
    if len(columns) == 0:
        return np.zeros(len(rows))
    if name == "precomputed":
        return X[np.ix_(rows, columns)] @ weights
    if name == "linear":  # on unscaled data this sum needs more digits than its result
        return X[rows] @ (X[columns].T @ weights.astype(np.longdouble)).astype(np.float64)
    options = {"gamma": _gamma(params, X), "degree": params.get("degree", 3)}
    options["coef0"] = params.get("coef0", 0.0)
    if name == "rbf" and not sparse.issparse(X):
        X = X - X.mean(axis=0)
    vectors = X[columns]

    chunks = np.array_split(rows, min(len(rows) * len(columns) // 4_000_000 + 1, len(rows)))
    return np.concatenate(
        [kernel_matrix(name, X[some], vectors, **options) @ weights for some in chunks]
    )


def kernel_matrix(name: str, A: Any, B: Any, **options: Any) -> Array:
    """As a user of scikit-learn would compute it."""
    if name in ("tanimoto", "minmax"):
        by_products = name == "tanimoto"
        shared = kernel_matrix("linear" if by_products else "intersection", A, B)
        own, other = map(_squares if by_products else _sums, (A, B))
        either = own[:, None] + other - shared
        return np.divide(shared, either, out=np.ones_like(shared), where=either > 0)
    if name == "intersection":
        return (_sums(A)[:, None] + _sums(B) - pairwise_distances(A, B, "manhattan")) / 2
    if name.startswith("matern"):
        matern = Matern(options["gamma"] ** -0.5, nu=1.5 if name == "matern32" else 2.5)
        return matern(A, None if A is B else B)
    return pairwise_kernels(A, B, name, filter_params=True, **options)


def _sums(X: Any) -> Array:
    return np.asarray(X.sum(axis=1)).ravel()


def _squares(X: Any) -> Array:
    return _sums(X.multiply(X) if sparse.issparse(X) else X * X)


def _gamma(params: dict[str, Any], X: Any) -> float:
    gamma = params.get("gamma", "scale")
    if gamma != "scale":
        return 1 / X.shape[1] if gamma == "auto" else gamma
    if params.get("kernel") in ("laplacian", "chi2"):
        return 1 / (X.shape[1] * np.abs(X - X.mean()).mean())
    variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
    return 1 / (X.shape[1] * variance) if variance else 1.0


def _primal_objective(
    kind: str, params: dict[str, Any], model: Any, X: Any, y: Array, weights: Array
) -> float:
    """LIBLINEAR's, in which the intercept is one more penalised weight."""
    w, intercept = np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)
    values = X @ w.T + intercept
    if kind == "LinearSVC":
        signs = np.where(y[:, None] == np.unique(y)[-len(w) :], 1.0, -1.0)
        excess, squared = 1 - signs * values, params.get("loss") != "hinge"
    else:
        excess = np.abs(y[:, None] - values) - params.get("epsilon", 0.0)
        squared = params.get("loss") == "squared_epsilon_insensitive"
    loss = weights @ (np.maximum(excess, 0) ** (2 if squared else 1)).sum(axis=1)
    penalty = np.square(w).sum() + np.square(intercept / params.get("intercept_scaling", 1)).sum()
    return float(penalty / 2 + params.get("C", 1.0) * loss)
