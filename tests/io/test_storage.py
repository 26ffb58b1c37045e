"""gpusvm.save and gpusvm.load."""

import io
import json
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import gpusvm
from gpusvm import load, save
from gpusvm.io.archive import ARCHIVE_VERSION
from tests.command_line import refusal, run, write_data
from tests.support import NAMES, ROOT, blobs

pytestmark = pytest.mark.host_only

EVERY_MODEL = [*NAMES, "TextbookSVC", "KernelPerceptron", "MultipleKernelSVC"]
X, Y = blobs(45, n_classes=3)


def assert_same(one, other):
    assert type(one) is type(other)
    if isinstance(one, BaseEstimator):
        assert_same(one.__getstate__(), other.__getstate__())
    elif isinstance(one, np.random.RandomState):
        assert_same(one.get_state(), other.get_state())
    elif isinstance(one, dict):
        assert_same([*one.items()], [*other.items()])
    elif isinstance(one, list | tuple):
        for pair in zip(one, other, strict=True):
            assert_same(*pair)
    elif sparse.issparse(one):
        assert_same(one.toarray(), other.toarray())
    else:
        assert_array_equal(one, other, strict=True)


def assert_travels(model, rows, name="model"):
    save(model, name)
    back = load(name)
    assert_same(model, back)
    assert_array_equal(back.predict(rows), model.predict(rows))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("name", EVERY_MODEL)
def test_every_model(name, form):
    model, rows = getattr(gpusvm, name)(), form(X)
    save(model, "unfitted")
    assert_same(model, load("unfitted"))
    if form is pd.DataFrame:
        rows.columns = list("abcde")
    y = np.array(["b", "é", "a"], object)[Y] if is_classifier(model) else Y
    assert_travels(model.fit(rows, y), rows)


def test_every_model_is_listed():
    exports = {name: getattr(gpusvm, name) for name in gpusvm.__all__}
    assert {name for name in exports if hasattr(exports[name], "to_sklearn")} == set(EVERY_MODEL)


@pytest.mark.parametrize("version", range(1, ARCHIVE_VERSION + 1))
def test_saved_samples_predict_as_they_did(version):
    folder = ROOT / "tests" / "saved" / f"archive-{version}"
    expected = json.loads((folder / "expected.json").read_text())
    rows = np.array(expected.pop("rows"))
    assert len(expected) >= 10
    for name, answers in expected.items():
        model = load(folder / f"{name}.gpusvm")
        assert vars(model).keys() >= type(model)().get_params().keys()
        for method, values in answers.items():
            assert getattr(model, method)(rows) == pytest.approx(np.array(values), abs=1e-9)


def test_a_saved_sample_of_tune_predicts_as_it_did():
    Path("model").write_bytes((ROOT / "tests" / "saved" / "tuned-1.model").read_bytes())
    Path("new.csv").write_text("w,v,u\n1,-200,0.5\n-2,150,1\n")
    lines = run("predict -b 1 new.csv model -").splitlines()
    assert lines == [
        "labels a b c",
        "a 0.696375 0.201538 0.102087",
        "b 0.0859452 0.463242 0.450813",
    ]
    chances = load("model").predict_proba(pd.read_csv("new.csv")[["u", "v", "w"]])
    assert_allclose(chances[:, 0], [0.696375, 0.0859452], atol=1e-6)


def test_unusual_models():
    random_state = np.random.RandomState(3)
    options = {"class_weight": {np.int64(1): 2}, "C": np.inf, "gamma": np.float32(0.5)}
    assert_travels(gpusvm.SVC(probability=True, random_state=random_state, **options).fit(X, Y), X)
    assert_travels(gpusvm.SVC(kernel="precomputed").fit(X @ X.T, Y > 0), X @ X.T, "model.gz")
    assert_travels(gpusvm.NuSVR().fit(X, X[:, :2]), X)
    assert_travels(gpusvm.LinearSVC(penalty="l1").fit(X, Y).sparsify(), X)
    assert_travels(gpusvm.SVC(history=True, warm_start=True).fit(X, Y, eval_set=(X, Y)), X)
    kernels = [{"columns": each} for each in (slice(2), range(1, 5, 2), [0, 4], X[0] > 0)]
    assert_travels(gpusvm.MultipleKernelSVC(kernels).fit(X, Y), X)
    assert_travels(gpusvm.SVR(checkpoint=Path("progress")).fit(X, Y), X)
    assert_travels(make_pipeline(StandardScaler(), gpusvm.SVC()).fit(X, Y), X)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_model_with_no_support_vectors_saves(form):
    model = gpusvm.SVR(epsilon=5).fit(form(X), Y)
    assert not len(model.support_)
    assert_travels(model, form(X))


