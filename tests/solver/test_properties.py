"""Seeded random problems. Each fit is feasible, predicts within tol, and is exact or warns for a
cause that is there.

``python -m tests.solver.test_properties 5000`` runs many more, and counts those that warn.
"""

import sys
import time
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from bench.score import score
from gpusvm.backends import reference
from gpusvm.core.kernel import KINDS, Kernel
from tests.support import NAMES, decision_values, reference_values

LINEAR_LOSSES = [
    ("LinearSVR", "epsilon_insensitive"),
    ("LinearSVR", "squared_epsilon_insensitive"),
    ("LinearSVC", "hinge"),
    ("LinearSVC", "squared_hinge"),
]


def random_case(seed, most_rows, least_rows=np.e**2):
    rng = np.random.default_rng(seed)
    name, n, d = (
        NAMES[seed % 5],
        int(np.exp(rng.uniform(np.log(least_rows), np.log(most_rows)))),
        rng.integers(1, 12),
    )
    X = rng.normal(size=(n, d))
    if rng.random() < 0.3:
        X = X[rng.integers(n // 2, size=n)]
    signal = np.sin(X @ rng.normal(size=d)) + rng.choice([0.05, 1]) * rng.normal(size=n)
    cuts = np.quantile(signal, [rng.choice([0.5, 0.1]), 0.8][: rng.integers(1, 3)])
    y = signal if name.endswith("SVR") else np.searchsorted(cuts, signal)
    order = [np.arange(n), np.argsort(y), np.argsort(y).take(np.arange(n) * 7 % n)][
        rng.integers(3 if n % 7 else 2)
    ]
    X = X * 10.0 ** rng.choice([0, rng.uniform(-6, 6)]) * 10 ** (rng.choice([0, 2]) * rng.random(d))
    weights = rng.choice([0, 0.5, 1, 1, 3], n) if rng.random() < 0.3 else np.ones(n)
    weights[np.unique(y, return_index=True)[1][:3]] = 1
    params = {"kernel": str(rng.choice(["linear", "poly", "rbf", "rbf", "sigmoid", "tanimoto"]))}
    params |= {"degree": int(rng.integers(2, 5)), "coef0": float(rng.choice([0, 1]))}
    params["gamma"] = float(10 ** rng.uniform(-2, 1) / (d * X.var()))
    if name not in ("NuSVC", "OneClassSVM"):
        params["C"] = 10 ** rng.uniform(-3, 5)
    if name not in ("SVC", "SVR"):
        totals = np.bincount(y, weights) if name == "NuSVC" else np.ones(1)
        params["nu"] = rng.uniform(0.05, 0.95) * 2 * totals.min() / (totals.min() + totals.max())
    return name, params, X[order].astype(rng.choice(["f4", "f8"])), y[order], weights[order]


def check(seed, most_rows, least_rows=np.e**2, device="cpu"):
    """Returns whether the fit warned."""
    name, params, X, y, weights = random_case(seed, most_rows, least_rows)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model = getattr(gpusvm, name)(device=device, **params).fit(X, y, weights)
    assert all(each.category is ConvergenceWarning for each in caught)
    kernel = Kernel(KINDS[params["kernel"]], params["gamma"], params["coef0"], params["degree"])
    K = reference.gram(kernel, X, X)
    # The scorer sums the linear kernel through w, with less rounding.
    scored = (
        (params, X) if params["kernel"] == "linear" else ({**params, "kernel": "precomputed"}, K)
    )
    gap = score(name, scored[0], model, scored[1], y, weights).gap
    assert gap < np.inf  # within the bounds
    if name != "OneClassSVM" and len(model.intercept_) == 1:
        assert abs(model.dual_coef_.sum()) <= 1e-9 * np.abs(model.dual_coef_).sum() + 1e-12

    terms = np.abs(K[:, model.support_]) @ np.abs(model.dual_coef_).T
    rounding = np.finfo(np.float64).eps * terms.max(initial=0)  # of one float64 evaluation
    if caught:  # the cause that it names must be there
        assert has_no_margin(model, weights, K) if name == "NuSVC" else rounding > model.tol / 100
    else:
        assert gap <= 2 * model.tol
    expected = reference_values(model, K)
    assert np.abs(decision_values(model, X) - expected).max() <= model.tol + 100 * rounding
    return bool(caught)


def has_no_margin(model, weights, K):
    """The coefficients are divided by the margin, so its size shows in theirs."""
    margin = (weights[model.support_] / np.abs(model.dual_coef_).max(axis=0)).min(initial=np.inf)
    return margin <= model.tol * max(np.abs(K).max(), 1)


def random_linear_case(seed):
    """Ordinary rows, and a few whose target, features or weight is far out."""
    rng = np.random.default_rng(seed)
    n, d = int(rng.integers(100, 1500)), int(rng.choice([3, 12, 60]))
    X, weights = rng.normal(size=(n, d)), np.ones(n)
    y = X @ rng.normal(size=d) + 0.2 * rng.normal(size=n)
    name, loss = LINEAR_LOSSES[seed % 4]
    y = y if name == "LinearSVR" else np.sign(y)
    odd = rng.choice(n, rng.choice([1, 3, n // 10]), replace=False)
    size = 10 ** rng.uniform(5, 12)
    params = {"loss": loss, "C": 10 ** rng.uniform(-1, 1), "fit_intercept": False}
    # Each outlier is paired with its opposite, on a feature that no other row has. Whatever their
    # size, the other features' coefficients are then those of the ordinary rows alone.
    X, more = np.c_[X, np.zeros(n)], np.zeros((2 * len(odd), d + 1))
    more[:, -1], signs = 1, np.resize([1.0, -1.0], len(more))
    what = rng.choice(["weight", "row", "target"][: 3 if name == "LinearSVR" else 2])
    outliers = (
        more * (size**0.5 if what == "row" else 1),
        signs * (size if what == "target" else 1),
        np.full(len(more), size if what == "weight" else 1),
    )
    return name, params, (X, y, weights), outliers


def check_linear(seed, device="cpu"):
    name, params, ordinary, outliers = random_linear_case(seed)
    make = partial(getattr(gpusvm, name), device=device, **params)
    model = make().fit(*map(np.concatenate, zip(ordinary, outliers, strict=True)))
    best = make(tol=1e-6).fit(*ordinary)
    ours, least = (score(name, params, each, *ordinary).objective for each in (model, best))
    assert ours <= least * (1 + 1e-3)


@pytest.mark.parametrize("seed", range(60))
def test_a_small_random_fit_is_exact_or_warns_with_cause(seed):
    check(seed, most_rows=300)


@pytest.mark.parametrize("seed", range(100, 115))
def test_a_medium_random_fit_is_exact_or_warns_with_cause(seed):
    """Past 1,024 variables, fits and predictions start in float32."""
    check(seed, most_rows=2500, least_rows=1200)


@pytest.mark.parametrize("seed", range(48))
def test_outliers_hide_no_rows_from_a_linear_model(seed):
    check_linear(seed)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.usefixtures("uncompiled")
def test_random_fits_in_numpy(seed):
    check(seed, most_rows=120)
    check_linear(seed)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("gpu")
def test_outliers_hide_no_rows_from_a_linear_model_on_cuda(seed):
    check_linear(seed, "cuda")


if __name__ == "__main__":
    outcomes = Counter()
    for seed in range(int(sys.argv[2]) if sys.argv[2:] else 0, int(sys.argv[1])):
        start = time.perf_counter()
        try:
            outcome = f"{NAMES[seed % 5]} warned" if check(seed, most_rows=1500) else "exact"
        except Exception as error:
            outcome = f"failed with {type(error).__name__}"
        outcomes[outcome] += 1
        if "failed" in outcome or time.perf_counter() - start > 3:
            name, params, X, *_ = random_case(seed, 1500)
            print(seed, outcome, f"{time.perf_counter() - start:.1f} s", name, X.shape, params)
    print(dict(outcomes))
