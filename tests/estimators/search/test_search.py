"""The shared-kernel search gives what scikit-learn's own loop gives over the same estimator."""

import pickle
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm
from gpusvm import SVC, SVR, GridSearchCV, NuSVC, NuSVR, OneClassSVM
from gpusvm.backends.cpu.values import KernelValues
from gpusvm.estimators.search import shared_fits, validation
from gpusvm.estimators.search.units import Plan, shares
from tests.support import assert_exact, blobs, documents

TIGHT = {"tol": 1e-7}
GRID = {"C": [10, 0.1, 1], "gamma": ["scale", 0.003]}


def assert_same_search(estimator, grid, X, y, atol=1e-5, fit=None, **options):
    ours, plain = (
        search(estimator, grid, **{"cv": 3, **options}).fit(X, y, **(fit or {}))
        for search in (GridSearchCV, model_selection.GridSearchCV)
    )
    assert list(ours.cv_results_) == list(plain.cv_results_)
    for name, values in plain.cv_results_.items():
        if name.startswith("split"):
            assert_allclose(ours.cv_results_[name], values, atol=atol, err_msg=name)
    public = [{name for name in vars(each) if name[0] != "_"} for each in (ours, plain)]
    assert public[0] == public[1]
    return ours, plain


@pytest.fixture
def batches(monkeypatch):
    """The fits of each batch that the search solves."""
    seen, real = [], shared_fits.train_together

    def recording(solver, runs):
        seen.append(real(solver, runs))
        return seen[-1]

    monkeypatch.setattr(shared_fits, "train_together", recording)
    return seen


@pytest.fixture
def all_shared(monkeypatch):
    """A fault in the shared fits would otherwise show only as a slower search."""
    for owner, name in ((Plan, "run_alone"), (validation, "_ask_alone")):
        monkeypatch.setattr(owner, name, lambda *_: pytest.fail("A fit was not shared."))
    monkeypatch.setattr(
        "gpusvm.estimators.search.grid.shares",
        lambda *given: shares(*given) or pytest.fail("The search was an ordinary one."),
    )


@pytest.mark.parametrize("n_features", [5, 120])
@pytest.mark.usefixtures("all_shared")
def test_classes_with_text_labels_and_balanced_weights(device, batches, n_features):
    X, y = blobs(90, n_features, n_classes=3)
    X[:30] *= 3  # so that each fold has its own gamma
    labels = np.array(["b", "c", "a"])[y * (np.arange(90) % 5 > 0)]
    model = SVC(class_weight="balanced", device=device, **TIGHT)
    ours, plain = assert_same_search(model, GRID, X, labels, return_train_score=True)
    assert ours.best_params_ == plain.best_params_
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), plain.predict(X))
    assert sum(map(len, batches)) == 18 > len(batches)


@pytest.mark.parametrize(
    ("model", "grid", "scoring"),
    [
        (SVC(), {"kernel": ["linear", "poly", "rbf", "tanimoto"], "C": [0.1, 1]}, "roc_auc"),
        (SVC(probability=True, random_state=0), {"C": [1, 2]}, "neg_log_loss"),
        (SVC(max_iter=10**6), {"C": [1, 2], "class_weight": [None, {0: 3}]}, "f1"),
        (NuSVC(), {"nu": [0.3, 0.6], "gamma": ["auto", 0.02]}, "average_precision"),
        (SVR(), {"C": [0.1, 3], "epsilon": [0.01, 0.3]}, None),
        (NuSVR(), {"C": [0.1, 3], "nu": [0.2, 0.7]}, "neg_mean_absolute_error"),
        (OneClassSVM(), {"nu": [0.2, 0.7]}, lambda model, X, y: model.score_samples(X).mean()),
    ],
)
@pytest.mark.usefixtures("all_shared")
def test_each_model_and_scorer(batches, model, grid, scoring):
    X, y = blobs(150, 130)
    atol = 0.02 if scoring == "neg_log_loss" else 1e-5  # calibration folds are solved roughly
    assert_same_search(model.set_params(**TIGHT), grid, X, y, atol, scoring=scoring)
    assert batches


@pytest.mark.parametrize("cache_size", ["auto", 40])
@pytest.mark.parametrize(("model", "n_rows"), [(SVC, 6300), (SVR, 3200)])
@pytest.mark.usefixtures("all_shared")
def test_problems_of_many_rounds_with_and_without_room_for_the_table(model, n_rows, cache_size):
    X, y = blobs(n_rows, 100, separation=2.5)
    grid, X = {"C": [0.5, 2], "gamma": [0.002, 0.004]}, X.astype(np.float32)
    scoring = "roc_auc" if model is SVC else "r2"
    ours, _ = assert_same_search(model(cache_size=cache_size), grid, X, y, 3e-4, scoring=scoring)
    again = GridSearchCV(ours.estimator, grid, cv=3, scoring=scoring, refit=False).fit(X, y)
    assert_array_equal(again.cv_results_["mean_test_score"], ours.cv_results_["mean_test_score"])


