"""The kernel perceptron."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel

from gpusvm import SVC, KernelPerceptron
from tests.support import KERNELS, blobs, documents

pytestmark = pytest.mark.filterwarnings("ignore:The perceptron was stopped")


def coefficients(model):
    return np.bincount(model.support_, model.dual_coef_[0], model.shape_fit_[0])


@pytest.mark.parametrize("kernel", [*KERNELS, "precomputed", laplacian_kernel])
def test_it_separates_several_classes_alike_on_both_backends(gpu, kernel):
    X, y = blobs(45, n_classes=3, separation=6)
    X = X @ X.T if kernel == "precomputed" else X
    cpu, cuda = (
        KernelPerceptron(kernel=kernel, random_state=0, device=device).fit(X, y)
        for device in ("cpu", "cuda")
    )
    assert (cpu.fit_status_, cpu.score(X, y), cuda.device_[:4]) == (0, 1, "cuda")
    np.testing.assert_array_equal(cpu.dual_coef_, cuda.dual_coef_)
    np.testing.assert_allclose(cpu.decision_function(X), cuda.decision_function(X), atol=1e-9)


def test_each_step_corrects_the_worst_mistake_that_its_pass_has_not():
    X, y = blobs(20, separation=0.3)
    signs, weights = 2 * y - 1, np.random.default_rng(0).uniform(0.5, 2, 20)
    model = KernelPerceptron(kernel="linear", learning_rate=0.3, iterate="last", random_state=0)
    beta, passes = coefficients(model.set_params(max_iter=1).fit(X, y, weights)), 0
    waiting = beta == 0
    for steps in range(2, 40):
        losses = -signs * weights * ((X @ X.T + 1) @ beta)
        if losses[waiting].max(initial=-1) < 0:
            waiting[:], passes = True, passes + 1
        worst = np.where(waiting, losses, -np.inf).argmax()
        beta[worst] += 0.3 * weights[worst] * signs[worst]
        waiting[worst] = False
        model.set_params(max_iter=steps).fit(X, y, weights)
        np.testing.assert_allclose([*coefficients(model), *model.intercept_], [*beta, beta.sum()])
    assert passes > 0


def test_the_seed_settles_the_ties():
    X, y = blobs(60)
    first, again, other = (
        coefficients(KernelPerceptron(random_state=s).fit(X, y)) for s in (1, 1, 2)
    )
    assert first.tolist() == again.tolist() != other.tolist()


def test_the_best_iterate_is_the_peak_of_the_oscillating_last_one():
    X, y = blobs(200, 2, separation=1)
    options = {"kernel": "linear", "max_iter": 20, "random_state": 0, "history": True}
    with pytest.warns(ConvergenceWarning, match="max_iter=20"):
        best = KernelPerceptron(**options).fit(X, y)
    scores = KernelPerceptron(iterate="last", **options).fit(X, y).history_["train_score"]
    assert (np.diff(scores) < 0).any()
    np.testing.assert_array_equal(best.history_["train_score"], np.maximum.accumulate(scores))


def test_equal_rows_with_opposite_labels_do_not_stop_it_learning():
    X, y = blobs(200)
    X[1], y[1] = X[0], 1 - y[0]
    assert KernelPerceptron(gamma=1, max_iter=1000, random_state=0).fit(X, y).score(X, y) > 0.98


def test_weights_decide_a_conflict_and_weightless_rows_take_no_part():
    X, y = [[0.0], [0.0], [5.0], [9.0]], [0, 1, 0, 1]
    for weights, expected in (([1, 3, 1, 0], 1), ([3, 1, 0, 1], 0)):
        model = KernelPerceptron(max_iter=50, random_state=0).fit(X, y, weights)
        assert model.predict([[0]]) == expected
        assert weights.index(0) not in model.support_


def test_sparse_rows_and_a_tiny_cache_change_nothing(stay_sparse):
    X, y = documents(80)
    dense = KernelPerceptron(random_state=0, max_iter=200).fit(X.toarray(), y)
    model = KernelPerceptron(random_state=0, max_iter=200, cache_size=1e-3).fit(X, y)
    np.testing.assert_allclose(
        model.decision_function(X), dense.decision_function(X.toarray()), atol=1e-9
    )


def test_a_hundred_rows_of_categories_are_enough():
    rng = np.random.default_rng(0)
    y, leanings = np.arange(1500) % 2, rng.dirichlet(np.ones(5), (2, 22))
    categories = (rng.random((1500, 22, 1)) > leanings[y].cumsum(axis=2)[..., :-1]).sum(axis=2)
    X = np.eye(5)[categories].reshape(1500, -1)
    for model, least in ((KernelPerceptron(random_state=0), 0.925), (SVC(), 0.943)):
        draws = (rng.permutation(1500) for _ in range(7))
        scores = [model.fit(X[p[:100]], y[p[:100]]).score(X[p[100:]], y[p[100:]]) for p in draws]
        assert np.median(scores) >= least
