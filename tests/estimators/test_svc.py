"""SVC on both backends, against scikit-learn and the independent scorer."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from gpusvm import SVC
from tests.support import assert_exact, blobs

KERNEL_PARAMS = [
    {"kernel": "linear"},
    {"kernel": "poly", "degree": 2, "coef0": 1.0},
    {"kernel": "rbf", "gamma": "auto", "C": 3},
    {"kernel": "sigmoid", "gamma": 0.02, "coef0": -0.5},
]
each_kernel = pytest.mark.parametrize("params", KERNEL_PARAMS, ids=lambda each: each["kernel"])


@each_kernel
@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_model_is_scikit_learns(device, params, n_classes):
    X, y = blobs(150, n_classes=n_classes)
    y = np.array(["pear", "apple", "fig", "date"])[y]
    ours = SVC(device=device, tol=1e-7, **params).fit(X, y)
    theirs = svm.SVC(tol=1e-7, **params).fit(X, y)
    for name in ("classes_", "support_", "n_support_", "support_vectors_", "class_weight_"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-3, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4, strict=True)
    assert (ours.fit_status_, ours.shape_fit_) == (0, X.shape)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert ours.device_ == {"cpu": "cpu", "cuda": "cuda:0"}[device]
    assert hasattr(ours, "coef_") == hasattr(theirs, "coef_")
    if hasattr(theirs, "coef_"):
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)

    rows = 2 * blobs(300, seed=1)[0]
    for options in (
        {},
        {"break_ties": True},
        {"break_ties": False, "decision_function_shape": "ovo"},
    ):
        ours.set_params(**options), theirs.set_params(**options)
        assert_allclose(ours.decision_function(rows), theirs.decision_function(rows), atol=1e-3)
        assert_array_equal(ours.predict(rows), theirs.predict(rows))


@each_kernel
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.usefixtures("small_working_set")
def test_fits_of_many_rounds_are_exact(device, params, dtype):
    X, y = blobs(9000 if device == "cpu" else 1300, 7, n_classes=3, separation=3)
    model = SVC(device=device, **params).fit(X := X.astype(dtype), y)
    assert_exact(model, X, y)
    assert np.mean(model.predict(X[:500]) == svm.SVC(**params).fit(X, y).predict(X[:500])) > 0.995


def test_a_fit_with_the_full_working_set(device):
    X, y = blobs(2600, 20, separation=2.5)
    assert_exact(SVC(device=device).fit(X, y), X, y)


@pytest.mark.usefixtures("small_working_set")
@pytest.mark.parametrize("fault", ["large C", "far from the origin", "far apart", "tiny", "huge"])
def test_float32_input_that_float32_cannot_solve(device, fault):
    X, y = blobs(800, 3, separation=3)
    params = {"C": 1e5, "gamma": 0.05} if fault == "large C" else {"gamma": 0.5}
    X += {"far from the origin": 1e4, "far apart": 1e4 * (np.arange(800) % 2)[:, None]}.get(
        fault, 0
    )
    if fault in ("tiny", "huge"):
        X, params = X * (1e-25 if fault == "tiny" else 1e25), {}
    model = SVC(device=device, **params).fit(X := X.astype(np.float32), y)
    assert_exact(model, X, y)


@pytest.mark.parametrize("scale", [1, 1e6])
def test_large_models_predict_within_tol_whatever_the_batch(device, scale):
    X, y = blobs(1400, 4, separation=0.1)
    model = SVC(device="cpu").fit(X, y)
    model.dual_coef_ *= scale
    model = pickle.loads(pickle.dumps(model)).set_params(device=device)
    assert len(model.support_) > 1024
    rows = np.vstack([X[:99], np.full(4, 1e30)])
    K = rbf_kernel(rows, model.support_vectors_, gamma=model._gamma)
    values = model.decision_function(rows)
    assert_allclose(values, K @ model.dual_coef_[0] + model.intercept_, rtol=0, atol=model.tol)
    assert_allclose(model.decision_function(rows[7:8]), values[7], rtol=1e-13)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_a_row_has_one_value_alone_and_among_short_and_long_rows(device, kernel):
    X, y = blobs(1500, 40, n_classes=3, separation=0.1)
    model = SVC(kernel=kernel, decision_function_shape="ovo", device="cpu").fit(X, y)
    rows = X[:70] * np.where(np.arange(70) % 7, 1, 300)[:, None]
    values = model.set_params(device=device).decision_function(rows)
    assert_allclose(values, model.to_sklearn().decision_function(rows), rtol=0, atol=model.tol)
    assert_allclose(model.decision_function(rows[6:9]), values[6:9], rtol=1e-12)


def test_weights_match_scikit_learn(device):
    X, y = blobs(120, n_classes=3)
    weights = np.random.default_rng(0).uniform(0.1, 3, 120)
    params = {"class_weight": {0: 4, 2: 0.5}, "tol": 1e-6}
    ours = SVC(device=device, **params).fit(X, y, weights)
    theirs = svm.SVC(**params).fit(X, y, weights)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


def test_rows_of_weight_zero_are_left_out(device):
    X, y = blobs(90)
    weighted = SVC(device=device, gamma=0.2).fit(X, y, np.arange(90) >= 20)
    rest = SVC(device=device, gamma=0.2).fit(X[20:], y[20:])
    assert_array_equal(weighted.support_, rest.support_ + 20)
    assert_allclose(weighted.decision_function(X), rest.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("weightless", [0, 1, 2])
def test_a_class_of_weight_zero_is_never_predicted(device, weightless):
    X, y = load_iris(return_X_y=True)
    kept = y != weightless
    model = SVC(device=device, gamma=0.2).fit(X, y, kept)
    assert_array_equal(model.predict(X), svm.SVC(gamma=0.2).fit(X[kept], y[kept]).predict(X))


def test_duplicate_rows_with_opposite_labels(device):
    X, y = np.tile(blobs(20)[0], (2, 1)), np.arange(40) // 20
    assert_exact(SVC(device=device).fit(X, y), X, y)


def test_hard_margin(device):
    X, y = blobs(60, separation=6)
    model = SVC(device=device, C=np.inf, kernel="linear").fit(X, y)
    assert (model.decision_function(X) * (2 * y - 1)).min() == pytest.approx(1, abs=1e-3)


def test_max_iter_warns_and_reports_the_gap(device):
    X, y = blobs(100)
    with pytest.warns(ConvergenceWarning, match=r"terminated early \(max_iter=5\)"):
        model = SVC(device=device, max_iter=5).fit(X, y)
    assert (model.n_iter_.tolist(), model.fit_status_) == ([5], 1)
    assert model.kkt_gap_ > 0.1


def test_an_unreachable_tol_ends_with_a_warning(device):
    X, y = blobs(30)
    with pytest.warns(ConvergenceWarning, match="float64 rounding"):
        model = SVC(device=device, tol=1e-300).fit(X, y)
    assert model.kkt_gap_ < 1e-12


def test_overflow_is_an_error(device):
    X, y = blobs(30)
    with pytest.raises(ValueError, match="dual coefficients or intercepts are not finite"):
        SVC(device=device, kernel="poly", degree=30, gamma=1.0).fit(X * 1e10, y)


def test_the_same_input_gives_the_same_bits(device):
    X, y = blobs(5000 if device == "cpu" else 900, n_classes=3)
    first, second = (SVC(device=device).fit(X, y) for _ in range(2))
    assert_array_equal(first.dual_coef_, second.dual_coef_)


def test_fitted_state_is_host_arrays_that_pickle(device):
    X, y = blobs(80, n_classes=3)
    model = SVC(device=device).fit(X, y)
    values = model.decision_function(X)
    pickled = pickle.dumps(model)
    assert pickled.count(b"gpusvm") == 1  # the estimator's class, and nothing internal
    assert_allclose(pickle.loads(pickled).set_params(device="cpu").decision_function(X), values)
