"""The kernels that scikit-learn's SVMs lack, against its own on their matrices."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import model_selection, svm
from sklearn.gaussian_process.kernels import Matern

import gpusvm
from bench.score import kernel_matrix
from gpusvm import SVC
from gpusvm.core.kernel import LAPLACIAN, NAMES
from tests.support import NAMES as MODELS
from tests.support import assert_exact, blobs, decision_values, documents

ADDED = NAMES[LAPLACIAN:]
NONNEGATIVE = ["chi2", "intersection", "minmax"]


def rows_for(kernel, n_rows, n_features=9):
    """A third of the values are zero, and so is all of the first row."""
    X, y = blobs(n_rows, n_features)
    X[(np.abs(X) < 0.4) | (np.arange(n_rows) == 0)[:, None]] = 0
    return (np.abs(X + y[:, None] * (X != 0)) if kernel in NONNEGATIVE else X), y


def assert_agrees_with_scikit_learn(model, X, y, new):
    theirs = getattr(svm, type(model).__name__)(kernel="precomputed", tol=1e-6)
    X, rows = (each.toarray() if sparse.issparse(each) else each for each in (X, new))
    theirs.fit(kernel_matrix(model.kernel, X, X, gamma=model._gamma), y)
    expected = decision_values(theirs, kernel_matrix(model.kernel, rows, X, gamma=model._gamma))
    assert_allclose(decision_values(model, new), expected, atol=1e-4)


@pytest.mark.parametrize("kernel", ADDED)
@pytest.mark.parametrize("name", MODELS[:5])
def test_every_model_agrees_with_scikit_learn(name, kernel):
    X, y = rows_for(kernel, 100)
    model = getattr(gpusvm, name)(kernel=kernel, tol=1e-8).fit(X[:70], y[:70])
    assert_agrees_with_scikit_learn(pickle.loads(pickle.dumps(model)), X[:70], y[:70], X[60:])


@pytest.mark.usefixtures("stay_sparse")
@pytest.mark.parametrize("kernel", ADDED)
def test_sparse_rows_with_columns_that_no_vector_has(device, kernel):
    X, y = documents(100, 2000)
    model = SVC(kernel=kernel, tol=1e-8, device=device).fit(X[:70], y[:70])
    assert_agrees_with_scikit_learn(model, X[:70], y[:70], X[60:])


@pytest.mark.usefixtures("small_working_set")
@pytest.mark.parametrize("kernel", ADDED)
def test_a_fit_in_float32_rounds_is_exact(device, kernel):
    X, y = rows_for(kernel, 2200 if device == "cpu" else 1030, 17)
    X += 3 * y[:, None] * (np.arange(17) % 2) * (device == "cuda")  # fewer rounds to emulate
    assert_exact(SVC(kernel=kernel, device=device).fit(X, y), X, y)


@pytest.mark.parametrize("kernel", ADDED)
def test_a_search_gives_the_scores_of_separate_fits(kernel):
    X, y = rows_for(kernel, 150, 80)
    arguments = gpusvm.SVR(kernel=kernel, tol=1e-7), {"C": [0.3, 3], "gamma": ["scale", 0.01]}
    ours, theirs = (
        module.GridSearchCV(*arguments, cv=3).fit(X, y).cv_results_["mean_test_score"]
        for module in (gpusvm, model_selection)
    )
    assert_allclose(ours, theirs, atol=1e-5)


def test_a_search_over_kernels_keeps_their_sums_apart(device):
    X, y = rows_for("chi2", 60, 80)
    arguments = gpusvm.SVR(tol=1e-7, device=device), {"kernel": ["rbf", *ADDED]}
    ours = gpusvm.GridSearchCV(*arguments, cv=2, refit=False).fit(X, y).cv_results_
    arguments[0].set_params(device="cpu")
    theirs = model_selection.GridSearchCV(*arguments, cv=2).fit(X, y).cv_results_
    assert_allclose(ours["mean_test_score"], theirs["mean_test_score"], atol=1e-5)


@pytest.mark.parametrize("kernel", ADDED)
def test_the_models_to_study_take_them(kernel):
    X, y = rows_for(kernel, 40)
    expected = SVC(kernel=kernel, tol=1e-7).fit(X, y).decision_function(X)
    for model in (
        gpusvm.TextbookSVC(kernel=kernel),
        gpusvm.MultipleKernelSVC([{"kernel": kernel}]),
    ):
        assert_allclose(
            model.set_params(tol=1e-7).fit(X, y).decision_function(X), expected, 0, 1e-4
        )


@pytest.mark.parametrize(("kernel", "nu"), [("matern32", 1.5), ("matern52", 2.5)])
@pytest.mark.parametrize("offset", [0, 1e7])  # the second takes sums of differences
def test_a_matern_kernels_length_scale(device, kernel, nu, offset):
    X, y = blobs(60)
    X[::2] += offset
    model = SVC(kernel=kernel, gamma=0.25, tol=1e-8, device=device).fit(X, y)
    K = Matern(length_scale=2, nu=nu)(X)
    expected = svm.SVC(kernel="precomputed", tol=1e-8).fit(K, y).decision_function(K)
    assert_allclose(model.decision_function(X), expected, atol=1e-5)


@pytest.mark.usefixtures("stay_sparse")
@pytest.mark.parametrize("kernel", ["laplacian", "chi2"])
def test_scale_is_by_the_mean_deviation_wherever_the_rows_are(to_gpu, kernel):
    X, y = rows_for(kernel, 50)
    for rows in (X, to_gpu(X), sparse.csr_array(X * (X > 1.5))):
        values = rows.toarray() if sparse.issparse(rows) else X
        expected = 1 / (X.shape[1] * np.abs(values - values.mean()).mean())
        assert SVC(kernel=kernel).fit(rows, y)._gamma == pytest.approx(expected)


@pytest.mark.parametrize("kernel", NONNEGATIVE)
def test_negative_features_are_refused(to_gpu, kernel):
    X, y = rows_for(kernel, 30)
    model, X[7, 2] = SVC(kernel=kernel).fit(sparse.csr_array(X), y), -1e-9
    assert model.__sklearn_tags__().input_tags.positive_only
    for rows in (X, sparse.csr_array(X), to_gpu(X)):
        with pytest.raises(ValueError, match=f"Negative values in data passed to the {kernel}"):
            model.predict(rows)
        with pytest.raises(ValueError, match=f"Negative values in data passed to the {kernel}"):
            SVC(kernel=kernel).fit(rows, y)


def test_minmax_and_tanimoto_agree_on_bits_and_not_on_counts():
    counts = np.random.default_rng(0).poisson(0.4, (60, 30))
    y = counts[:, :4].sum(axis=1) > 1
    for X, agree in [(counts > 0, True), (counts, False)]:
        values = [SVC(kernel=k).fit(X, y).decision_function(X) for k in ("minmax", "tanimoto")]
        assert np.allclose(*values) == agree


def test_scikit_learn_cannot_take_them():
    with pytest.raises(ValueError, match="no Laplacian kernel"):
        SVC(kernel="laplacian").fit(*blobs(20)).to_sklearn()
