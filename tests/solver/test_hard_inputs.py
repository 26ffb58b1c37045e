"""Inputs on which plain SMO does not end, or ends wrong."""

import gc
import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

import gpusvm
from bench.score import score
from gpusvm import SVC, SVR, LinearSVC
from gpusvm.backends.choice import open_backend
from gpusvm.backends.protocol import Product
from gpusvm.core.data import as_dense
from gpusvm.core.kernel import PRECOMPUTED, Kernel
from tests.support import NAMES, assert_exact, blobs, documents


@pytest.fixture
def stall_early(monkeypatch, device):
    """The steps that show a stall take a GPU a moment, and the emulator a minute."""
    if device == "cuda":
        monkeypatch.setattr("gpusvm.solver.solve._LEAST_STEPS", 300)
        monkeypatch.setattr("gpusvm.solver.solve._STEPS_PER_VARIABLE", 1)


def unscaled_table(n_rows, name):
    X, y = blobs(n_rows, 6, separation=1)
    target = X @ np.arange(6.0) + y + np.sin(9 * X[:, 0]) if name.endswith("SVR") else y
    return (X + 3) * np.logspace(-1, 3, 6), target


@pytest.mark.usefixtures("stall_early")
def test_unscaled_breast_cancer(device):
    X, y = load_breast_cancer(return_X_y=True)
    assert_exact(SVC(kernel="linear", C=100, device=device).fit(X, y), X, y)


@pytest.mark.usefixtures("stall_early", "small_working_set")
@pytest.mark.parametrize("name", NAMES[:4])
@pytest.mark.parametrize(
    "params", [{"kernel": "linear"}, {"kernel": "poly", "degree": 2, "gamma": 1e-4}]
)
def test_unscaled_tables(device, name, params):
    X, y = unscaled_table(3000 if device == "cpu" else 200, name)
    assert_exact(getattr(gpusvm, name)(device=device, **params).fit(X, y), X, y)


@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVR"])
def test_noisy_data_at_a_huge_C(name):
    X, y = blobs(2500, 5, separation=0.7)
    X = X.astype(np.float32)
    assert_exact(getattr(gpusvm, name)(C=1e5, gamma=1e-3).fit(X, y), X, y)


@pytest.mark.usefixtures("stall_early")
@pytest.mark.parametrize(
    ("X", "y", "params"),
    [
        (np.array([[1.0, 99999], [2, 99999]]), np.array([0, 1]), {"degree": 2, "gamma": "auto"}),
        (*load_iris(return_X_y=True), {"degree": 7, "gamma": 4000}),
    ],
)
def test_kernel_values_too_large_for_float64_give_a_usable_model(device, X, y, params):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model = SVC(kernel="poly", device=device, **params).fit(X, y)
    assert model.kkt_gap_ <= 2e-3 or "float64 rounding" in str(caught[0].message)
    assert np.isfinite(model.decision_function(X)).all()
    assert model.score(X, y) >= 0.9


@pytest.mark.usefixtures("stall_early")
@pytest.mark.filterwarnings("ignore:Solver stopped at a KKT gap")
def test_a_raw_table_at_the_floor_of_float64_still_gets_its_best_model(device):
    X, y = blobs(3000 if device == "cpu" else 300, 4)
    y = X @ np.arange(4.0) + y
    raw = SVR(kernel="linear", C=100, device=device).fit(far := (X + 3) * [1, 1e3, 1e6, 1e6], y)
    assert raw.score(far, y) > SVR(kernel="linear").fit(X, y).score(X, y) - 0.01


@pytest.mark.parametrize("kernel", ["sigmoid", "precomputed"])
def test_an_indefinite_kernel_ends_at_a_kkt_point(device, kernel):
    X, y = blobs(120, 120)
    X = X + X.T if kernel == "precomputed" else X
    assert_exact(SVC(kernel=kernel, gamma=0.3, coef0=-1, C=10, device=device).fit(X, y), X, y)


@pytest.mark.usefixtures("stay_sparse")
@pytest.mark.parametrize("distance", [1e4, 1e9])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_clusters_so_far_apart_that_distances_cancel(device, distance, is_sparse):
    X, y = blobs(200, 3)
    X[::2] += distance
    X = np.hstack([X, documents(200, 90)[0].toarray()])
    K = np.exp(-cdist(X, X, "sqeuclidean"))
    X = sparse.csr_array(X) if is_sparse else X
    model = SVC(gamma=1.0, C=100, device=device).fit(X, y)
    assert score("SVC", {"kernel": "precomputed", "C": 100}, model, K, y).gap <= 2e-3
    expected = K[:, model.support_] @ as_dense(model.dual_coef_)[0] + model.intercept_
    assert_allclose(model.decision_function(X), expected, atol=1e-5)


def test_a_power_that_overflows_float32_is_taken_in_float64(device):
    X, y = blobs(60, 380)
    model = SVC(kernel="poly", degree=30, gamma=0.1, device=device).fit(
        X := X.astype(np.float32), y
    )
    assert_exact(model, X, y)


@pytest.mark.usefixtures("stall_early")
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_hard_margin_that_does_not_exist(device, kernel):
    X, y = blobs(60, 2, separation=0.3)
    X[1], y[1] = X[0], 1 - y[0]
    with pytest.warns(ConvergenceWarning, match="No hard margin"):
        SVC(C=np.inf, kernel=kernel, device=device).fit(X, y)


@pytest.mark.parametrize("make", [SVC, LinearSVC])
@pytest.mark.parametrize("y", [np.arange(47_000), np.arange(47_000) / 7])
def test_regression_targets_are_sent_to_svr(make, y):
    with pytest.raises(ValueError, match="use SVR"):
        make().fit(np.zeros((47_000, 1)), y)


