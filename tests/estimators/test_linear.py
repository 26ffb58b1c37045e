"""The linear models: their passes against the reference, and their fits against LIBLINEAR."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from bench.score import score
from gpusvm import LinearSVC
from gpusvm.backends import reference
from gpusvm.backends.cpu.linear import CpuResiduals
from gpusvm.backends.protocol import LineSearch
from gpusvm.core.data import as_dense
from gpusvm.core.loss import Loss
from tests.support import blobs, documents

LOSSES = [
    ("LinearSVC", {"loss": "squared_hinge"}),
    ("LinearSVC", {"loss": "hinge"}),
    ("LinearSVR", {"loss": "squared_epsilon_insensitive", "epsilon": 0.1}),
    ("LinearSVR", {"loss": "epsilon_insensitive", "epsilon": 0.1}),
]
DATA = {
    "tall": lambda: blobs(700, 6, n_classes=3),
    "square": lambda: blobs(150, 60),
    "wide": lambda: blobs(20, 700),
    "sparse": lambda: documents(120, 900),
    "very wide": lambda: documents(60, 50_000),
}


@pytest.mark.parametrize("shape", ["tall", "square", "sparse"])
@pytest.mark.parametrize(
    "loss",
    [
        Loss(False, True),
        Loss(True, True, 0.0, 0.3),
        Loss(False, False, 0.2),
        Loss(True, False, 0.2, 0.7),
    ],
)
def test_each_pass_matches_the_reference(backend, shape, loss):
    X, y = DATA[shape]()
    A, finished = np.column_stack([as_dense(X), np.full(len(y), 2.0)]), []
    design = backend.linear_design(X, 2.0)

    def take_steps(problem):
        rng = np.random.default_rng(problem)
        targets, costs = np.where(y == problem, 1.0, -1.0), rng.uniform(0, 2, len(y))
        rows, (z, anchors) = design.residuals(targets, costs), np.zeros((2, len(y)))
        for _ in range(2 + problem):
            direction = rng.normal(size=A.shape[1]) / np.sqrt(A.shape[1])
            along = A @ direction
            z = z + 0.4 * along
            beta, curved, losses, gaps = reference.linear_rows(loss, z, targets, anchors)
            # A line on which the objective is least at 0.4.
            line = LineSearch((costs * beta) @ along - 0.4, 1.0, 1e-9)
            assert_allclose((yield rows.search(direction, loss, line)), 0.4)
            pull, total, gap = yield rows.advance(0.4, loss)
            assert_allclose(pull, A.T @ (costs * beta), atol=1e-10)
            assert_allclose((total, gap), (costs @ losses, costs @ gaps), atol=1e-10)
            curvature = A.T @ (A * (costs * curved)[:, None])
            assert_allclose(
                (yield rows.curvature_times(direction)), curvature @ direction, atol=1e-10
            )
            if rows.forms_matrix:
                assert_allclose((yield rows.curvature_matrix()), curvature, atol=1e-10)
            if loss.kinked and problem:
                yield rows.anchor()
                anchors = beta
        finished.append(problem)

    design.run_each(take_steps, 2)
    assert sorted(finished) == [0, 1]


def test_classes_and_their_line_searches_share_each_wait(emulate):
    waits = []
    for n_classes in (2, 8):
        device = emulate()
        model = LinearSVC(device="cuda").fit(*blobs(400, n_classes=n_classes))
        waits.append(sum(event == "download" for event, _ in device.log) / model.n_iter_)
    assert max(waits) <= 4  # the pull, the loss, the Hessian and the step


@pytest.mark.filterwarnings("ignore:Liblinear failed")
@pytest.mark.usefixtures("stay_sparse")
@pytest.mark.parametrize("shape", DATA)
@pytest.mark.parametrize(("name", "params"), LOSSES)
def test_the_objective_is_no_worse_than_liblinears(device, name, params, shape):
    X, y = DATA[shape]()
    if device == "cuda" and shape == "sparse":
        X, y = X[:40], y[:40]  # conjugate gradients are slow to emulate
    X = X.astype(np.float32) if shape == "square" else X
    weights = np.random.default_rng(0).integers(0, 3, len(y))
    params = {**params, "C": 0.3, "intercept_scaling": 2.0, "fit_intercept": shape != "wide"}
    ours = getattr(gpusvm, name)(device=device, **params).fit(X, y, weights)
    if not isinstance(X, np.ndarray):
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    theirs = getattr(svm, name)(random_state=0, **params).fit(X, y, weights)
    mine, its = (score(name, params, model, X, y, weights).objective for model in (ours, theirs))
    assert mine <= its * (1 + (1e-7 if "squared" in params["loss"] else 1e-5))
    assert ours.n_iter_ < ours.max_iter
    assert (ours.coef_.shape, np.shape(ours.intercept_)) == (
        theirs.coef_.shape,
        np.shape(theirs.intercept_),
    )
    assert ours.device_.startswith(device)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("class_weight", ["balanced", {0: 5}])
def test_class_weights_are_liblinears(device, n_classes, class_weight):
    X, y = blobs(200, n_classes=n_classes)
    X, y = X[(y > 0) | (X[:, 0] > 0)], y[(y > 0) | (X[:, 0] > 0)]
    ours = LinearSVC(class_weight=class_weight, device=device).fit(X, y)
    theirs = svm.LinearSVC(class_weight=class_weight, tol=1e-10).fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_unscaled_data_converges(loss):
    X, y = load_breast_cancer(return_X_y=True)
    model = LinearSVC(loss=loss, C=100).fit(X, y)
    assert model.n_iter_ < 200
    assert model.score(X, y) > 0.97


@pytest.mark.parametrize("params", [{"penalty": "l1"}, {"multi_class": "crammer_singer"}])
@pytest.mark.usefixtures("gpu")
@pytest.mark.filterwarnings("ignore:Liblinear failed")
def test_l1_and_crammer_singer_are_scikit_learns(params):
    X, y = blobs(90, n_classes=3)
    params = {**params, "random_state": 0, "C": 0.1}
    ours = LinearSVC(device="cuda", **params).fit(X, y)
    assert ours.device_ == "cpu"
    assert_array_equal(ours.coef_, svm.LinearSVC(**params).fit(X, y).coef_)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_is_refused_even_where_its_weight_is_zero(bad):
    X, y = blobs(30)
    X[:, 0] = 0
    model = LinearSVC().fit(X, y)
    X[7, 0] = bad
    with pytest.raises(ValueError, match="Input X contains"):
        model.predict(X)


@pytest.mark.parametrize("code", [99999, 99999999, -(2**31), 3.4e38])
@pytest.mark.parametrize(("n_codes", "offset", "epsilon"), [(1, 0, 0), (30, 0, 0.1), (1, 20, 0)])
def test_a_missing_value_code_counts_as_any_far_target(device, code, n_codes, offset, epsilon):
    """Past every prediction, a target pulls equally hard however far off it is."""
    X = blobs(300)[0]
    y = X.sum(axis=1) + 0.1 * np.sin(np.arange(300)) + offset
    coded, near = (
        np.r_[np.full(n_codes, each), y[n_codes:]] for each in (code, np.sign(code) * 60)
    )
    ours = gpusvm.LinearSVR(epsilon=epsilon, device=device).fit(X, coded)
    exact = gpusvm.LinearSVR(epsilon=epsilon, tol=1e-7).fit(X, near)
    assert_allclose(ours.predict(X), exact.predict(X), atol=0.02)


def test_targets_that_are_mostly_zero_give_the_zero_model_without_a_warning():
    X, y = blobs(500)[0], np.where(np.arange(500) % 4, 0, np.logspace(0, 8, 500))
    assert_allclose(gpusvm.LinearSVR().fit(X, y).predict(X), 0, atol=1e-2)


def test_a_fit_that_cannot_be_finished_stops_after_a_few_products_a_pass(monkeypatch):
    rng, products, multiply = np.random.default_rng(0), [], CpuResiduals.curvature_times
    X = sparse.random(2000, 2000, 0.006, format="csr", random_state=rng)
    X.data = np.exp(2 * rng.normal(size=X.nnz))
    y = X @ rng.normal(size=2000)
    monkeypatch.setattr(
        CpuResiduals, "curvature_times", lambda *given: products.append(1) or multiply(*given)
    )
    models = gpusvm.LinearSVR(device="cpu"), svm.LinearSVR(random_state=0)
    for model in models:
        with pytest.warns(ConvergenceWarning, match="increase the number of iterations"):
            model.fit(X, y)
    assert len(products) <= 4 * models[0].max_iter
    ours, theirs = (score("LinearSVR", {}, each, X, y).objective for each in models)
    assert ours < theirs
