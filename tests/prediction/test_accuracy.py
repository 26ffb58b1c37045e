"""Decision values are within tol of float64, and gaps are true, whatever the coefficients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import gpusvm
from gpusvm import SVC
from gpusvm.backends import reference
from gpusvm.backends.cpu.backend import CpuBackend
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import KINDS, LAPLACIAN, NAMES, RBF, Kernel
from gpusvm.prediction.predictor import Predictor
from gpusvm.solver.rounding import Rounding, longest_sum
from tests.support import KERNELS, assert_exact, blobs, decision_values, reference_values

ALL_KERNELS = {name: Kernel(KINDS[name], 0.1) for name in NAMES[LAPLACIAN:]} | KERNELS
del ALL_KERNELS["linear"]  # which is predicted through its weights


def with_a_contradiction(seed, n_rows=1500):
    """Two rows that nearly coincide have opposite labels, and are not the longest."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 50))
    y = (X[:, 0] * X[:, 1] + rng.normal(size=n_rows) > 0) * 1
    X[:40] *= 10
    X[40:42], y[40:42] = 9 * X[100] + 0.003 * rng.normal(size=(2, 50)), (0, 1)
    order = rng.permutation(n_rows)
    return X[order], y[order]


def model_with_heavy_pairs(kernel, weight, copies, seed=0):
    """1,100 ordinary vectors, and copies of two that nearly coincide, with opposite weights."""
    rng = np.random.default_rng(seed)
    vectors, weights = rng.normal(size=(1100, 12)), rng.normal(size=1100)
    pair = 1.3 * rng.normal(size=12) + 1e-3 * rng.normal(size=(2, 12))
    at = rng.choice(1100, 2 * copies, replace=False)
    vectors[at], weights[at] = np.repeat(pair, copies, axis=0), np.repeat([weight, -weight], copies)
    each = np.arange(1100)
    near = pair[0] + 0.2 * rng.normal(size=(30, 12))
    if kernel.traits.nonnegative:
        vectors, near = np.abs(vectors), np.abs(near)
    return Expansion(kernel, vectors, 1, each, 0 * each, weights), np.r_[near, vectors[:40]]


@pytest.mark.parametrize("kernel", ALL_KERNELS)
@pytest.mark.parametrize(("weight", "copies"), [(1e2, 1), (1e5, 1), (100, 200)])
def test_heavy_opposite_vectors(device, kernel, weight, copies):
    model, rows = model_with_heavy_pairs(ALL_KERNELS[kernel], weight, copies)
    values = Predictor(model, np.zeros(1), 1e-3).apply(rows, device)
    assert_allclose(values, reference.evaluate(model, rows), rtol=0, atol=1e-3)


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)  # NumPy has only float64
def test_only_the_rows_near_heavy_vectors_take_float64(device):
    model, rows = model_with_heavy_pairs(Kernel(RBF, 1.0), 1e5, 1)
    predictor = Predictor(model, np.zeros(1), 1e-3)
    values = predictor.apply(rows, device)
    errors = np.abs(values - reference.evaluate(model, rows)).ravel()
    assert errors[:30].max() < 1e-8 < errors[30:].max() < 1e-3
    alone = np.concatenate([predictor.apply(rows[[k]], device) for k in (0, 50)])
    assert_allclose(alone, values[[0, 50]], rtol=0, atol=1e-9)


@pytest.mark.parametrize("kernel", ALL_KERNELS)
@pytest.mark.parametrize(("n_features", "offset"), [(2, 0), (20, 3), (700, 0), (700, 0.1)])
def test_the_bound_holds_for_independent_vectors(kernel, n_features, offset):
    rng, kernel, each = np.random.default_rng(0), ALL_KERNELS[kernel], np.arange(400)
    X = rng.normal(size=(600, n_features)) * 4 / np.sqrt(n_features) + offset
    X = np.abs(X) if kernel.traits.nonnegative else X
    model = Expansion(kernel, X[:400], 1, each, 0 * each, rng.normal(size=400))
    errors = np.abs(CpuBackend().evaluator(model, np.float32)(X) - reference.evaluate(model, X))
    rounding = Rounding(kernel, longest_sum(X))
    norms = (np.abs(X - kernel.origin(X[:400])) ** kernel.norm_power).sum(axis=1)
    total = np.linalg.norm(rounding.vector_factors(norms[:400]) * model.term_weights)
    assert (errors.ravel() <= total * rounding.row_factors(norms)).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("C", [1e3, 1e5])
