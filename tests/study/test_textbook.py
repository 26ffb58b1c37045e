"""Textbook SMO, and both backends against it."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC, TextbookSVC
from gpusvm.runtime import memory
from gpusvm.study.textbook import SELECTIONS, TextbookSMO
from tests.support import blobs, documents

KERNELS = [{"kernel": "linear"}, {"kernel": "poly", "coef0": 1}, {}, {"kernel": "tanimoto"}]
every_rule = pytest.mark.parametrize("selection", SELECTIONS)


def smo(K, y, alpha=(0, 0), selection="platt", C=1.0):
    K, y, alpha = (np.array(each, float) for each in (K, y, alpha))
    state = TextbookSMO(K, y, np.full(len(y), C), 1e-6, selection, np.random.RandomState(0))
    state.alpha, state.E = alpha, K @ (alpha * y) - y
    return state


def assert_same_model(model, other, X):
    assert model.dual_objective_ == pytest.approx(other.dual_objective_, rel=1e-7)
    np.testing.assert_allclose(model.decision_function(X), other.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_both_backends_agree_with_the_textbook(device, kernel):
    X, y = blobs(90, n_classes=3)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    options = {"tol": 1e-6, "class_weight": {1: 0.5}, "decision_function_shape": "ovo", **kernel}
    oracle = TextbookSVC(selection="second-order", **options).fit(X, y, weights)
    model = SVC(device=device, **options).fit(X, y, weights)
    assert_same_model(model, oracle, X)
    np.testing.assert_array_equal(model.support_, oracle.support_)


@every_rule
@pytest.mark.parametrize("C", [1e-3, 3])
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_every_rule_reaches_the_optimum_despite_repeated_rows(selection, C, kernel):
    X, y = blobs(40)
    X, y = np.r_[X, X[:11]], np.r_[y, y[:4], 1 - y[4:11]]  # these pairs have η = 0
    model = TextbookSVC(C=C, selection=selection, tol=1e-5, random_state=0, **kernel).fit(X, y)
    assert model.kkt_gap_ <= 1e-5
    assert_same_model(model, SVC(C=C, tol=1e-7, **kernel).fit(X, y), X)


@every_rule
def test_an_indefinite_kernel_ends_at_a_kkt_point(selection):
    rng = np.random.default_rng(0)
    K, y = rng.normal(size=(40, 40)), np.resize([1.0, -1.0], 40)
    K += K.T
    model = TextbookSVC(kernel="precomputed", selection=selection, random_state=0).fit(K, y)
    alpha = np.bincount(model.support_, np.abs(model.dual_coef_[0]), 40)
    margins = y * model.decision_function(K)
    assert abs(alpha @ y) < 1e-12
    assert margins[alpha < 1].min() >= 1 - 1e-3
    assert margins[alpha > 0].max() <= 1 + 1e-3


def test_a_step_on_two_points_finds_their_margin():
    state = smo(np.outer([1, 3], [1, 3]), [-1, 1])
    assert state.take_step(0, 1)
    assert (*state.alpha, state.b, *state.E) == (0.5, 0.5, -2, 0, 0)


@pytest.mark.parametrize("between", [1, 2])
def test_a_step_without_curvature_goes_to_the_better_end(between):
    state = smo([[1, between], [between, 1]], [-1, 1])
    assert state.take_step(0, 1)
    assert state.alpha.tolist() == [1, 1]


def test_a_pair_with_no_room_does_not_move():
    state = smo(np.eye(3), [1, 1, -1], alpha=[0, 0, 0])  # L = H = 0
    assert not state.take_step(0, 1)
    assert not state.alpha.any()


def test_a_crumb_of_rounding_does_not_end_the_fit():
    x = np.array([1.0, -1.0, 5.0])
    state = smo(np.outer(x, x), [1, -1, 1], [10, 10, 1e-16], "max-violating-pair", C=20.0)
    assert sum(1 for _ in state.run()) > 0
    np.testing.assert_allclose(state.alpha, [0.5, 0.5, 0])


@every_rule
def test_the_error_cache_stays_true_and_each_step_gains(selection):
    X, y = blobs(30)
    state, objective = smo(X @ X.T, 2 * y - 1, np.zeros(30), selection), 0.0
    for _ in state.run():
        beta = state.alpha * state.y
        np.testing.assert_allclose(state.E, state.K @ beta + state.b - state.y, atol=1e-9)
        assert state.standing().objective <= objective + 1e-12
        objective = state.standing().objective
    assert state.gap() <= 1e-6


def test_better_rules_take_fewer_steps():
    X, y = blobs(150)
    steps = [
        TextbookSVC(C=10, selection=s, random_state=0).fit(X, y).n_iter_[0] for s in SELECTIONS
    ]
    assert min(steps[:2]) > steps[2] > steps[3]


def test_a_weight_equals_repeated_rows():
    X, y = blobs(40, n_classes=3)
    weights, options = np.arange(40) % 4, {"gamma": 0.2, "tol": 1e-7, "random_state": 0}
    repeated = TextbookSVC(**options).fit(X.repeat(weights, 0), y.repeat(weights))
    assert_same_model(TextbookSVC(**options).fit(X, y, weights), repeated, X)


def test_rows_that_stay_sparse_give_the_same_model(stay_sparse):
    X, y = documents(60)
    assert_same_model(TextbookSVC(tol=1e-6, random_state=0).fit(X, y), SVC(tol=1e-6).fit(X, y), X)


def test_max_iter_ends_the_fit_with_a_warning():
    with pytest.warns(ConvergenceWarning, match="max_iter=7") as caught:
        model = TextbookSVC(max_iter=7, history=True).fit(*blobs(50))
    assert (model.n_iter_[0], model.fit_status_, len(caught)) == (7, 1, 1)


def test_a_matrix_past_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10_000)
    monkeypatch.setattr(memory, "ALWAYS_THERE", 0)
    with pytest.raises(MemoryError, match=r"100 rows needs .* and 10,000 are available"):
        TextbookSVC().fit(*blobs(150, n_classes=3))
