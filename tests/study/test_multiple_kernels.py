"""Learning a combination of kernels."""

import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels

from gpusvm import SVC, MultipleKernelSVC
from gpusvm.runtime import memory
from gpusvm.study import multiple_kernels
from tests.support import blobs, documents

KERNELS = [
    {"kernel": "linear", "columns": [3, 0]},
    {"kernel": "rbf", "gamma": 2},
    {"kernel": "poly", "gamma": 0.3, "degree": 2, "coef0": 1, "columns": slice(1, 3)},
]


def table(entry, A, B):
    options = dict(entry)
    columns, name = options.pop("columns", slice(None)), options.pop("kernel")
    return pairwise_kernels(A[:, columns], B[:, columns], name, **options)


def libsvm(weights, X, y, **options):
    """scikit-learn's model on the combined kernel, its optimal value, and the duality gap."""
    each = np.array([table(entry, X, X) for entry in KERNELS])
    model = svm.SVC(kernel="precomputed", tol=1e-8, **options)
    model.fit(np.tensordot(weights, each, 1), y)
    beta = np.bincount(model.support_, model.dual_coef_[0], len(y))
    q = each @ beta @ beta / 2
    return model, np.abs(beta).sum() - weights @ q, q.max() - weights @ q


def test_the_stated_gap_is_true_and_no_other_weights_do_better():
    X, y = blobs(120)
    model = MultipleKernelSVC(KERNELS, C=2, tol=1e-6).fit(X, y)
    weights = model.kernel_weights_
    assert (weights.sum(), (weights > 0.01).sum()) == (pytest.approx(1), 3)
    _, value, gap = libsvm(weights, X, y, C=2)
    assert -model.dual_objective_ == pytest.approx(value)
    assert model.duality_gap_ == pytest.approx(gap / value, abs=1e-5)
    assert model.duality_gap_ <= model.mkl_tol
    others = np.r_[np.eye(3), np.random.default_rng(0).dirichlet(np.ones(3), 10)]
    assert min(libsvm(other, X, y, C=2)[1] for other in others) >= value - gap


def test_several_classes_get_the_svm_of_the_combined_kernel(device, monkeypatch):
    monkeypatch.setattr(multiple_kernels, "VALUES_PER_CHUNK", 50)
    (X, y), new = blobs(60, n_classes=3), blobs(30, seed=1)[0]
    options = {"class_weight": {0: 2}, "decision_function_shape": "ovo"}
    model = MultipleKernelSVC(KERNELS, tol=1e-5, mkl_tol=0.01, device=device, **options).fit(X, y)
    K = np.tensordot(model.kernel_weights_, [table(entry, new, X) for entry in KERNELS], 1)
    expected = libsvm(model.kernel_weights_, X, y, **options)[0].decision_function(K)
    np.testing.assert_allclose(model.decision_function(new), expected, atol=1e-3)
    assert model.device_.startswith(device)


def test_rows_on_a_gpu_give_the_same_model(to_gpu):
    X, y = blobs(30)
    model, expected = (MultipleKernelSVC(KERNELS, tol=1e-7).fit(rows, y) for rows in (to_gpu(X), X))
    np.testing.assert_allclose(
        model.decision_function(to_gpu(X)), expected.decision_function(X), atol=1e-3
    )


def test_it_finds_the_columns_that_matter_by_name():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 4)), columns=list("abcd"))
    kernels = [{"columns": list(names)} for names in ("ab", "bc", "cd")]
    model = MultipleKernelSVC(kernels).fit(X, X["b"] * X["c"] > 0)
    assert model.kernel_weights_[1] > 0.9
    assert model.score(X, X["b"] * X["c"] > 0) > 0.9


def test_one_kernel_is_svc_also_on_sparse_columns(stay_sparse):
    X, y = documents(80)
    mask, weights = np.arange(X.shape[1]) % 3 > 0, np.arange(80) % 3
    model = MultipleKernelSVC([{"columns": mask}], tol=1e-6).fit(X, y, weights)
    expected = SVC(tol=1e-6).fit(X[:, mask], y, weights).decision_function(X[:, mask])
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)
    assert (model.kernel_weights_.tolist(), model.n_iter_, model.duality_gap_) == ([1], 1, 0)


def test_max_iter_ends_the_fit_with_a_warning():
    with pytest.warns(ConvergenceWarning, match="duality gap of"):
        model = MultipleKernelSVC(KERNELS, max_iter=2).fit(*blobs(60))
    assert (model.n_iter_, model.fit_status_) == (2, 1)


@pytest.mark.parametrize(
    ("kernels", "message"),
    [
        ([], "kernels is empty"),
        (["rbf"], r"kernels\[0\] must be a dict"),
        ([{}, {"gama": 1}], r"kernels\[1\] must be a dict with keys"),
        ([{"gamma": -1}], r"'gamma' parameter of kernels\[0\]"),
        ([{"kernel": "precomputed"}], r"'kernel' parameter of kernels\[0\]"),
        ([{"columns": [5]}], "index 5 is out of bounds"),
        ([{"columns": ["age"]}], "no column 'age'"),
        ([{"columns": []}], "no columns"),
    ],
)
def test_a_bad_kernel_is_refused_by_its_place(kernels, message):
    with pytest.raises(ValueError, match=message):
        MultipleKernelSVC(kernels).fit(*blobs(20))


def test_tables_past_the_memory_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10_000)
    monkeypatch.setattr(memory, "ALWAYS_THERE", 0)
    with pytest.raises(MemoryError, match="needs 12,800 bytes"):
        MultipleKernelSVC(KERNELS).fit(*blobs(20))
