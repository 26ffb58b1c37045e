"""Several targets, warm starts and training curves."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR
from gpusvm.training import unpaired
from tests.support import NAMES, assert_exact, blobs, documents


@pytest.mark.parametrize("make", [SVR, NuSVR])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("n_features", [6, 110])
def test_each_target_gets_its_own_model(device, make, kernel, n_features):
    X, _ = blobs(70, n_features)
    y, weights = np.sin(X[:, :3]) * [1, 5, 0], np.arange(70) % 3
    model = make(kernel=kernel, C=0.5, tol=1e-6, device=device)
    together = pickle.loads(pickle.dumps(clone(model).fit(X, y, weights)))
    apart = [clone(model).fit(X, column, weights).predict(X[:9]) for column in y.T]
    assert_allclose(together.predict(X[:9]), np.transpose(apart), atol=1e-4)
    assert together.dual_coef_.shape == (3, len(together.support_))


def test_targets_in_several_batches_on_rows_of_many_rounds(monkeypatch):
    monkeypatch.setattr(unpaired, "VARIABLES_PER_BATCH", 10_000)
    X, _ = blobs(2300, 100)
    X, y = X.astype(np.float32), X[:, :3] + X[:, 3:6] ** 2
    apart = [SVR().fit(X, column).predict(X[:99]) for column in y.T]
    assert_allclose(SVR().fit(X, y).predict(X[:99]), np.transpose(apart), atol=3e-3)


def test_a_single_column_is_flattened_with_a_warning():
    X, y = blobs(30)
    with pytest.warns(DataConversionWarning):
        assert SVR().fit(X, y[:, None]).predict(X).shape == (30,)


@pytest.mark.usefixtures("small_working_set")
@pytest.mark.parametrize("name", NAMES[:5])
def test_a_warm_start_is_exact_after_any_change(device, name):
    n = 2600 if device == "cpu" else 130
    X, y = blobs(n, 4, n_classes=3)
    model = getattr(gpusvm, name)(warm_start=True, gamma=0.3, device=device)
    cold = np.sum(model.fit(X[:-10], y[:-10]).n_iter_)
    assert np.sum(model.fit(X[:-10], y[:-10]).n_iter_) <= cold / 10
    assert_exact(model.fit(X, y), X, y)
    assert np.sum(model.n_iter_) < cold
    weights = np.arange(n) % 3
    assert_exact(model.fit(X, y, weights), X, y, weights)
    for C, nu in ((5, 0.2), (0.1, 0.6)):
        model.set_params(**{"nu": nu} if hasattr(model, "nu") else {"C": C})
        assert_exact(model.fit(X, y), X, y)
    for other in (blobs(50, 7, n_classes=3, seed=1), documents(90, 200, n_classes=2)):
        assert_exact(model.fit(*other), *other)


@pytest.mark.usefixtures("stay_sparse")
@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("name", NAMES[:5])
def test_a_warm_start_follows_rows_that_are_shuffled_or_slide(name, form):
    X, y = blobs(620, 12, n_classes=3)
    X[1:200:2], y[1:200:2] = X[:200:2], y[:200:2]  # copies
    X[:, 2:] *= X[:, 2:] > 1.2
    X, order = form(X), np.random.default_rng(0).permutation(600)
    model = getattr(gpusvm, name)(warm_start=True, gamma=0.3)
    cold = np.sum(model.fit(X[:600], y[:600]).n_iter_)
    assert np.sum(model.fit(X[order], y[order]).n_iter_) <= cold / 10
    assert_exact(model.fit(X[3:603], y[3:603]), X[3:603], y[3:603])
    assert np.sum(model.n_iter_) < 0.8 * cold


def test_a_warm_start_keeps_its_places_when_every_row_changes_a_little():
    X, y = blobs(600, 4)
    model = SVC(warm_start=True, gamma=0.3)
    cold = model.fit(X, y).n_iter_
    assert model.fit(X * (1 + 1e-6), y).n_iter_ < cold / 10


def test_a_warm_start_from_other_targets():
    X, _ = blobs(80)
    model = SVR(warm_start=True, tol=1e-6)
    for y in (X[:, :2], X[:, 2:4], X[:, 0], X[:, :3]):
        assert_allclose(model.fit(X, y).predict(X), clone(model).fit(X, y).predict(X), atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "sigmoid", "gamma": 1.0},
        {"kernel": "poly", "coef0": -1.0, "degree": 2},
        {"kernel": "precomputed"},
        {"kernel": lambda A, B: np.tanh(A @ B.T)},
    ],
)
@pytest.mark.parametrize("make", [SVC, SVR])
def test_a_kernel_that_may_be_indefinite_refits_to_the_cold_optimum(make, options):
    X, y = blobs(90, 4, n_classes=3)
    X = np.tanh(X @ X.T) if options["kernel"] == "precomputed" else X
    model = make(warm_start=True, C=0.1, **options).fit(X, y).set_params(C=10)
    assert_array_equal(model.fit(X, y).dual_coef_, clone(model).fit(X, y).dual_coef_)


def test_without_the_option_a_refit_starts_cold():
    X, y = blobs(80)
    model = SVC().fit(X, y)
    assert_array_equal(model.n_iter_, model.fit(X, y).n_iter_)


@pytest.mark.parametrize("make", [SVC, NuSVC, SVR, NuSVR])
def test_curves_follow_the_solver_and_leave_the_model_as_it_was(make):
    X, y = blobs(160, n_classes=3)
    model = make(history=True).fit(X[:80], y[:80], eval_set=(X[80:], y[80:]))
    curves = model.history_
    assert_array_equal(model.dual_coef_, make().fit(X[:80], y[:80]).dual_coef_)
    assert curves["step"][-1] == np.max(model.n_iter_)
    assert curves["gap"][-1] == model.kkt_gap_ < curves["gap"][0]
    assert curves["eval_score"][-1] == model.score(X[80:], y[80:])
    with pytest.warns(ConvergenceWarning):
        early = make(max_iter=curves["step"][5]).fit(X[:80], y[:80])
    assert curves["objective"][5] == early.dual_objective_
    assert curves["train_score"][5] == early.score(X[:80], y[:80])
    assert not hasattr(model.set_params(history=False).fit(X, y), "history_")
