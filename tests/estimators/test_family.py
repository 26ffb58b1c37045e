"""The ν, regression and one-class models, on both backends."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from gpusvm import SVC, SVR, NuSVC, OneClassSVM
from tests.support import assert_exact, blobs

MODELS = {
    "NuSVC": {"nu": 0.4},
    "SVR": {"C": 2.0, "epsilon": 0.3},
    "NuSVR": {"C": 2.0, "nu": 0.2},
    "OneClassSVM": {"nu": 0.1},
}
each_model = pytest.mark.parametrize("name", MODELS)


def data_for(name, n_rows):
    X, y = blobs(n_rows, 4, n_classes=3, separation=2)
    return X, np.sin(X[:, 0]) + 0.2 * X[:, 1] + 0.1 * y if name.endswith("SVR") else y


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@each_model
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_model_is_scikit_learns(device, name, kernel, weighted):
    X, y = data_for(name, 120)
    weights = np.random.default_rng(0).uniform(0.5, 2, 120) if weighted else None
    params = {"kernel": kernel, "degree": 2, "coef0": 1.0, "tol": 1e-6, **MODELS[name]}
    ours = getattr(gpusvm, name)(device=device, **params).fit(X, y, weights)
    theirs = getattr(svm, name)(**params).fit(X, y, weights)
    assert_exact(ours, X, y, weights)
    assert_allclose(values(ours, X), values(theirs, X), atol=2e-4)
    assert_array_equal(ours.support_, theirs.support_)
    assert_array_equal(ours.n_support_, theirs.n_support_)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=2e-4)
    assert type(ours.n_iter_) is type(theirs.n_iter_)


@each_model
@pytest.mark.parametrize("n_features", [4, 150])
@pytest.mark.usefixtures("small_working_set")
def test_fits_of_many_rounds_are_exact(device, name, n_features):
    X, y = data_for(name, 5000 if device == "cpu" else 1100 if name != "NuSVC" else 1600)
    X = np.tile(X, n_features // 4).astype(np.float32)  # many features bring in the row cache
    assert_exact(getattr(gpusvm, name)(device=device, **MODELS[name]).fit(X, y), X, y)


@pytest.mark.parametrize("name", ["SVC", *MODELS])
def test_a_whole_weight_is_that_many_rows(device, name):
    X, y = data_for(name, 60)
    weights = np.random.default_rng(0).integers(0, 4, 60)
    model = getattr(gpusvm, name)(device=device, gamma=0.3, tol=1e-7, **MODELS.get(name, {}))
    weighted = values(model.fit(X, y, weights), X)
    assert (weights[model.support_] > 0).all()
    repeated = values(model.fit(X.repeat(weights, axis=0), y.repeat(weights)), X)
    assert_allclose(weighted, repeated, atol=1e-5)


def test_nu_takes_class_weights_and_names_the_largest_feasible(device):
    X, y = blobs(60)
    by_class = NuSVC(device=device, class_weight={0: 2}).fit(X, y)
    by_row = NuSVC(device=device).fit(X, y, 2 - y)
    assert_array_equal(by_class.dual_coef_, by_row.dual_coef_)
    with pytest.raises(ValueError, match=r"nu is infeasible.*at most nu=0\.4$"):
        NuSVC(device=device, class_weight={0: 4}).fit(X, y)
    assert_exact(NuSVC(nu=0.4, device=device).fit(X, y, 4 - 3 * y), X, y, 4 - 3 * y)


def test_a_nu_that_leaves_no_margin_ends_with_a_warning():
    X, y = blobs(200, 2, separation=0.1)
    with pytest.warns(ConvergenceWarning, match="raise nu"):
        NuSVC(nu=0.05, kernel="linear").fit(X, y)


def test_a_tiny_nu_leaves_few_outliers(device):
    X = np.random.default_rng(0).random((2000, 4))
    assert np.mean(OneClassSVM(nu=1e-6, device=device).fit(X).predict(X) == 1) > 0.98


def test_a_model_with_no_support_vectors_is_a_constant(device):
    X = blobs(20)[0]
    model = SVR(device=device, epsilon=1).fit(X, np.linspace(2, 3, 20))
    assert len(model.support_) == 0
    assert_allclose(model.predict(X), 2.5)


def test_verbose_shows_the_gap_and_the_support_vectors(device, capsys, monkeypatch):
    monkeypatch.setattr("gpusvm.solver.progress._SECONDS_BETWEEN_DRAWS", 0)
    model = SVC(device=device, verbose=True).fit(*blobs(3000 if device == "cpu" else 300))
    *_, before_last, last = lines = capsys.readouterr().out.split("\r")
    assert lines[1].startswith("[----")
    assert f"{len(model.support_):,} support vectors" in before_last
    assert f"#] gap {model.kkt_gap_:.2e}, {len(model.support_):,} support vectors" in last
    SVC(device=device).fit(*load_iris(return_X_y=True))
    assert capsys.readouterr().out == ""
