"""What callers pass in: other layouts give the same model, and bad input a clear error."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context, svm
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import gpusvm
from gpusvm import SVC
from gpusvm.core.data import Measures
from tests.support import NAMES, blobs

X, y = blobs(40, 3)


def with_value(value):
    changed = X.copy()
    changed[3, 1] = value
    return changed


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


MISUSES = {
    "NaN": lambda SVC: SVC().fit(with_value(np.nan), y),
    "infinity": lambda SVC: SVC().fit(with_value(np.inf).astype(float), y),
    "NaN label": lambda SVC: SVC().fit(X, np.where(y, np.nan, 1)),
    "one class": lambda SVC: SVC().fit(X, 0 * y),
    "continuous labels": lambda SVC: SVC().fit(X, X[:, 0]),
    "no labels": lambda SVC: SVC().fit(X, None),
    "1-D X": lambda SVC: SVC().fit(X[:, 0], y),
    "3-D X": lambda SVC: SVC().fit(X[:, :, None], y),
    "2-D y": lambda SVC: SVC().fit(X, np.c_[y, y]),
    "no rows": lambda SVC: SVC().fit(X[:0], y[:0]),
    "no features": lambda SVC: SVC().fit(X[:, :0], y),
    "short y": lambda SVC: SVC().fit(X, y[1:]),
    "short weights": lambda SVC: SVC().fit(X, y, np.ones(3)),
    "no weight": lambda SVC: SVC().fit(X, y, np.zeros(40)),
    "one weighted class": lambda SVC: SVC().fit(X, y, y),
    "text": lambda SVC: SVC().fit([["a"], ["b"]], [0, 1]),
    "negative C": lambda SVC: SVC(C=-1).fit(X, y),
    "zero tol": lambda SVC: SVC(tol=0).fit(X, y),
    "negative degree": lambda SVC: SVC(degree=-1).fit(X, y),
    "bad max_iter": lambda SVC: SVC(max_iter=-2).fit(X, y),
    "unfitted": lambda SVC: SVC().predict(X),
    "narrow test rows": lambda SVC: SVC().fit(X, y).predict(X[:, :2]),
    "NaN test rows": lambda SVC: SVC().fit(X, y).decision_function(with_value(np.nan)),
    "ovo ties": lambda SVC: (
        SVC(break_ties=True, decision_function_shape="ovo").fit(X, y).predict(X)
    ),
}


@pytest.mark.parametrize("misuse", MISUSES.values(), ids=MISUSES)
def test_misuse_gets_scikit_learns_error(misuse):
    errors = []
    for estimator in (SVC, svm.SVC):
        with pytest.raises((ValueError, TypeError)) as caught:
            misuse(estimator)
        errors.append((caught.type, str(caught.value).splitlines()[0].strip()))
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kernel", "cubic"),
        ("gamma", "large"),
        ("cache_size", 0),
        ("cache_size", "big"),
        ("device", "gpu"),
        ("device", "cuda:x"),
        ("device", 0),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"The '{name}' parameter of SVC must be"):
        SVC(**{name: value}).fit(X, y)


@pytest.mark.parametrize("offset", [0, 1e7])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gamma_scale_is_exact(offset, dtype):
    A = (blobs(3000, 7)[0] + offset).astype(dtype)
    assert Measures(A).variance() == pytest.approx(A.astype(float).var(), rel=1e-12)
    assert Measures(np.full((9, 3), 0.1, dtype)).variance() < 1e-40


def test_a_failed_fit_leaves_no_model():
    model = SVC()
    with pytest.raises(ValueError, match="number of classes"):
        model.fit(X, 0 * y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda A: np.repeat(A, 2, axis=1)[:, ::2],
        lambda A: A.astype(np.int16),
        lambda A: A.astype(">f8"),
        read_only,
        pd.DataFrame,
        np.ndarray.tolist,
    ],
)
def test_any_layout_gives_the_same_model(device, convert):
    whole = np.round(4 * X)
    clean, other = SVC(device=device).fit(whole, y), SVC(device=device).fit(convert(whole), y)
    assert_array_equal(other.decision_function(convert(whole)), clean.decision_function(whole))


@pytest.mark.parametrize("name", NAMES)
def test_the_parameters_are_scikit_learns(name):
    ours, theirs = getattr(gpusvm, name)().get_params(), getattr(svm, name)().get_params()
    changed = {
        key: value
        for key, value in {"cache_size": "auto", "probability": False}.items()
        if key in theirs
    }
    off = {name: value for name, value in ours.items() if name not in theirs and not value}
    assert set(off) <= {"warm_start", "history", "checkpoint"}
    assert ours == {**theirs, **changed, **off, "device": "auto"}


@pytest.mark.parametrize("name", NAMES)
def test_a_failed_refit_leaves_the_old_model_whole(name):
    model = getattr(gpusvm, name)().fit(X, y)
    expected = model.predict(X)
    with pytest.raises(ValueError, match="sample_weight contains NaN"):
        model.fit(X[:, :2], 1 - y, np.full(len(y), np.nan))
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("name", NAMES)
def test_feature_names_are_kept_and_checked(name):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = getattr(gpusvm, name)().fit(frame, y)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[["b", "a", "c"]])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)


@pytest.mark.parametrize("name", NAMES)
def test_weights_are_routed_through_a_pipeline(name):
    weights, make = np.linspace(0.5, 1, len(y)), getattr(gpusvm, name)
    with config_context(enable_metadata_routing=True):
        piped = make_pipeline(make().set_fit_request(sample_weight=True))
        piped.fit(X, y, sample_weight=weights)
    assert_array_equal(piped[0].intercept_, make().fit(X, y, weights).intercept_)
    assert (piped[0].intercept_ != make().fit(X, y).intercept_).all()
