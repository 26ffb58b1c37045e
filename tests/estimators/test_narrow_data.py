"""Booleans and integers are widened a block at a time, and vectors are saved in a narrow type."""

import pickle
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpusvm
from gpusvm import SVC, LinearSVC
from gpusvm.backends.cpu import evaluator
from gpusvm.core.data import as_dense


def fingerprints(n_rows, width=2048, density=0.03):
    return np.random.default_rng(0).integers(0, 256, (n_rows, width), np.uint8) < 256 * density


@pytest.mark.parametrize("kernel", ["tanimoto", "rbf", "poly", "minmax", "linear"])
@pytest.mark.parametrize("density", [0.1, 0.6])
def test_narrow_rows_give_the_values_of_wide_ones(device, kernel, density):
    bits = fingerprints(1100 if device == "cpu" else 50, 150, density)  # the first takes float32
    for dtype, top in [(bool, 1), (np.uint8, 255), (np.int8, 127), (np.int64, 2**25 + 1)]:
        X = (bits * top).astype(dtype)
        model = SVC(kernel=kernel, C=1 / top**2 if kernel == "linear" else 1, device="cpu")
        model.fit(X, np.arange(len(X)) % 2).set_params(device=device)
        assert_array_equal(model.decision_function(X[:20]), model.decision_function(X[:20] * 1.0))


@pytest.mark.parametrize("kernel", ["tanimoto", "minmax", "chi2", "cosine"])
@pytest.mark.parametrize(("n_vectors", "width"), [(40, 45), (15, 8100), (40, 4100)])
def test_packed_bits_give_the_same_values(kernel, n_vectors, width, monkeypatch):
    """The last model is evaluated in float32. Full rows fill the counters, and look like NaN."""
    X, pack = fingerprints(n_vectors + 33, width, density=0.4), Mock(wraps=evaluator.pack)
    X[[0, -1]], X[[1, -2]] = True, False
    monkeypatch.setattr(evaluator, "pack", pack)
    model = SVC(kernel=kernel, C=0.1).fit(X[:n_vectors], np.arange(n_vectors) % 2)
    expected = model.decision_function(X * 1.0)
    for rows in (X, X.astype(np.int8)):
        pack.reset_mock()
        assert_array_equal(model.decision_function(rows), expected)
        assert pack.called == (width > 45)  # so few bits are faster unpacked


@pytest.mark.usefixtures("stay_sparse")
def test_narrow_rows_for_sparse_linear_and_summed_models():
    X, y = fingerprints(60), np.arange(60) % 3
    for model, rows in [
        (SVC(kernel="laplacian"), sparse.csr_array(X[:20])),
        (LinearSVC(), X[:20]),
        (gpusvm.MultipleKernelSVC(), X[:20]),
    ]:
        expected = model.fit(rows, y[:20]).decision_function(X * 1.0)
        assert_allclose(model.decision_function(np.asfortranarray(X)), expected, atol=1e-12)
        with pytest.raises(ValueError, match="X has 9 features"):
            model.predict(X[:, :9])


@pytest.mark.parametrize("model", [SVC(kernel="tanimoto"), LinearSVC()])
def test_screening_takes_less_memory_than_its_input(model):
    X = fingerprints(30_000)
    model.fit(X[:100], np.arange(100) % 2).predict(X[:100])
    tracemalloc.start()
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("scale", "itemsize"), [(1, 1), (-1, 1), (300, 2), (0.5, 4), (0.1, 8)])
def test_vectors_are_saved_in_the_smallest_exact_type(tmp_path, form, scale, itemsize):
    X = fingerprints(40, density=0.9) * float(scale)
    model = SVC().fit(form(X), np.arange(40) % 2)
    saved = pickle.dumps(model)
    assert len(saved) < X.size * (itemsize + 4 * (form is not np.asarray)) + 5000
    gpusvm.save(model, tmp_path / "model")
    for twin in (model, pickle.loads(saved), gpusvm.load(tmp_path / "model")):
        assert_array_equal(as_dense(twin.support_vectors_), X[model.support_], strict=True)
        assert_array_equal(twin.decision_function(X), model.decision_function(X))
