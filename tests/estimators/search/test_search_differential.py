"""Random searches, shared and by scikit-learn's loop, must agree on scores, failures and errors."""

import re
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import model_selection
from sklearn.base import BaseEstimator, TransformerMixin, is_classifier, is_regressor
from sklearn.decomposition import PCA, KernelPCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.metrics import make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    MaxAbsScaler,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
)

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.estimators.search.units import Plan
from tests.support import blobs

pytestmark = pytest.mark.host_only

N_ROWS = 60
# Scores by rank would not do, since the free vectors tie.
MARGIN = make_scorer(lambda y, values: (y @ values).mean(), response_method="decision_function")
KERNELS = [
    {"kernel": ["rbf"], "gamma": ["scale", 0.3]},
    {"kernel": ["linear", "tanimoto"]},
    {"kernel": ["poly"], "degree": [2], "coef0": [1, -1]},
    {"kernel": ["sigmoid", "rbf"], "gamma": [0.5]},
    {"max_iter": [7, 10**6]},
    {"gamma": [0.2, -1]},
]


class Shifter(TransformerMixin, BaseEstimator):
    """It has a fit parameter, and alters only the rows that it is fitted on."""

    def fit(self, X, y=None, shifts=0.0):
        return self

    def fit_transform(self, X, y=None, shifts=0.5):
        return np.asarray(X) + np.reshape(shifts, (-1, 1))

    def transform(self, X):
        return np.asarray(X)


def in_bins(encode):
    return KBinsDiscretizer(6, encode=encode, strategy="uniform")


STEPS = [
    lambda: ["passthrough"],
    lambda: [StandardScaler(), None],
    lambda: [StandardScaler().set_output(transform="pandas")],
    lambda: [StandardScaler(copy=False)],
    lambda: [SimpleImputer(), PCA(3)],
    lambda: [SelectKBest(f_regression, k=2)],
    lambda: [Shifter()],
    lambda: [FunctionTransformer(sparse.csr_array), MaxAbsScaler()],
    lambda: [FunctionTransformer(lambda X: X if len(X) > 25 else sparse.csr_array(X))],
    lambda: [FunctionTransformer(lambda X: X[1:] if len(X) < 25 else X)],
    lambda: [in_bins("ordinal"), TargetEncoder(target_type="continuous", cv=KFold(3))],
    lambda: [in_bins("onehot")],
    lambda: [FunctionTransformer(np.round), OneHotEncoder()],  # a fold may hold out a category
    lambda: [KernelPCA(3, kernel="precomputed", eigen_solver="dense")],
]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def mean_response(model, X, y=None):
    """A user's own scorer, which unlike accuracy shows any change in the model."""
    respond = model.predict if is_regressor(model) else model.decision_function
    return float(np.abs(respond(X)).mean())


def random_model(rng):
    kind = pick(rng, SVC, SVC, NuSVC, SVR, NuSVR, OneClassSVM)
    model = kind(tol=1e-8)
    path = {"C": [0.3, 3]} if hasattr(model, "C") else {"nu": [0.55, 0.7]}
    if is_classifier(model):
        model.class_weight = pick(rng, None, "balanced", {1: 2})
        model.decision_function_shape = "ovo"
    return model, path | pick(rng, *KERNELS)


def random_data(rng, model):
    X, y = blobs(N_ROWS, 4, n_classes=pick(rng, 2, 2, 3), seed=rng.integers(1000))
    y = y + 1 if is_classifier(model) else X[:, 0] - X[:, 1] ** 2 + y
    X[0, 0] = pick(rng, np.nan, 1e200, *[X[0, 0]] * 10)
    weights = pick(rng, None, None, 2.0, *[rng.integers(4, size=N_ROWS)] * 3, np.ones(N_ROWS + 1))
    return X, y, weights


def random_cv(rng):
    return pick(
        rng,
        3,
        KFold(3, shuffle=True, random_state=0),
        ShuffleSplit(2, train_size=0.6, test_size=0.3, random_state=0),
        TimeSeriesSplit(2),
        [(np.r_[1:40, 5:15], np.arange(30, 50))],
    )


