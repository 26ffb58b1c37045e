"""A callable kernel whose matrix is past the budget."""

import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

import gpusvm
from gpusvm import SVC
from gpusvm.estimators.inputs import on_host
from tests.emulator.device import TensorOnDevice
from tests.support import NAMES, assert_exact, blobs, decision_values

TINY = 0.05  # MB; the whole matrix of 80 rows


class Watched:
    def __init__(self):
        self.calls, self.threads = [], set()

    def __call__(self, A, B):
        self.calls.append((np.shape(A)[0], np.shape(B)[0]))
        self.threads.add(threading.get_ident())
        return rbf_kernel(A, B, gamma=0.2)


@pytest.mark.parametrize("name", NAMES[:5])
def test_blocks_give_the_built_in_model(name):
    X, y = blobs(200, n_classes=3)
    make, weights, kernel = getattr(gpusvm, name), np.arange(150) >= 20, Watched()
    ours = make(kernel=kernel, cache_size=TINY, tol=1e-6).fit(X[:150], y[:150], weights)
    expected = decision_values(make(gamma=0.2, tol=1e-6).fit(X[:150], y[:150], weights), X)
    assert max(a * b for a, b in kernel.calls) <= 4096
    assert_allclose(decision_values(ours, X), expected, atol=1e-4)
    for twin in (pickle.loads(pickle.dumps(ours)), ours.to_sklearn()):
        assert_allclose(decision_values(twin, X), expected, atol=1e-4)


def test_a_fit_stays_in_its_budget_and_predicts_from_its_vectors():
    (X, y), kernel = blobs(5000, separation=2), Watched()
    model = SVC(kernel=kernel, cache_size=20).fit(X[:2100], y[:2100])  # this loads the loops
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (20 + 2) * 2**20  # the matrix has 190 MB
    assert kernel.threads == {threading.get_ident()}
    kernel.calls.clear()
    model.predict(X[:7])
    assert kernel.calls == [(7, len(model.support_))]
    assert len(pickle.dumps(model)) < X.nbytes / 2
    assert_exact(model.set_params(kernel="rbf", gamma=0.2), X, y)


def test_a_larger_budget_saves_calls():
    (X, y), totals = blobs(2500, separation=1), []
    for size in (3, 40):
        SVC(kernel=(kernel := Watched()), C=10, cache_size=size).fit(X, y)
        totals.append(sum(a * b for a, b in kernel.calls))
    assert totals[1] < totals[0] / 2


@pytest.mark.parametrize("form", [list, pd.DataFrame, sparse.coo_array])
def test_blocks_keep_the_rows_form(form):
    X, y = blobs(120)
    model = SVC(kernel=Watched(), cache_size=TINY, probability=True, random_state=0)
    expected = model.fit(X, y).predict_proba(X)
    assert_allclose(model.fit(form(X), y).predict_proba(form(X)), expected, atol=1e-3)


def test_blocks_of_strings_are_saved_and_resumed(tmp_path):
    def shared_letters(A, B):
        return [[len(set(a) & set(b)) for b in B] for a in A]

    words = ["abc", "abd", "acd", "xyz", "xyw", "wyz"] * 15
    model = SVC(kernel=shared_letters, cache_size=TINY, checkpoint=tmp_path / "progress")
    model.fit(words, list("aaaxxx") * 15)
    gpusvm.save(model, tmp_path / "model")
    loaded = gpusvm.load(tmp_path / "model", kernel=shared_letters)
    assert list(loaded.predict(["cab", "zyx"])) == ["a", "x"]


def test_other_models_take_blocks():
    X, y = blobs(120, separation=5)
    for model in (gpusvm.KernelPerceptron(random_state=0), SVC(history=True)):
        expected = model.set_params(kernel=Watched()).fit(X, y).predict(X)
        assert_array_equal(model.set_params(cache_size=TINY).fit(X, y).predict(X), expected)
    constant = gpusvm.SVR(kernel=Watched(), cache_size=TINY, epsilon=5).fit(X, y)
    assert_allclose(constant.predict(X[:3]), [0.5] * 3)


@pytest.mark.parametrize("cache_size", ["auto", TINY])
def test_a_callable_may_take_and_return_gpu_arrays(to_gpu, cache_size):
    X, y = blobs(120)
    rows = to_gpu(X)

    def linear(A, B):
        assert type(A) is type(B) is type(rows)
        return A @ B.T

    model = SVC(kernel=linear, cache_size=cache_size, tol=1e-6).fit(rows, y)
    expected = SVC(kernel="linear", tol=1e-6).fit(X, y).decision_function(X)
    assert model.device_ == ("cuda:0" if cache_size == "auto" else "cpu")
    assert_allclose(on_host(model.decision_function(rows)), expected, atol=1e-4)


def test_a_whole_matrix_on_the_gpu_never_visits_the_host(emulate):
    device, (X, y) = emulate(), blobs(300, separation=6)
    SVC(kernel=lambda A, B: A @ B.T).fit(TensorOnDevice(X), y).predict(TensorOnDevice(X))
    assert max(what for event, what in device.traffic() if event != "launch") < 300 * 300
