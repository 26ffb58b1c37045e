"""Precomputed, callable and Tanimoto kernels, and the linear kernel's own path."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score

import gpusvm
from gpusvm import SVC
from tests.support import NAMES, assert_exact, blobs


@pytest.mark.parametrize("name", NAMES[:5])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_precomputed_kernel_gives_the_built_in_model(device, name, dtype):
    X, y = blobs(130, n_classes=3)
    K, weights = rbf_kernel(X, gamma=0.2).astype(dtype), np.arange(100) >= 20
    make = getattr(gpusvm, name)
    ours = make(kernel="precomputed", device=device, tol=1e-5).fit(K[:100, :100], y[:100], weights)
    built_in = make(gamma=0.2, device=device, tol=1e-5).fit(X[:100], y[:100], weights)
    assert_array_equal(ours.support_, built_in.support_)
    assert_allclose(ours.predict(K[100:, :100]), built_in.predict(X[100:]), atol=1e-4)


@pytest.mark.usefixtures("small_working_set")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_precomputed_kernel_is_exact_and_not_copied(device, dtype):
    X, y = blobs(4000 if device == "cpu" else 1200, separation=2.5)
    K, model = rbf_kernel(X.astype(dtype)), SVC(kernel="precomputed", device=device, cache_size=4)
    assert_exact(model.fit(K, y), K, y)
    if device == "cpu":
        tracemalloc.start()
        model.fit(K, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < K.nbytes / 8


def test_an_indefinite_matrix_ends_at_a_kkt_point(device):
    A = np.random.default_rng(0).normal(size=(80, 80))
    K, y = A + A.T, np.arange(80) % 2
    assert_exact(SVC(kernel="precomputed", device=device).fit(K, y), K, y)


def test_cross_validation_cuts_a_precomputed_kernel_both_ways():
    X, y = blobs(60)
    scores = cross_val_score(SVC(kernel="precomputed"), X @ X.T, y)
    assert_array_equal(scores, cross_val_score(SVC(kernel="linear"), X, y))


def test_a_callable_gets_all_rows_at_once_and_may_take_strings(device):
    calls = []

    def shared_letters(A, B):
        calls.append((len(A), len(B)))
        return [[len(set(a) & set(b)) for b in B] for a in A]

    words = ["abc", "abd", "acd", "xyz", "xyw", "wyz"]
    model = SVC(kernel=shared_letters, device=device).fit(words, list("aaaxxx"))
    assert list(model.predict(["cab", "zyx"])) == ["a", "x"]
    assert calls == [(6, 6), (2, 6)]


@pytest.mark.parametrize(
    ("result", "cause"),
    [(np.ones((3, 2)), r"shape \(3, 2\), not \(4, 4\)"), (np.full((4, 4), np.nan), "NaN")],
)
def test_a_bad_callable_is_named(result, cause):
    with pytest.raises(ValueError, match=cause):
        SVC(kernel=lambda A, B: result).fit(np.eye(4), [0, 0, 1, 1])


def test_tanimoto_is_jaccard_on_bits_and_one_between_empty_rows(device):
    bits = np.random.default_rng(0).random((90, 40)) < 0.15
    bits[:3], y = False, bits[:, :5].any(axis=1)
    K = 1 - cdist(bits, bits, "jaccard")
    assert K[0, 1] == 1
    ours = SVC(kernel="tanimoto", device=device, tol=1e-7).fit(bits, y)
    expected = SVC(kernel="precomputed", tol=1e-7).fit(K, y).decision_function(K)
    assert_allclose(ours.decision_function(bits), expected, atol=1e-6)


@pytest.mark.usefixtures("small_working_set")
def test_the_linear_kernel_updates_through_w(emulate):
    device, (X, y) = emulate(), blobs(400, separation=2)
    assert_exact(SVC(kernel="linear", device="cuda").fit(X, y), X, y)
    assert device.launches()["project"] > 0 == device.launches()["update"]
