"""Platt scaling on cross-validated values, and pairwise coupling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.datasets import load_iris

from gpusvm import SVC, NuSVC
from gpusvm.backends import reference
from gpusvm.core.expansion import Expansion
from gpusvm.core.readout import PROBABILITIES, SCORES, WINNERS, Readout, class_pairs
from gpusvm.training import pairs
from gpusvm.training.folds import FOLDS, draw_folds
from gpusvm.training.probability import fit_sigmoids
from tests.support import KERNELS, blobs


def test_each_sigmoid_minimises_platts_loss(backend):
    rng = np.random.default_rng(0)
    first = rng.random(400) < 0.3
    values = first + rng.normal(size=400) * np.repeat([1.0, 0.1], 200)
    for k, sigmoid in enumerate(
        fit_sigmoids(np.array([0, 200, 400]), values, first, backend.logistic_pass).T
    ):
        v, y = values[200 * k :][:200], first[200 * k :][:200]
        t = np.where(y, (y.sum() + 1) / (y.sum() + 2), 1 / ((~y).sum() + 2))

        def loss(p, v=v, t=t):
            x = p[0] * v + p[1]
            return t @ np.logaddexp(0, x) + (1 - t) @ np.logaddexp(0, -x)

        assert_allclose(sigmoid, minimize(loss, [0, 0]).x, rtol=1e-3)


def test_the_logistic_pass_matches_the_reference(backend):
    rng, offsets = np.random.default_rng(0), np.array([0, 1, 70, 9000])
    given = offsets, rng.normal(size=9000), rng.random(9000) < 0.3, rng.random((3, 2))
    sigmoids = np.array([-1.0, -900, -0.1]), np.array([0.5, 2, 0])
    expected = reference.logistic_pass(*given)(*sigmoids)
    assert_allclose(backend.logistic_pass(*given)(*sigmoids), expected, atol=1e-9)


@pytest.mark.parametrize("kind", [WINNERS, SCORES, PROBABILITIES])
@pytest.mark.parametrize(("n_classes", "precision"), [(3, np.float32), (35, np.float64)])
def test_each_readout_matches_the_reference(backend, kind, n_classes, precision):
    """Far rows have values of exactly zero, which WINNERS and SCORES count differently."""
    rng, n_pairs, X = np.random.default_rng(0), n_classes * (n_classes - 1) // 2, blobs(150)[0]
    X[140:] += 1000
    terms = np.nonzero(rng.random((70, n_pairs)) < 0.2)
    weights, intercepts = 9 * rng.normal(size=len(terms[0])), rng.integers(-1, 2, n_pairs) * 1.0
    model = Expansion(KERNELS["rbf"], X[:70], n_pairs, *terms, weights, intercepts)
    readout = Readout(kind, n_classes, rng.normal(size=(2, n_pairs)))
    evaluator = backend.evaluator(model, precision)
    assert_allclose(evaluator.read(X, readout).result, readout(evaluator(X)), atol=1e-12)


def test_coupling_recovers_consistent_pairwise_probabilities():
    p = np.random.default_rng(0).dirichlet(np.ones(6), 20)
    first, second = class_pairs(6)
    readout = Readout(PROBABILITIES, 6, np.outer([-1.0, 0.0], np.ones(len(first))))
    assert_allclose(readout(np.log(p[:, first] / p[:, second])), p, atol=1e-6)


@pytest.mark.usefixtures("small_working_set")
@pytest.mark.parametrize(("make", "separation"), [(SVC, 1), (SVC, 1.9), (NuSVC, 1)])
def test_held_out_values_are_those_of_models_trained_without_the_fold(
    device, make, separation, monkeypatch
):
    seen = []
    monkeypatch.setattr(
        pairs, "fit_sigmoids", lambda *given: seen.append(given) or fit_sigmoids(*given)
    )
    X, y = blobs(6000 if device == "cpu" else 300, 4, separation=separation)
    X, y = X[np.argsort(y, kind="stable")], np.sort(y)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(y))
    make(device=device, gamma=0.3, probability=True, random_state=3).fit(X, y, weights)

    folds, expected = draw_folds(y, np.random.RandomState(3)), np.empty(len(y))
    for out in (folds == fold for fold in range(FOLDS)):
        model = make(device="cpu", gamma=0.3).fit(X[~out], y[~out], weights[~out])
        expected[out] = -model.decision_function(X[out])
    assert np.abs(seen[0][1] - expected).mean() < 0.015


@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_are_calibrated_and_leave_the_model_alone(device, n_classes):
    X, y = blobs(3400, n_classes=n_classes)
    plain = SVC(device=device).fit(X[:400], y[:400])
    model = SVC(device=device, probability=True, random_state=0).fit(X[:400], y[:400])
    assert_array_equal(model.dual_coef_, plain.dual_coef_)
    p = model.predict_proba(X[400:])
    assert_allclose(p.sum(axis=1), 1)
    assert p.max(axis=1).mean() == pytest.approx(np.mean(p.argmax(axis=1) == y[400:]), abs=0.05)
    assert_array_equal(model.fit(X[:400], y[:400]).predict_proba(X[400:]), p)


@pytest.mark.parametrize("make", [SVC, NuSVC])
@pytest.mark.parametrize("n_rows", [2, 3, 6, 10])
def test_probability_never_falls_as_the_value_rises(device, make, n_rows):
    X, y = blobs(n_rows, 2)
    model = make(device=device, probability=True, random_state=0).fit(X, y)
    rows = blobs(50, 2, seed=1)[0]
    p = model.predict_proba(rows)[np.argsort(model.decision_function(rows)), 1]
    assert (np.diff(p) >= 0).all()


def test_a_class_of_weight_zero_keeps_its_column(device):
    X, y = load_iris(return_X_y=True)
    p = SVC(device=device, probability=True, random_state=0).fit(X, y, y > 0).predict_proba(X)
    assert p[:, 0].max() < 1e-5
    assert np.mean(p[50:].argmax(axis=1) == y[50:]) > 0.9