def test_a_fit_with_a_contradiction_is_exact_and_predicts_within_tol(seed, C):
    X, y = with_a_contradiction(seed)
    model = SVC(C=C, device="cpu").fit(X, y)
    assert_exact(model, X, y)
    K = reference.gram(Kernel(RBF, model._gamma), X, X)
    assert_allclose(decision_values(model, X), reference_values(model, K), rtol=0, atol=model.tol)


@pytest.mark.parametrize("seed", range(3))
def test_a_searchs_values_on_rows_near_a_contradiction(seed):
    X, y = with_a_contradiction(seed)
    twins = np.flatnonzero((cdist(X, X) < 0.1).sum(axis=1) == 2)
    X, y = np.r_[X, X[twins] + 0.01], np.r_[y, y[twins]]
    folds = np.arange(len(y)) % 4 * ~np.isin(np.arange(len(y)), twins)
    folds[1500:] = 1
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(4)]
    model = SVC(C=1e5, device="cpu")
    shared = gpusvm.cross_val_predict(model, X, y, cv=splits, method="decision_function")
    alone = model.fit(X[folds != 1], y[folds != 1]).decision_function(X[1500:])
    assert_allclose(shared[1500:], alone, rtol=0, atol=5 * model.tol)


@pytest.mark.usefixtures("stay_sparse")
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "tanimoto", "laplacian", "chi2", "minmax", "matern52"])
@pytest.mark.parametrize("far", [1e19, 3.4e38, -3.4e38, 1e150, 1e200])
def test_a_far_row_gets_the_intercept(device, layout, kernel, far):
    model, rows = model_with_heavy_pairs(ALL_KERNELS[kernel], 1, 1)
    model = Expansion(**{**vars(model), "vectors": layout(model.vectors)})
    rows[:, 2] = abs(far) if model.kernel.traits.nonnegative else far
    values = Predictor(model, np.array([0.5]), 1e-3).apply(layout(rows[:9]), device)
    assert_allclose(values, 0.5, atol=1e-9)


def test_cosine_keeps_the_direction_of_a_row_of_any_length(device):
    model, rows = model_with_heavy_pairs(ALL_KERNELS["cosine"], 1, 1)
    predictor, lengths = Predictor(model, np.zeros(1), 1e-3), np.c_[[1e-100, 1e-25, 1, 1e25, 1e100]]
    expected = reference.evaluate(model, rows[:5])
    assert_allclose(predictor.apply(rows[:5] * lengths, device), expected, atol=1e-3)
    with pytest.raises(ValueError, match="overflow float64"):
        predictor.apply(rows * 1e200, device)


@pytest.mark.parametrize("kernel", ["tanimoto", "minmax", "cosine"])
def test_a_tiny_row_is_told_from_an_empty_one(device, kernel):
    model, rows = model_with_heavy_pairs(ALL_KERNELS[kernel], 1, 1)
    model.vectors[7], rows = 0, np.r_[rows[:3] * 1e-25, 0 * rows[:1]]
    values = Predictor(model, np.zeros(1), 1e-3).apply(rows, device)
    assert_allclose(values, reference.evaluate(model, rows), atol=1e-3)


@pytest.mark.parametrize("method", ["predict", "decision_function", "predict_proba"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_values_that_overflow_float64_become_no_label(device, method, n_classes):
    X, y = blobs(60, n_classes=n_classes)
    model = SVC(kernel="poly", probability=True, device=device).fit(X, y)
    X[41] *= 1e120
    with pytest.raises(ValueError, match="overflow float64, first in row 42"):
        getattr(model, method)(X)
    assert_array_equal(model.predict(X[:40]), model.to_sklearn().predict(X[:40]))