def random_search(rng):
    """The arguments of the search, and those of its fit."""
    model, grid = random_model(rng)
    X, y, weights = random_data(rng, model)
    params = {} if weights is None else {"sample_weight": weights}
    scoring = [mean_response, {"own": mean_response}]
    if is_classifier(model):
        scoring += [None, MARGIN, MARGIN, {"right": "accuracy", "margin": MARGIN}, "f1"]
    elif is_regressor(model):
        scoring += [None, None, "neg_max_error", ["r2", "neg_mean_squared_log_error"]]
    estimator, steps = model, pick(rng, *STEPS)() if rng.random() < 0.8 else []
    if steps:
        estimator = Pipeline([*((f"s{k}", each) for k, each in enumerate(steps)), ("svm", model)])
        grid, params = ({f"svm__{k}": v for k, v in each.items()} for each in (grid, params))
        if isinstance(steps[0], Shifter):
            params["s0__shifts"] = rng.normal(size=N_ROWS)
        if isinstance(steps[0], KernelPCA):
            X = rbf_kernel(np.nan_to_num(X).clip(-9, 9))
        elif rng.random() < 0.2:
            grid["s0"] = [steps[0], "passthrough"] if not params else [steps[0]]
    if not any(isinstance(each, KernelPCA) for each in steps) and rng.random() < 0.25:
        X = pd.DataFrame(X, columns=list("abcd"), index=rng.permutation(N_ROWS))
    options = {
        "scoring": pick(rng, *scoring),
        "cv": random_cv(rng),
        "return_train_score": rng.random() < 0.6,
        "error_score": pick(rng, np.nan, -7.0, -7.0, "raise"),
        "refit": False,
    }
    return (estimator, grid), options, (X, y), params


def result_of(action):
    """What it returns or how it fails, and the kinds of warning on the way."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = action()
        except Exception as error:
            # scikit-learn's functions put their own name in the errors about parameters.
            result = (
                type(error),
                re.sub(r"parameter of \w+", "", str(error).strip().splitlines()[0]),
            )
    return result, {each.category for each in caught} - {RuntimeWarning}


def assert_same(ours, plain):
    (ours, our_warnings), (plain, plain_warnings) = result_of(ours), result_of(plain)
    assert type(ours) is type(plain), (ours, plain)
    if isinstance(plain, dict):
        assert list(ours) == list(plain)
        for name in plain:
            assert_allclose(ours[name], plain[name], rtol=1e-5, atol=1e-5, err_msg=name)
    else:
        assert ours == plain, (ours, plain)
    assert our_warnings == plain_warnings


def search_scores(library, seed):
    arguments, options, data, params = random_search(np.random.default_rng(seed))
    results = library.GridSearchCV(*arguments, **options).fit(*data, **params).cv_results_
    return {name: values for name, values in results.items() if name.startswith("split")}


def validation_results(library, seed):
    rng = np.random.default_rng(seed)
    model, grid = random_model(rng)
    model.set_params(**{name: pick(rng, *values) for name, values in grid.items()})
    X, y, weights = random_data(rng, model)
    options = {"cv": random_cv(rng), "params": {"sample_weight": weights}}
    if rng.random() < 0.6:
        method = "predict" if is_regressor(model) else pick(rng, "predict", "decision_function")
        return {method: library.cross_val_predict(model, X, y, method=method, **options)}
    scoring = pick(rng, mean_response, "r2" if is_regressor(model) else "accuracy")
    test = partial(library.permutation_test_score, n_permutations=2, scoring=scoring, **options)
    return dict(zip(("score", "null scores"), test(model, X, y)[:2], strict=True))


@pytest.mark.parametrize("seed", range(70))
def test_a_random_search(seed):
    assert_same(*(partial(search_scores, each, seed) for each in (gpusvm, model_selection)))


@pytest.mark.parametrize("seed", range(60))
def test_random_held_out_predictions_and_permutations(seed):
    assert_same(*(partial(validation_results, each, seed) for each in (gpusvm, model_selection)))


@pytest.mark.parametrize("steps", [STEPS[k] for k in (1, 2, 4, 6, 7, 10, 13)])
@pytest.mark.parametrize("scoring", ["r2", mean_response])
def test_such_pipelines_are_still_shared(monkeypatch, steps, scoring):
    X, _ = blobs(N_ROWS, 4)
    pipeline = Pipeline([*((f"s{k}", each) for k, each in enumerate(steps())), ("svm", SVR())])
    pipeline.set_params(svm__tol=1e-8)
    X, y = rbf_kernel(X) if isinstance(pipeline[0], KernelPCA) else X, X[:, 0]
    monkeypatch.setattr(Plan, "run_alone", lambda *_: pytest.fail("A fit was not shared."))

    def scores(library):
        options = {"cv": 2, "scoring": scoring, "return_train_score": True, "refit": False}
        search = library.GridSearchCV(pipeline, {"svm__C": [1, 3]}, **options).fit(X, y)
        return {name: search.cv_results_[f"mean_{name}_score"] for name in ("train", "test")}

    assert_same(partial(scores, gpusvm), partial(scores, model_selection))
