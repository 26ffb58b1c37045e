"""Fitted models to and from scikit-learn, and on to ONNX."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble, model_selection, svm
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import gpusvm
from gpusvm import from_sklearn, to_sklearn
from tests.support import NAMES, blobs

pytestmark = [pytest.mark.host_only, pytest.mark.filterwarnings("ignore::FutureWarning")]

METHODS = ("predict", "decision_function", "score_samples", "predict_proba")


def product(A, B):
    return (A @ B.T + 1) ** 2


def fitted(library, name, n_classes=3, form=np.asarray, **parameters):
    X, y = blobs(150, n_classes=n_classes)
    model = getattr(library, name)(**parameters)
    y = np.array(["c", "a", "b"])[y] if is_classifier(model) else X[:, 0] + y
    X = form(product(X, X[:100]) if parameters.get("kernel") == "precomputed" else X)
    return model.fit(X[:100], y[:100]), X[100:]


def assert_same_answers(one, other, X):
    for method in METHODS:
        assert hasattr(one, method) == hasattr(other, method)
        if hasattr(one, method):
            ours, theirs = getattr(one, method)(X), getattr(other, method)(X)
            if ours.dtype.kind == "f":  # LIBSVM stops its coupling of probabilities early
                assert_allclose(ours, theirs, atol=6e-3 if method == "predict_proba" else 1e-9)
            else:
                assert_array_equal(ours, theirs)


def assert_converts_both_ways(name, **options):
    model, X = fitted(gpusvm, name, **options)
    stored = pickle.dumps(model.to_sklearn())
    assert b"gpusvm" not in stored
    twin = pickle.loads(stored)
    assert type(twin) is getattr(svm, name)
    assert_same_answers(model, twin, X)
    assert_same_answers(model, from_sklearn(twin), X)

    theirs, X = fitted(svm, name, **options)
    assert set(vars(theirs)) <= set(vars(twin))
    ours = from_sklearn(theirs)
    assert type(ours) is getattr(gpusvm, name)
    assert_same_answers(theirs, pickle.loads(pickle.dumps(ours)), X)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, np.float32])
@pytest.mark.parametrize("name", NAMES)
def test_every_model(name, form):
    options = {"max_iter": 10**5} if name.startswith("Linear") else {}
    assert_converts_both_ways(name, form=form, **options)


@pytest.mark.parametrize("kernel", ["linear", "poly", "sigmoid", "precomputed", product])
@pytest.mark.parametrize("name", ["SVC", "NuSVR"])
def test_every_kernel(name, kernel):
    assert_converts_both_ways(name, kernel=kernel, coef0=0.3, degree=2, C=0.1)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities(n_classes, form):
    assert_converts_both_ways("SVC", n_classes=n_classes, form=form, probability=True)


def test_column_names_and_parameters_travel():
    def frame(X):
        return pd.DataFrame(X, columns=list("abcde"))

    options = {"C": 3.0, "class_weight": {"a": 2}, "break_ties": True}
    assert_converts_both_ways("SVC", form=frame, **options)
    model, X = fitted(gpusvm, "SVC", form=frame, **options)
    assert model.to_sklearn().get_params().items() >= options.items()
    with pytest.raises(ValueError, match="feature names"):
        from_sklearn(model.to_sklearn()).predict(X[X.columns[::-1]])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_several_targets_a_weightless_class_and_no_support_vectors(form):
    X, y = blobs(90, n_classes=3)
    targets, X = X[:, :3] * [1, 0.001, 2], form(X)
    for model in (
        gpusvm.SVR().fit(X, targets),
        gpusvm.SVR(epsilon=9).fit(X, y),
        gpusvm.SVC().fit(X, y, sample_weight=y > 0),
    ):
        assert_same_answers(model, model.to_sklearn(), X)


def test_the_twin_is_the_fitted_model_and_shares_no_arrays():
    model, X = fitted(gpusvm, "SVC", kernel="poly")
    expected = model.set_params(kernel="rbf", degree=5).decision_function(X)
    twin = model.to_sklearn()
    assert_allclose(twin.decision_function(X), expected)
    arrays = [[a for a in vars(m).values() if isinstance(a, np.ndarray)] for m in (model, twin)]
    assert not any(np.shares_memory(a, b) for a in arrays[0] for b in arrays[1])
    clone(twin).fit(*blobs(20))


@pytest.mark.parametrize("name", ["TextbookSVC", "KernelPerceptron"])
def test_the_study_classifiers_become_an_svc(name):
    model, X = fitted(gpusvm, name, gamma=2.0, random_state=0)
    assert type(model.to_sklearn()) is svm.SVC
    assert_same_answers(model, model.to_sklearn(), X)


def test_pipelines():
    X, y = blobs(80)
    theirs = make_pipeline(StandardScaler(), svm.SVC()).fit(X, y)
    ours = from_sklearn(theirs, device="cpu")
    assert (type(theirs[-1]), type(ours[-1]), ours[-1].device) == (svm.SVC, gpusvm.SVC, "cpu")
    assert_same_answers(theirs, to_sklearn(ours), X)


def wholes(svms, Search):
    scaled = make_pipeline(StandardScaler(), svms.SVC())
    members = [("kernel", scaled), ("linear", svms.LinearSVC())]
    return {
        "selector": make_pipeline(SelectFromModel(svms.LinearSVC()), svms.NuSVC()),
        "elimination": RFE(svms.SVC(kernel="linear")),
        "search": Search(scaled, {"svc": [svms.SVC(), svms.NuSVC()], "svc__gamma": [0.1, 1]}),
        "nested search": OneVsRestClassifier(Search(svms.SVC(), {"C": [1, 2]}, cv=2)),
        "random search": model_selection.RandomizedSearchCV(svms.SVR(), {"C": [1, 2]}, n_iter=2),
        "calibrator": CalibratedClassifierCV(scaled, cv=2),
        "frozen": CalibratedClassifierCV(FrozenEstimator(svms.SVC().fit(*blobs(60, n_classes=3)))),
        "bagging": ensemble.BaggingRegressor(svms.NuSVR(), 3, random_state=0),
        "voting": ensemble.VotingClassifier(members),
        "stacking": ensemble.StackingClassifier(members, svms.SVC(), cv=2),
        "target": TransformedTargetRegressor(svms.LinearSVR(max_iter=10**5)),
    }


@pytest.mark.filterwarnings("error::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", wholes(svm, model_selection.GridSearchCV))
def test_every_svm_inside_an_object_is_converted(name):
    X, y = blobs(60, n_classes=3)
    ours = wholes(gpusvm, gpusvm.GridSearchCV)[name].fit(X, y)
    stored = pickle.dumps(to_sklearn(ours))
    assert b"gpusvm" not in stored
    assert b"sklearn.svm" not in pickle.dumps(ours)
    assert_same_answers(ours, twin := pickle.loads(stored), X)
    assert clone(twin).fit(X, y).score(X, y) == pytest.approx(ours.score(X, y), abs=0.05)

    theirs = wholes(svm, model_selection.GridSearchCV)[name].fit(X, y)
    back = from_sklearn(theirs)
    assert b"sklearn.svm" not in pickle.dumps(back)
    assert b"gpusvm" not in pickle.dumps(theirs)
    assert type(back) is type(ours)
    assert_same_answers(theirs, back, X)


def test_a_model_held_twice_stays_one_and_the_rest_is_copied():
    X, y = blobs(60)
    model = gpusvm.SVC().fit(X, y)
    steps = make_pipeline(FunctionTransformer(lambda X: 2 * X), StandardScaler(), svm.SVC()).fit(
        X, y
    )
    twin = to_sklearn({"model": model, "again": (model.predict,), "steps": steps})
    assert type(twin["model"]) is svm.SVC
    assert twin["again"][0].__self__ is twin["model"]
    assert not np.shares_memory(twin["steps"][1].mean_, steps[1].mean_)
    assert_same_answers(steps, twin["steps"], X)


def test_a_subclass_with_its_own_predictions_is_left_as_it_is():
    class Contrary(svm.SVC):
        def predict(self, X):
            return 1 - super().predict(X)

    X, y = blobs(60)
    models = Contrary().fit(X, y), svm.SVC().fit(X, y)
    assert [type(each) for each in from_sklearn(models)] == [Contrary, gpusvm.SVC]
    with pytest.raises(TypeError, match="subclass with its own predictions"):
        from_sklearn(models[0])


def test_a_whole_search_goes_to_onnx():
    skl2onnx, onnxruntime = map(pytest.importorskip, ("skl2onnx", "onnxruntime"))
    onnxruntime.disable_telemetry_events()
    X, y = blobs(60, n_classes=3)
    X, calibrated = X.astype(np.float32), CalibratedClassifierCV(gpusvm.SVC(), cv=2)
    search = gpusvm.GridSearchCV(calibrated, {"estimator__C": [1, 2]}, cv=2)
    model = make_pipeline(StandardScaler(), search).fit(X, y)
    graph = skl2onnx.to_onnx(to_sklearn(model), X[:1]).SerializeToString()
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    assert_array_equal(session.run(None, {"X": X})[0], model.predict(X))


def test_what_cannot_be_converted_is_refused():
    with pytest.raises(NotFittedError):
        to_sklearn(gpusvm.SVC())
    with pytest.raises(NotFittedError):
        from_sklearn(svm.SVR())
    with pytest.raises(TypeError, match=r"not sklearn\.StandardScaler"):
        from_sklearn(StandardScaler())
    with pytest.raises(ValueError, match="no Tanimoto"):
        to_sklearn(fitted(gpusvm, "SVC", kernel="tanimoto")[0])
    with pytest.raises(TypeError, match=r"no counterpart of gpusvm\.MultipleKernelSVC"):
        fitted(gpusvm, "MultipleKernelSVC")[0].to_sklearn()
    X, y = blobs(60, n_classes=3)
    with pytest.raises(ValueError, match="class of weight zero"):
        from_sklearn(svm.SVC().fit(X, y, sample_weight=y > 0))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in NAMES),
        ("SVC", {"n_classes": 2, "kernel": "poly"}),
        ("SVC", {"probability": True}),
        ("SVC", {"form": sparse.csr_matrix}),
    ],
)
def test_onnx_export(name, options):
    skl2onnx, onnxruntime = map(pytest.importorskip, ("skl2onnx", "onnxruntime"))
    onnxruntime.disable_telemetry_events()
    model, X = fitted(gpusvm, name, **options)
    X = sparse.csr_array(X).toarray().astype(np.float32)
    settings = {"zipmap": False} if options.get("probability") else None
    graph = skl2onnx.to_onnx(model.to_sklearn(), X[:1], options=settings).SerializeToString()
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    predicted, *scores = session.run(None, {"X": X})
    if is_classifier(model):
        assert_array_equal(predicted, model.predict(X))
    else:
        assert_allclose(predicted.ravel(), model.predict(X), atol=1e-4)
    if settings:
        assert_allclose(scores[0], model.predict_proba(X), atol=6e-3)
