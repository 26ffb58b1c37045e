"""Short CUDA fits that reach every kernel at awkward sizes.

test_emulator.py runs them under the race checker and the address sanitizer, and the GPU check
under compute-sanitizer.
"""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gpusvm import SVC, SVR, LinearSVC
from gpusvm.backends import reference
from gpusvm.backends.choice import open_backend
from gpusvm.backends.cuda import backend as cuda_backend
from gpusvm.backends.cuda import driver
from gpusvm.backends.cuda.array import CudaArray
from gpusvm.backends.protocol import Product
from gpusvm.cluster.matrix import ClusterMatrix
from gpusvm.cluster.rows import ShardedRows
from gpusvm.cluster.team import ThreadTeam
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import PRECOMPUTED, RBF, Kernel
from gpusvm.core.readout import PROBABILITIES, SCORES, WINNERS, Readout
from gpusvm.runtime import memory
from gpusvm.solver.solve import Settings, Solver
from gpusvm.training.kernel_setup import Solvers
from tests.support import (
    KERNELS,
    assert_exact,
    blobs,
    documents,
    exact_state,
    random_state_of,
    sweep_small_problems,
)

pytestmark = pytest.mark.usefixtures("gpu")


def float32_fit_with_levels(monkeypatch):
    monkeypatch.setattr(cuda_backend, "LARGEST_WORKING_SET", 96)
    X, y = blobs(1031, 7, separation=3)
    model = SVC(device="cuda", gamma=0.02).fit(X := X.astype(np.float32), y)
    assert_exact(model, X, y)


def float64_fit_of_many_pairs(monkeypatch):
    X, y = blobs(131, 3, n_classes=4, separation=3)
    model = SVC(device="cuda", kernel="poly", coef0=1.0).fit(X, y)
    assert_exact(model, X, y)
    values = model.decision_function(X)
    assert_allclose(values, model.set_params(device="cpu").decision_function(X))


def two_sums(monkeypatch):
    monkeypatch.setattr(cuda_backend, "LARGEST_WORKING_SET", 64)
    X, kernel = blobs(200, 2)[0], KERNELS["rbf"]
    batch = random_state_of(X, kernel, [1, 150, 65], n_groups=2).batch
    matrix = open_backend("cuda").kernel_matrix(X, kernel, None)
    state, _ = Solver(matrix, kernel, 2, Settings(0.1)).solve(batch)
    assert exact_state(batch, state.beta, X, kernel).gaps().max() <= 0.1


def float32_prediction(monkeypatch):
    X, rng = blobs(200, 18)[0], np.random.default_rng(0)
    terms = np.nonzero(rng.random((133, 7)) < 0.3)
    model = Expansion(KERNELS["rbf"], X[:133], 7, *terms, rng.normal(size=len(terms[0])))
    values = open_backend("cuda").evaluator(model, np.float32)(X[133:])
    assert_allclose(values, reference.evaluate(model, X[133:]), atol=1e-5)


def sparse_fit_and_prediction(monkeypatch):
    monkeypatch.setattr(memory, "_SMALL", 0)
    X, y = documents(131, 500)
    for model in (SVC(device="cuda"), SVR(device="cuda", kernel="linear")):
        assert_exact(model.fit(X, y), X, y)
        assert_allclose(model.predict(X), model.set_params(device="cpu").predict(X))