def test_a_callable_kernel_is_given_again_on_loading():
    def shared_letters(these, those):
        return np.array([[len(set(a) & set(b)) for b in those] for a in these], float)

    words = ["aab", "abb", "xyz", "zzy"]
    save(gpusvm.SVC(kernel=shared_letters).fit(words, [0, 0, 1, 1]), "model")
    with pytest.raises(ValueError, match="Pass that to load"):
        load("model")
    assert load("model", kernel=shared_letters).predict(["ba", "yx"]).tolist() == [0, 1]


def test_other_objects_are_refused_and_the_old_file_stays():
    class Mine(gpusvm.SVC):
        pass

    Path("model").write_text("old")
    for model in (svm.SVC(), Mine(), make_pipeline(FunctionTransformer(), gpusvm.SVC()), "model"):
        cure = "gpusvm.from_sklearn" if type(model) is svm.SVC else "joblib.dump"
        with pytest.raises(TypeError, match=rf"gpusvm\.save cannot hold.*{cure}"):
            save(model, "model")
    assert Path("model").read_text() == "old"


def test_the_command_line_predicts_with_a_saved_model():
    model = gpusvm.SVC().fit(X, np.array(["x", "y", "z"])[Y])
    write_data("data", X, Y)
    save(model, "model")
    assert run("predict data model -").split() == model.predict(X).tolist()
    save(gpusvm.MultipleKernelSVC().fit(X, Y), "model")
    assert "Use gpusvm.load" in refusal("predict data model -")


def test_any_cut_or_flipped_bit_is_noticed_or_harmless():
    save(model := gpusvm.SVC().fit(X[:9], Y[:9]), "model")
    whole, rng = Path("model").read_bytes(), random.Random(0)
    for _ in range(400):
        at = rng.randrange(len(whole))
        flipped = whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]
        Path("bad").write_bytes(rng.choice([whole[:at], flipped]))
        try:
            back = load("bad")
        except ValueError as error:
            back = str(error)
        assert back.startswith("bad") if isinstance(back, str) else assert_same(model, back) is None


@pytest.mark.parametrize(
    ("name", "attribute", "damage"),
    [
        ("SVC", "dual_coef_", lambda old: old[:, 1:]),
        ("SVC", "dual_coef_", lambda old: old * np.nan),
        ("SVC", "n_support_", lambda old: old + 1),
        ("SVC", "classes_", lambda old: old[1:]),
        ("SVC", "probA_", lambda old: np.ones(2)),
        ("SVR", "support_vectors_", lambda old: old * np.nan),
        ("MultipleKernelSVC", "kernel_weights_", lambda old: old * np.nan),
        ("LinearSVC", "coef_", lambda old: old[1:]),
        ("LinearSVR", "intercept_", lambda old: np.ones(2)),
    ],
)
def test_arrays_that_disagree_are_named(name, attribute, damage):
    model = getattr(gpusvm, name)().fit(X, Y)
    vars(model)[attribute] = damage(getattr(model, attribute))  # assignment would mend the type
    save(model, "bad")
    with pytest.raises(ValueError, match=f"^bad: .*{attribute} does not fit"):
        load("bad")


def test_sparse_indices_are_checked():
    model = gpusvm.SVC().fit(sparse.csr_array(X), Y)
    model.support_vectors_.indices[0] = 99
    save(model, "bad")
    with pytest.raises(ValueError, match=r"^bad: .*ind"):
        load("bad")


def rewrite(name, change):
    with zipfile.ZipFile("model") as old, zipfile.ZipFile("bad", "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))


def test_only_known_classes_plain_arrays_and_known_versions_are_loaded():
    save(model := gpusvm.SVC().fit(X, Y), "model")
    np.save(pickled := io.BytesIO(), np.array([{}]), allow_pickle=True)
    for member, change, cause in [
        ("0.npy", lambda _: pickled.getvalue(), "Object arrays cannot be loaded"),
        ("model.json", lambda old: old.replace(b'"SVC"', b'"l1_min_c"'), "does not know"),
        ("model.json", lambda old: old.replace(b'"verbose"', b'"predict"'), "replace a method"),
        ("model.json", lambda old: json.dumps({**json.loads(old), "version": 99}), "later gpusvm"),
        ("model.json", lambda old: old.replace(b'_version", ', b'_version", 9'), "later gpusvm"),
    ]:
        rewrite(member, change)
        with pytest.raises(ValueError, match=f"^bad: .*{cause}"):
            load("bad")
    Path("bad").write_bytes(pickle.dumps(model))
    with pytest.raises(ValueError, match="not a model file"):
        load("bad")