def test_input_past_the_limits_is_refused_before_it_is_read():
    with pytest.raises(ValueError, match="the limit is 1,073,741,823 x"):
        SVC().fit(np.broadcast_to(0.0, (2**30, 50)), np.broadcast_to(0, 2**30))
    with pytest.raises(ValueError, match="the limit is"):
        SVC().fit(sparse.csr_array((2, 2**31)), [0, 1])


def test_a_fit_that_the_host_has_no_room_for_is_refused(monkeypatch):
    monkeypatch.setattr("gpusvm.runtime.memory.available_bytes", lambda: 1000)
    with pytest.raises(MemoryError, match="needs 140,000,000 bytes of memory, and 1,000 are"):
        SVC(device="cpu").fit(np.zeros((100_000, 100), np.float32), np.arange(100_000) % 2)


def test_a_model_of_many_classes_that_has_no_room_is_refused_before_any_pair(monkeypatch):
    monkeypatch.setattr("gpusvm.runtime.memory.available_bytes", lambda: 20 << 30)
    monkeypatch.setattr("gpusvm.solver.solve.Solver.solve", None)
    with pytest.raises(MemoryError, match=r"4,000 classes on 1,000,000 rows needs [\d,]+ bytes"):
        SVC(device="cpu").fit(np.zeros((10**6, 1)), np.arange(10**6) % 4000)


def test_a_model_that_turns_out_too_large_is_refused_after_its_first_pairs(monkeypatch):
    monkeypatch.setattr("gpusvm.runtime.memory.available_bytes", lambda: 60 << 20)
    monkeypatch.setattr("gpusvm.training.pairs.VARIABLES_PER_BATCH", 10_000)
    X, y = np.random.default_rng(0).normal(size=(10_000, 2)), np.arange(10_000) % 100
    with pytest.raises(MemoryError, match="100 classes"):  # nearly all rows become vectors
        SVC(device="cpu").fit(X, y)
    apart = X + 30 * y[:, None]
    assert SVC(device="cpu", kernel="linear").fit(apart, y).score(apart, y) == 1


def test_other_results_that_have_no_room_are_refused(monkeypatch):
    X, y = blobs(300, 3, n_classes=100)
    model = SVC(device="cpu", decision_function_shape="ovo").fit(X, y)
    monkeypatch.setattr("gpusvm.runtime.memory.available_bytes", lambda: 60 << 20)
    with pytest.raises(MemoryError, match="The prediction needs"):
        model.decision_function(np.zeros((10_000, 3)))
    wide = sparse.random(300, 200_000, 0.004, format="csr", random_state=np.random.default_rng(0))
    with pytest.raises(MemoryError, match="100 x 200,000 coefficients"):
        LinearSVC(device="cpu").fit(wide, y)


@pytest.mark.parametrize("n_rows", [1000, 2500, 4000])
def test_a_nu_with_no_margin_is_given_up_early(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 2))
    y = rng.logistic(size=n_rows) < X[:, 0]  # a third of the labels cannot be predicted
    with pytest.warns(ConvergenceWarning, match="raise nu above twice the error rate"):
        model = gpusvm.NuSVC(device="cpu").fit(X, y)
    assert model.n_iter_ < 50 * n_rows
    assert_exact(model.set_params(nu=0.8).fit(X, y), X, y)


def test_offsets_past_32_bits():
    n = 46_342
    table = np.zeros((n, n), np.float32)  # only the pages that are touched exist
    table[-1, -2:] = table[-2:, -1] = 3, 5
    last = np.array([n - 2, n - 1], np.int32)
    matrix = open_backend("cpu").kernel_matrix(table, Kernel(PRECOMPUTED), None)
    assert matrix.multiply([Product(last, last, np.ones(2))])[0].tolist() == [3, 8]


@pytest.mark.parametrize("name", ["dual_coef_", "support_vectors_", "intercept_", "n_support_"])
def test_a_damaged_model_does_not_load(name):
    model = SVC().fit(*blobs(60, n_classes=3))
    setattr(model, name, getattr(model, name)[:-1])
    with pytest.raises(ValueError, match="model is damaged"):
        pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize(("n_rows", "n_fits"), [(30, 1000), (2500, 20)])
def test_repeated_fits_leave_nothing_for_the_cycle_collector(n_rows, n_fits):
    X, y = blobs(n_rows, n_classes=3)
    SVC(device="cpu").fit(X, y).predict(X)
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(n_fits):
            SVC(device="cpu").fit(X, y).predict(X)
        # Python's own lists of spare objects grow by about 500 bytes a fit, up to their limit.
        assert tracemalloc.get_traced_memory()[0] < 300_000 + 600 * n_fits
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.host_only
def test_a_search_in_worker_processes():
    X, y = blobs(1500)
    scores = [
        GridSearchCV(SVC(), {"C": [1, 3]}, cv=2, n_jobs=n).fit(X, y).best_score_ for n in (1, 2)
    ]
    assert scores[0] == scores[1]


def test_a_search_leaves_its_table_to_no_cycle():
    X, y = blobs(1500, 100)
    search = gpusvm.GridSearchCV(SVC(device="cpu"), {"C": [1, 2]}, cv=2, refit=False).fit(X, y)
    gc.disable()
    tracemalloc.start()
    try:
        search.fit(X, y)
        assert tracemalloc.get_traced_memory()[0] < 500_000
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_few_wide_vectors_do_not_make_the_test_rows_dense(monkeypatch):
    X, y = documents(8, 100_000)
    model = SVC(device="cpu").fit(X, y)
    expected = svm.SVC().fit(sparse.csr_matrix(X.toarray()), y).decision_function(X.toarray())
    monkeypatch.setattr(sparse.csr_array, "toarray", None)
    assert_allclose(model.decision_function(X), expected, atol=2e-3)
