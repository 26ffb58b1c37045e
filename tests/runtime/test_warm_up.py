"""The first jobs on a fresh machine: NumPy meanwhile, compiling behind it, and handing over."""

import os
import sys
import time
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, SVR
from gpusvm.backends.choice import backend_for
from gpusvm.backends.cpu.backend import CpuBackend
from gpusvm.backends.plain.backend import PlainBackend
from gpusvm.backends.plain.workspace import PlainWorkspace
from gpusvm.runtime import warm_up
from tests.support import assert_exact, blobs, run_python

pytestmark = pytest.mark.host_only

FIRST_JOBS = """
import pickle, sys
from sklearn.datasets import load_digits
from gpusvm import SVC, GridSearchCV, LinearSVC
X, y = load_digits(return_X_y=True)
model = pickle.loads(pickle.dumps(SVC(probability=True).fit(X[:300], y[:300])))
search = GridSearchCV(SVC(), {"C": [1, 10]}, cv=2).fit(X[:200], y[:200] % 2)
scores = model.score(X, y), search.score(X, y % 2), LinearSVC().fit(X, y).score(X, y)
print(min(scores) > 0.7, model.predict_proba(X).shape, "numba" in sys.modules)
"""
LATER_JOBS = """
from numba.core import event
from scipy.sparse import csr_array
from sklearn.datasets import make_classification
from gpusvm import SVR, NuSVC, OneClassSVM
with event.install_recorder("numba:compile") as compiled:
    exec({first!r})
    X, y = make_classification(3000, 30, random_state=0)
    for rows in (X, X.astype("float32"), csr_array(X * (X > 1))):
        for model in (SVC(), NuSVC(), SVR(), OneClassSVM(), LinearSVC()):
            model.fit(rows, y).predict(rows)
print(sorted({{each.data["dispatcher"].__name__ for _, each in compiled.buffer}}))
"""
INTERRUPTED = """
import signal, sys
from numba.core import event
from gpusvm import SVC

class Pressing(event.Listener):
    def on_start(self, _):
        pass
    def on_end(self, _):
        event.unregister("numba:run_pass", self)
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            pass  # as in a call from LLVM

sys.stderr = sys.stdout
event.register("numba:run_pass", Pressing())
sys.stderr.isatty = lambda: True
try:
    SVC().fit([[0], [1]], [0, 1])
except KeyboardInterrupt:
    print("stopped", signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""


def test_first_jobs_do_not_wait_and_later_ones_find_the_loops_compiled(tmp_path):
    fresh = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path), warm_up.SETTING: ""}
    assert run_python(FIRST_JOBS, env=fresh) == "True (1797, 10) False"
    # The background process yields to the other tests, so the command may have to finish for it.
    assert any(tmp_path.glob("*.compil*"))
    assert "Ready" in run_python("import gpusvm.__main__", "compile", env=fresh)
    assert any(tmp_path.glob("*.compiled"))
    later = run_python(LATER_JOBS.format(first=FIRST_JOBS), env=fresh)
    assert later.splitlines() == ["True (1797, 10) True", "[]"]


def test_a_pause_is_announced_and_ctrl_c_ends_it(tmp_path):
    output = run_python(INTERRUPTED, env={**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)})
    assert output.startswith("gpusvm is compiling")
    assert output.endswith("stopped True")


def test_one_process_compiles_in_the_background_unless_it_has_died(tmp_path, monkeypatch, capsys):
    started, start = tmp_path / "started", warm_up._compile_in_background.__wrapped__
    (python := tmp_path / "python").write_text(f'#!/bin/sh\necho "$3" >> {started}\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(warm_up, "marker", lambda: tmp_path / "loops.compiled")
    monkeypatch.setattr(warm_up.threading.Thread, "start", warm_up.threading.Thread.run)
    for _ in range(2):
        start()
    assert started.read_text().count("quietly()") == 1
    os.utime(tmp_path / "loops.compiling", (time.time() - 3600,) * 2)
    start()
    assert started.read_text().count("quietly()") == 2
    assert capsys.readouterr().err == ""  # it is no terminal


@pytest.mark.usefixtures("uncompiled")
def test_only_short_jobs_take_numpy_and_only_for_a_while(monkeypatch):
    def kind(n_rows):
        return type(backend_for(np.empty((n_rows, 20)), "cpu", n_rows, kind="fit"))

    monkeypatch.setattr(warm_up, "_SECONDS_IN_NUMPY", 10.0)
    assert [kind(9000), kind(90_000)] == [PlainBackend, CpuBackend]
    SVC().fit(*blobs(50))
    assert warm_up.seconds_left() < 10
    monkeypatch.setattr(warm_up, "_spent", 10.0)
    assert kind(10) is CpuBackend


@pytest.mark.usefixtures("uncompiled")
def test_the_setting_gives_the_compiled_bits_and_is_checked(monkeypatch):
    X, y = blobs(200)
    model = SVC().fit(X, y)
    in_numpy = model.decision_function(X)
    assert_array_equal(SVC().fit(X, y).decision_function(X), in_numpy)
    monkeypatch.setenv(warm_up.SETTING, "wait")
    assert type(backend_for(X, "cpu", 200)) is CpuBackend
    assert_allclose(SVC().fit(X, y).decision_function(X), in_numpy, atol=3 * model.tol)
    monkeypatch.setenv(warm_up.SETTING, "later")
    with pytest.raises(ValueError, match="GPUSVM_COMPILE must be background or wait"):
        model.predict(X)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("rounds", [0, 2, 9])
@pytest.mark.parametrize("model", [SVC(probability=True), SVR()], ids=["SVC", "SVR"])
def test_a_fit_that_runs_out_of_time_goes_on_in_the_compiled_loops(monkeypatch, model, rounds):
    taken, update = count(1), PlainWorkspace.update

    def counted(space):
        update(space)
        warm_up._spent += 1e4 * (next(taken) > rounds)

    monkeypatch.setattr(PlainWorkspace, "update", counted)
    monkeypatch.setattr("gpusvm.backends.plain.workspace.WORKING_SET", 64)
    X, y = blobs(1800, n_classes=3, separation=3)
    assert_exact(model.fit(X, y), X, y)
    assert next(taken) == rounds + 2
