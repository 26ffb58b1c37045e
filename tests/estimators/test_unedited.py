"""Code that imports scikit-learn's names gets our estimators, and gives its old results."""

import json
import os
import pickle
import subprocess
import sys

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection, svm
from sklearn.linear_model import LogisticRegression

import gpusvm
import gpusvm.dask
from gpusvm.cli.main import main
from tests.support import NAMES, ROOT, blobs

pytestmark = pytest.mark.host_only

SEARCHES = ["GridSearchCV", "cross_val_predict", "permutation_test_score"]
HOMES = [*((svm, name) for name in NAMES), *((model_selection, name) for name in SEARCHES)]

SCRIPT = """
import json, os, sys
import joblib
import numpy as np
from imblearn.over_sampling import SVMSMOTE
from pyod.models.ocsvm import OCSVM
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
import neighbour

X, y = load_iris(return_X_y=True)
pipeline = make_pipeline(StandardScaler(), SVC(tol=1e-6))
search = GridSearchCV(pipeline, {"svc__C": [0.1, 1, 10]}, n_jobs=2).fit(X, y)
smote = SVMSMOTE(random_state=0)
resampled, _ = smote.fit_resample(X[60:], y[60:])
# pyod imports its SVM in the worker, which sends back only the name.
def detect(rows):
    detector = OCSVM(tol=1e-6).fit(rows)
    return type(detector.detector_).__module__, detector.decision_scores_.tolist()
detected = joblib.Parallel(2)(joblib.delayed(detect)(rows) for rows in (X[:75], X[75:]))
print(json.dumps({
    "homes": [each.__module__ for each in (GridSearchCV, SVC, type(smote.svm_estimator_))]
        + [home for home, _ in detected],
    "process": [sys.argv, sys.path[0], __file__, __name__, neighbour.VALUE],
    "results": [
        search.cv_results_["mean_test_score"].tolist(),
        search.decision_function(X).tolist(),
        cross_val_score(pipeline, X, y, n_jobs=2).tolist(),
        cross_val_predict(SVR(tol=1e-6), X, y, n_jobs=2).tolist(),
        resampled.tolist(),
        [scores for _, scores in detected],
    ],
}))
sys.exit(3)
"""


def python(folder, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture
def patched():
    stock = {name: getattr(home, name) for home, name in HOMES}
    gpusvm.patch_sklearn()
    yield stock
    gpusvm.unpatch_sklearn()


def test_a_script_gives_its_old_results(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "job.py").write_text(SCRIPT)
    (tmp_path / "code" / "neighbour.py").write_text("VALUE = 7")
    arguments = ["code/job.py", "--help", "-m", "two words"]
    runs = [python(tmp_path, *start, *arguments) for start in ([], ["-m", "gpusvm", "run"])]
    assert [each.returncode for each in runs] == [3, 3], runs[-1].stderr
    old, new = (json.loads(each.stdout) for each in runs)
    assert {home.partition(".")[0] for home in old["homes"]} == {"sklearn"}
    assert {home.partition(".")[0] for home in new["homes"]} == {"gpusvm"}
    assert new["process"] == old["process"]
    for ours, theirs in zip(new["results"], old["results"], strict=True):
        assert_allclose(ours, theirs, atol=1e-4)


def test_a_module_runs_and_its_error_passes_through(tmp_path):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool" / "__main__.py").write_text(
        "import sys, sklearn.svm\nprint(__name__, sys.argv[1:], sklearn.svm.SVR.__module__)\n1 / 0"
    )
    done = python(tmp_path, "-m", "gpusvm", "run", "-m", "tool", "-h")
    assert (done.returncode, done.stdout) == (1, "__main__ ['-h'] gpusvm.estimators.regressors\n")
    assert done.stderr.endswith("ZeroDivisionError: division by zero\n")