def long_sparse_rows(monkeypatch):
    """More entries than the index takes at a time, in rows of very different lengths."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(41, 1500)) * (rng.random((41, 1500)) < rng.random((41, 1)) ** 6) / 20
    rows, weights = np.arange(41, dtype=np.int32), rng.normal(size=11)
    matrix = open_backend("cuda").kernel_matrix(sparse.csr_array(X), KERNELS["rbf"], None)
    for precision in (np.float32, np.float64):
        (found,) = matrix.multiply([Product(rows, rows[:11], weights)], precision)
        assert_allclose(found, reference.gram(KERNELS["rbf"], X, X[:11]) @ weights, atol=1e-5)

    vectors, each = X[np.arange(150) % 41] * np.linspace(0.5, 1, 150)[:, None], np.arange(150)
    model = Expansion(KERNELS["rbf"], vectors, 2, each, each % 2, np.cos(each))
    listed = replace(model, vectors=sparse.csr_array(vectors))  # more tiles than one index serves
    found = open_backend("cuda").evaluator(listed, np.float64)(sparse.csr_array(X[:33]))
    assert_allclose(found, reference.evaluate(model, X[:33]), atol=1e-12)

    X[:, 0] = 1e9  # the norms no longer show the distances
    kernel = KERNELS["rbf"]._replace(by_differences=True)
    matrix = open_backend("cuda").kernel_matrix(sparse.csr_array(X), kernel, None)
    (found,) = matrix.multiply([Product(rows, rows[:11], weights)])
    assert_allclose(found, reference.gram(kernel, X, X[:11]) @ weights, atol=1e-12)


def tensor_cores_and_stored_rows(monkeypatch):
    """A row cache that goes round, a whole matrix, and neither."""
    monkeypatch.setattr(cuda_backend, "LARGEST_WORKING_SET", 32)
    monkeypatch.setattr("gpusvm.backends.cuda.shared.STORED_VALUE_CYCLES", 0)
    monkeypatch.setattr("gpusvm.solver.solve._SMALL_SIZE", 0)
    X, kernel = blobs(150, 37)[0] / 2, KERNELS["rbf"]
    for cache_bytes, sizes in [(50_000, [141]), (None, [130, 77]), (5_000, [67])]:
        batch = random_state_of(X, kernel, sizes).batch
        matrix = open_backend("cuda").kernel_matrix(X, kernel, cache_bytes).with_kernel(kernel)
        state, _ = Solver(matrix, kernel, 37, Settings(1.0)).solve(batch)
        assert_allclose(state.f, exact_state(batch, state.beta, X, kernel).f, atol=1e-4)
        rows, ones = np.arange(150, dtype=np.int32), np.ones(30)
        (found,) = matrix.multiply([Product(rows, rows[::5], ones)], np.float32)
        assert_allclose(found, reference.gram(kernel, X, X[::5]) @ ones, atol=1e-4)


def regression_in_slices(monkeypatch):
    """Twins that shrinking parts, and updates with too few rows to fill the card."""
    monkeypatch.setattr(cuda_backend, "LARGEST_WORKING_SET", 96)
    monkeypatch.setattr("gpusvm.backends.cuda.values.slice_count", lambda *_: 3)
    X = blobs(101, 2)[0]
    model = SVR(device="cuda", epsilon=0.2).fit(X, y := np.sin(X[:, 0]))
    assert_exact(model, X, y)


def sweeps_of_a_local_kernel(monkeypatch):
    """Several blocks, skipped values and levels, for pairs of unequal sizes and for twins."""
    sweep_small_problems(monkeypatch)
    X = 2 * (rng := np.random.default_rng(0)).random((331, 2))
    y = np.sin(3 * X[:, 0]) + 0.1 * rng.normal(size=331)
    for model, target in [(SVC(), np.digitize(y, [-0.9, 0.3])), (SVR(epsilon=0.3), y)]:
        assert_exact(model.set_params(device="cuda", gamma=150, tol=0.05).fit(X, target), X, target)


def fit_as_a_worker(monkeypatch):
    sweep_small_problems(monkeypatch)
    monkeypatch.setattr("gpusvm.cluster.matrix._SMALL", 0)
    X, y = blobs(131, separation=2)
    rows = ShardedRows(ThreadTeam(X, ["cuda", "cpu"], None))
    monkeypatch.setattr(Solvers, "_new_matrix", lambda _, kernel: ClusterMatrix(rows, kernel))
    assert_exact(SVC(device="cpu", tol=0.05).fit(X, y), X, y)


def prediction_that_skips(monkeypatch):
    sweep_small_problems(monkeypatch)
    monkeypatch.setattr("gpusvm.backends.cuda.evaluator._BLOCKS_PER_MULTIPROCESSOR", 1)
    backend, rng, each = open_backend("cuda"), np.random.default_rng(0), np.arange(203)
    model = Expansion(Kernel(RBF, 9.0), 30 * rng.random((203, 1)), 1, each, 0 * each, np.cos(each))
    evaluator = backend.evaluator(model, np.float64)
    evaluator.read(model.vectors[:1], Readout())
    X = 30 * rng.random((evaluator._whole._filling + 3, 1))
    assert evaluator._whole._tour
    assert_allclose(evaluator.read(X, Readout()).result, reference.evaluate(model, X), 0, 1e-9)


def votes_and_probabilities(monkeypatch):
    """Warps take several rows each, and lanes several classes."""
    monkeypatch.setattr("gpusvm.backends.cuda.readout._COUPLING_WARPS", 0)
    X, rng, backend = blobs(19, 3)[0], np.random.default_rng(0), open_backend("cuda")
    terms = np.nonzero(rng.random((19, 561)) < 0.1)
    model = Expansion(KERNELS["rbf"], X, 561, *terms, rng.normal(size=len(terms[0])))
    for kind in (WINNERS, SCORES, PROBABILITIES):
        readout = Readout(kind, 34, rng.normal(size=(2, 561)))
        found = backend.evaluator(model, np.float64).read(X, readout).result
        assert_allclose(found, readout(reference.evaluate(model, X)), atol=1e-9)
    given = np.array([0, 2, 19]), X[:, 0].copy(), X[:, 1] > 0, rng.random((2, 2))
    found, expected = (each.logistic_pass(*given)(*X[:2, :2]) for each in (backend, reference))
    assert_allclose(found, expected)


def precomputed_fit(monkeypatch):
    X, y = blobs(67, 3)
    K = (X @ X.T).astype(np.float32)
    assert_exact(SVC(device="cuda", kernel="precomputed").fit(K, y), K, y)
    rows, weights = np.arange(300, dtype=np.int32) % 67, np.linspace(0, 1, 300)
    matrix = open_backend("cuda").kernel_matrix(K, Kernel(PRECOMPUTED), None)
    (found,) = matrix.multiply([Product(rows, rows, weights)])
    assert_allclose(found, K[np.ix_(rows, rows)] @ weights, atol=1e-3)


def linear_models(monkeypatch):
    monkeypatch.setattr(memory, "_SMALL", 0)
    for X, y in (blobs(531, 5, n_classes=3), documents(70, 300)):
        ours, on_cpu = (LinearSVC(device=device).fit(X, y) for device in ("cuda", "cpu"))
        assert_allclose(ours.coef_, on_cpu.coef_, atol=1e-3)


def rows_on_the_device(monkeypatch):
    device, X = driver.open_device(None), blobs(77, 33)[0]
    array = CudaArray(device, device.upload(X), X.shape)
    assert_allclose(array.summary, (abs(X).max(), X.var(), np.square(X).sum(axis=1).max(), True))
    assert_allclose(array[70:].to_host(), X[70:])


SCENARIOS = [
    float32_prediction,
    float64_fit_of_many_pairs,
    two_sums,
    long_sparse_rows,
    sparse_fit_and_prediction,
    tensor_cores_and_stored_rows,
    precomputed_fit,
    regression_in_slices,
    sweeps_of_a_local_kernel,
    votes_and_probabilities,
    linear_models,
    rows_on_the_device,
    float32_fit_with_levels,
    fit_as_a_worker,
    prediction_that_skips,
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(scenario, monkeypatch):
    scenario(monkeypatch)