@pytest.mark.usefixtures("all_shared")
def test_memory_stays_within_the_cache_size():
    X, y = blobs(5000, 100, separation=2.5)
    search = GridSearchCV(SVC(cache_size=20, device="cpu"), {"C": [1, 2]}, cv=3, refit=False)
    search.fit(X, y)
    tracemalloc.start()
    try:
        search.fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20 + 4 * X.nbytes  # the table is 100 MB
    finally:
        tracemalloc.stop()


def test_each_inner_product_is_computed_once(monkeypatch):
    computed, real = [], KernelValues.store_square
    monkeypatch.setattr(KernelValues, "store", None)
    monkeypatch.setattr(
        KernelValues,
        "store_square",
        lambda self, rows, out: (computed.append(len(rows)), real(self, rows, out)),
    )
    GridSearchCV(SVC(device="cpu"), GRID, refit=False).fit(*blobs(300, 150, n_classes=3))
    assert computed == [300]


def test_a_fit_starts_from_the_last_C(batches):
    X, y = blobs(200, 150, n_classes=12)
    GridSearchCV(SVC(gamma=0.01, device="cpu"), {"C": [1e4, 1e3]}, refit=False).fit(X, y)
    first, second = (sum(fit.steps.sum() for fit in fits) for fits in batches)
    assert second < first / 5


@pytest.mark.usefixtures("all_shared")
def test_a_scoring_function_gets_whole_models_and_the_callers_rows():
    X, y = blobs(120, 110, n_classes=3)
    frame = pd.DataFrame(X, columns=[f"x{k}" for k in range(110)])

    def scorer(model, rows, labels):
        train = frame.index.difference(rows.index)
        assert_exact(model, X[train], y[train])
        assert_array_equal(model.support_vectors_, X[train][model.support_])
        return {"right": model.score(rows, labels), "vectors": len(model.support_)}

    ours, _ = assert_same_search(
        SVC(**TIGHT), GRID, frame, pd.Series(y), scoring=scorer, refit="right", cv=KFold(3)
    )
    assert list(ours.feature_names_in_) == list(frame)


@pytest.mark.parametrize(
    "cv",
    [
        GroupKFold(3),
        ShuffleSplit(2, train_size=0.5, random_state=0),
        TimeSeriesSplit(2),
        [(np.r_[0:60, 0:20], np.arange(50, 90))],
        [(np.arange(90) < 60, list(range(-30, 0)))],
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.usefixtures("all_shared")
def test_splitters_groups_and_weights(cv):
    X, y = blobs(90, 110)
    fit = {"groups": np.arange(90) % 7, "sample_weight": np.arange(90) % 4}
    options = {"scoring": ["roc_auc", "accuracy"], "refit": lambda results: 2, "cv": cv}
    assert assert_same_search(SVC(**TIGHT), GRID, X, y, fit=fit, **options)[0].best_index_ == 2


@pytest.mark.usefixtures("stay_sparse")
@pytest.mark.usefixtures("all_shared")
def test_sparse_rows(device):
    assert_same_search(SVC(device=device, **TIGHT), GRID, *documents(90), scoring="roc_auc")


@pytest.mark.usefixtures("all_shared")
def test_several_targets():
    X, _ = blobs(90, 110)
    assert_same_search(SVR(**TIGHT), GRID, X, X[:, :3] + X[:, 3:6])


class CountingSelector(SelectKBest):
    sizes = []  # noqa: RUF012

    def fit(self, X, y):
        self.sizes.append(len(X))
        return super().fit(X, y)


@pytest.mark.parametrize("scoring", [None, lambda model, X, y: model[0].k + model.score(X, y)])
@pytest.mark.usefixtures("all_shared")
def test_a_pipeline_fits_its_earlier_steps_once_a_fold(scoring):
    X, y = blobs(90, 300, separation=1e-9)  # selecting on all rows would find a signal
    pipeline = Pipeline([("pick", CountingSelector()), ("svm", SVC())])
    grid = {"pick__k": [5, 10], "svm": [SVC(**TIGHT), SVC(kernel="linear")], "svm__C": [1, 2]}
    fit = {"svm__sample_weight": np.arange(90) % 3 + 1}
    ours, _ = assert_same_search(pipeline, grid, X, y, fit=fit, scoring=scoring)
    CountingSelector.sizes.clear()
    ours.fit(X, y)
    assert CountingSelector.sizes == [60] * 6 + [90]


@pytest.mark.host_only
@pytest.mark.parametrize(("n_jobs", "streams"), [(None, True), (2, True), (2, False)])
@pytest.mark.usefixtures("all_shared")
def test_text_in_a_pipeline(n_jobs, streams, monkeypatch):
    monkeypatch.setattr(joblib.parallel.ThreadingBackend, "supports_return_generator", streams)
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    texts = [" ".join(f"w{k}" for k in rng.integers(20, size=9) + 4 * label) for label in y]
    pipeline = make_pipeline(TfidfVectorizer(), SVC(**TIGHT))
    with joblib.parallel_config("threading"):
        assert_same_search(pipeline, {"svc__C": [0.1, 5]}, texts, list(y), n_jobs=n_jobs)


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (LogisticRegression(), {"C": [1, 2]}),
        (SVC(kernel="precomputed"), {"C": [1, 2]}),
        (make_pipeline(StandardScaler(), SVC()), {"svc": [SVC(), LogisticRegression()]}),
    ],
)
def test_what_cannot_be_shared_is_an_ordinary_search(batches, estimator, grid):
    X, y = blobs(60)
    assert_same_search(estimator, grid, X @ X.T, y)
    assert not batches


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
@pytest.mark.parametrize(
    ("model", "grid", "cause"),
    [
        (SVC(), {"C": [1, -1]}, "'C' parameter"),
        (SVC(kernel="poly", gamma=9.0), {"degree": [1, 500]}, "overflows"),
        (NuSVC(), {"nu": [0.2, 0.99]}, "infeasible"),
    ],
)
def test_a_bad_candidate_does_not_end_the_search(model, grid, cause):
    X, y = blobs(90)
    y[:20] = 0
    with pytest.warns(FitFailedWarning, match=cause):
        search = GridSearchCV(model, grid).fit(X, y)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, True]
    with pytest.raises(ValueError, match=cause):
        GridSearchCV(model, grid, error_score="raise").fit(X, y)


