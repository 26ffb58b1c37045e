"""Sparse input, on the paths that keep it sparse."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpusvm
from gpusvm import SVC
from tests.support import KERNELS, NAMES, assert_exact, documents

pytestmark = pytest.mark.usefixtures("stay_sparse", "small_working_set")


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("n_features", [300, 20_000])  # the second has more columns than entries
def test_sparse_rows_give_the_dense_model(device, kernel, n_features):
    X, y = documents(200, n_features, n_classes=3)
    params = {"kernel": kernel, "device": device, "tol": 1e-7, "decision_function_shape": "ovo"}
    params["gamma"] = 0.2 if kernel == "sigmoid" else "scale"
    ours = SVC(**params).fit(X[:150], y[:150])
    dense = SVC(**params).set_params(device="cpu").fit(X[:150].toarray(), y[:150])
    expected = dense.decision_function(X[150:].toarray())
    assert sparse.issparse(ours.support_vectors_)
    assert_allclose(ours.decision_function(X[150:]), expected, atol=1e-5)
    assert_allclose(ours.decision_function(X[150:].toarray()), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["SVC", "SVR", "OneClassSVM"])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_fits_of_many_rounds_are_exact(device, name, kernel):
    X, y = documents(5000 if device == "cpu" else 1040 if name != "SVR" else 520)
    X = X.astype(np.float32)
    assert_exact(getattr(gpusvm, name)(device=device, kernel=kernel, tol=1e-2).fit(X, y), X, y)


def test_long_rows_go_through_the_row_cache():
    X = sparse.random_array((2500, 9000), density=0.01, format="csr", random_state=0)
    y = X[:, :4500].sum(axis=1) > X[:, 4500:].sum(axis=1)
    assert_exact(SVC(device="cpu").fit(X, y), X, y)


def halved_and_reversed(X):
    """Every entry twice at half its value, in falling order, with int64 read-only indices."""
    order = np.lexsort((-X.indices, np.repeat(np.arange(X.shape[0]), np.diff(X.indptr)))).repeat(2)
    odd = sparse.csr_array((X.data[order] / 2, X.indices[order], 2 * X.indptr), X.shape)
    odd.indices, odd.indptr = odd.indices.astype(np.int64), odd.indptr.astype(np.int64)
    for array in (odd.data, odd.indices, odd.indptr):
        array.flags.writeable = False
    return odd


@pytest.mark.parametrize("name", ["SVC", "LinearSVC"])
@pytest.mark.parametrize("convert", [halved_and_reversed, sparse.csc_matrix, sparse.coo_array])
def test_any_sparse_layout_gives_the_same_bits(device, name, convert):
    X, y = documents(80, 200)
    model = getattr(gpusvm, name)(device=device)
    expected = model.fit(X, y).decision_function(X)
    assert_array_equal(model.fit(convert(X), y).decision_function(convert(X)), expected)


def test_integer_duplicates_are_not_summed_in_the_callers_arrays():
    X = sparse.csr_array(([1, 2, 3, 4], [1, 1, 0, 0], [0, 2, 4]), (2, 2))
    model = SVC().fit(X, [0, 1])
    assert X.data.tolist() == [1, 2, 3, 4]
    assert model.support_vectors_.toarray().tolist() == [[0, 3], [7, 0]]


@pytest.mark.parametrize("name", NAMES[:5])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_memory_follows_the_entries_of_very_wide_data(name, kernel):
    narrow, y = documents(200)
    X = sparse.csr_array((narrow.data, narrow.indices * 5000, narrow.indptr), (200, 2**24))
    model = getattr(gpusvm, name)(kernel=kernel, gamma=1.0)
    expected = model.fit(narrow, y).predict(narrow)
    tracemalloc.start()
    predicted = model.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23
    assert_allclose(predicted, expected, atol=1e-9)


def test_a_matrix_with_no_entries(device):
    X, y = sparse.csr_array((10, 7)), np.arange(10) < 7
    assert SVC(device=device).fit(X, y).predict(X).all()
