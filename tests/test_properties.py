"""Seeded random problems: each fit ends, is feasible, and is exact or warns.

``python -m tests.test_properties 5000`` runs many more, and counts those that warn.
"""

import sys
import time
import warnings
from collections import Counter

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from bench.score import score
from gpusvm.backends import reference
from gpusvm.core.kernel import KINDS, Kernel
from tests.support import NAMES


def random_case(seed, most_rows):
    rng = np.random.default_rng(seed)
    name, n, d = (
        NAMES[seed % 5],
        int(np.exp(rng.uniform(2, np.log(most_rows)))),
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


def check(seed, most_rows, device="cpu"):
    """Returns whether the fit warned."""
    name, params, X, y, weights = random_case(seed, most_rows)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model = getattr(gpusvm, name)(device=device, **params).fit(X, y, weights)
    assert all(each.category is ConvergenceWarning for each in caught)
    kernel = Kernel(KINDS[params["kernel"]], params["gamma"], params["coef0"], params["degree"])
    if params["kernel"] != "linear":  # which the scorer sums through w, with less rounding
        params, X = {**params, "kernel": "precomputed"}, reference.gram(kernel, X, X)
    gap = score(name, params, model, X, y, weights).gap
    assert gap < np.inf  # within the bounds
    if name != "OneClassSVM" and len(model.intercept_) == 1:
        assert abs(model.dual_coef_.sum()) <= 1e-9 * np.abs(model.dual_coef_).sum() + 1e-12
    assert caught or gap <= 2 * model.tol
    return bool(caught)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_fit_is_exact_or_warns(seed):
    check(seed, most_rows=300)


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