@pytest.mark.usefixtures("patched")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "it needs a script"),
        (["-m"], "it needs a script"),
        (["-u", "job.py"], "it needs a script"),
        (["absent.py"], "absent.py: No such file"),
        (["-m", "absent.part"], "there is no module 'absent.part'"),
    ],
)
def test_what_cannot_be_run_is_named(capsys, monkeypatch, arguments, cause):
    for name in ("argv", "path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    assert main(["run", *arguments]) == 1
    assert capsys.readouterr().err.startswith(f"gpusvm run: {cause}")


def test_the_help_has_examples(capsys):
    assert main(["run", "--help"]) == 0
    assert "examples:\n  gpusvm run" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("on", "off"),
    [
        (gpusvm.patch_sklearn, gpusvm.unpatch_sklearn),
        (
            lambda: gpusvm.load_ipython_extension(None),
            lambda: gpusvm.unload_ipython_extension(None),
        ),
    ],
)
def test_the_names_change_and_change_back_however_often_it_is_asked(on, off):
    stock = [getattr(*each) for each in HOMES]
    on(), on()
    during = [getattr(*each) for each in HOMES]
    off(), off()
    assert during == [getattr(gpusvm, name) for _, name in HOMES]
    assert [getattr(*each) for each in HOMES] == stock


def test_workers_that_are_already_running_follow_the_patch_and_its_end(tmp_path):
    (tmp_path / "library.py").write_text(
        "from sklearn.svm import SVC\ndef home(): return SVC.__module__.partition('.')[0]"
    )
    script = """
import gpusvm, joblib
def task():
    import library
    return library.home()
for change in (lambda: None, gpusvm.patch_sklearn, gpusvm.unpatch_sklearn):
    change()
    print(*set(joblib.Parallel(2)(joblib.delayed(task)() for _ in range(4))))
"""
    done = python(tmp_path, "-c", script)
    assert done.stdout.split() == ["sklearn", "gpusvm", "sklearn"], done.stderr


@pytest.mark.parametrize("name", NAMES)
def test_ours_are_instances_of_their_namesakes_alone(name):
    for library in (gpusvm, gpusvm.dask):
        if hasattr(library, name):
            model = getattr(library, name)()
            assert [each for each in NAMES if isinstance(model, getattr(svm, each))] == [name]


@pytest.mark.parametrize("name", NAMES)
def test_conversions_and_pickles_work_while_patched(patched, name):
    X, y = blobs(60)
    model = getattr(svm, name)().fit(X, y)
    stored = pickle.dumps(model.to_sklearn())
    assert b"gpusvm" not in stored
    theirs = pickle.loads(stored)
    copies = [theirs, gpusvm.from_sklearn(theirs), pickle.loads(pickle.dumps(model))]
    assert [type(each) for each in copies] == [patched[name], *[getattr(gpusvm, name)] * 2]
    for each in copies:
        assert_allclose(each.predict(X), model.predict(X))


def test_other_estimators_get_scikit_learn_s_own_searches_while_patched(patched):
    X, y = blobs(60)
    results = [
        (
            use["GridSearchCV"](LogisticRegression(), {"C": [1, 9]}).fit(X, y).predict_proba(X),
            use["cross_val_predict"](LogisticRegression(), X, y),
            use["permutation_test_score"](LogisticRegression(), X, y, n_permutations=2)[1],
        )
        for use in (vars(model_selection), patched)
    ]
    for ours, theirs in zip(*results, strict=True):
        assert_array_equal(ours, theirs)


def test_skl2onnx_takes_our_models_when_it_is_imported_under_the_patch(tmp_path):
    pytest.importorskip("skl2onnx")
    (tmp_path / "export.py").write_text("""
import onnxruntime, skl2onnx
from sklearn import svm
from tests.support import NAMES, blobs
onnxruntime.disable_telemetry_events()
X, y = blobs(60)
X = X.astype("float32")
for name in NAMES:
    model = getattr(svm, name)().fit(X, y)
    graph = skl2onnx.to_onnx(model, X[:1]).SerializeToString()
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    print(abs(session.run(None, {"X": X})[0].ravel() - model.predict(X)).max() < 1e-4)
""")
    done = python(tmp_path, "-m", "gpusvm", "run", "export.py")
    assert done.stdout.split() == ["True"] * len(NAMES), done.stderr