@pytest.mark.parametrize(
    ("change", "cause"), [(np.nan, "contains NaN"), (0.0, "required positional argument: 'y'")]
)
def test_bad_input_is_named(change, cause):
    X, y = blobs(30)
    with pytest.raises(ValueError, match=cause):
        GridSearchCV(SVC(), {"C": [1]}).fit(X + change, y if change else None)


@pytest.mark.filterwarnings("ignore:Solver terminated early")
@pytest.mark.parametrize(
    "grid",
    [
        {"kernel": ["rbf", "sigmoid"], "gamma": [1.0]},
        {"kernel": ["poly"], "coef0": [1, -1]},
        {"max_iter": [-1, 5]},
    ],
)
def test_only_the_fits_that_depend_on_their_path_run_alone(monkeypatch, grid):
    alone, real = set(), Plan.run_alone
    monkeypatch.setattr(
        Plan, "run_alone", lambda *each: alone.add(each[-1].candidate) or real(*each)
    )
    assert_same_search(SVR(**TIGHT), {"C": [0.1, 3], **grid}, *blobs(90))
    assert alone == {1, 3}


def test_progress(capsys):
    GridSearchCV(SVC(), GRID, verbose=1).fit(*blobs(50))
    assert "30 of 30 fits" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("method", "lone_class"),
    [
        ("predict", False),
        ("decision_function", False),
        ("predict_proba", False),
        ("predict_proba", True),
    ],
)
@pytest.mark.filterwarnings("ignore:Number of classes in training fold")
@pytest.mark.usefixtures("all_shared")
def test_cross_val_predict(device, batches, method, lone_class):
    X, y = blobs(60, 110, n_classes=3)
    y[0] = 3 if lone_class else y[0]
    model = SVC(probability=method == "predict_proba", random_state=0, device=device, **TIGHT)
    options = {"cv": KFold(3, shuffle=True, random_state=0), "method": method}
    options["params"] = {"sample_weight": np.arange(60) % 3 + 1}
    ours, plain = (
        each.cross_val_predict(model, X, y, **options) for each in (gpusvm, model_selection)
    )
    assert_allclose(ours, plain, atol=0.02 if model.probability else 1e-5)
    assert bool(batches) != lone_class


def test_cross_val_predict_needs_a_partition():
    with pytest.raises(ValueError, match="only works for partitions"):
        gpusvm.cross_val_predict(SVR(), *blobs(30), cv=ShuffleSplit(2))


@pytest.mark.parametrize(
    "model", [SVC(kernel="linear"), SVC(), SVR(), make_pipeline(StandardScaler(), SVC())]
)
@pytest.mark.parametrize("groups", [None, np.arange(40) % 4])
@pytest.mark.usefixtures("all_shared")
def test_permutations(model, groups):
    X, y = blobs(40, 400, separation=4)
    model = model.set_params(**TIGHT) if hasattr(model, "tol") else model
    options = {"groups": groups, "cv": 2 if groups is None else GroupKFold(2), "n_permutations": 9}
    ours, plain = (
        each.permutation_test_score(model, X, y, **options) for each in (gpusvm, model_selection)
    )
    for mine, theirs in zip(ours, plain, strict=True):
        assert_allclose(mine, theirs, atol=1e-5)
