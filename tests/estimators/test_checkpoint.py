"""A fit that is cut short resumes from its checkpoint."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpusvm
from gpusvm import SVC, SVR
from gpusvm.io import checkpoint
from gpusvm.training import pairs
from tests.support import NAMES, ROOT, assert_exact, blobs, documents

KILLED_FIT = """
import itertools, os, sys
from gpusvm import SVC
from gpusvm.io.checkpoint import Checkpoint
from tests.support import blobs

save, saves = Checkpoint.save, itertools.count()
Checkpoint.is_due = lambda self: True
Checkpoint.save = lambda self: save(self) if next(saves) < 12 else os.kill(os.getpid(), 9)
SVC(C=10, device="cpu", checkpoint=sys.argv[1]).fit(*blobs(9000, separation=1))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


@pytest.mark.host_only
def test_a_killed_process_resumes_to_the_same_optimum(path):
    done = subprocess.run([sys.executable, "-c", KILLED_FIT, path], cwd=ROOT)
    assert done.returncode == -signal.SIGKILL
    X, y = blobs(9000, separation=1)
    resumed, whole = SVC(C=10.0, checkpoint=path).fit(X, y), SVC(C=10).fit(X, y)
    assert_exact(resumed, X, y)
    assert_allclose(resumed.dual_objective_, whole.dual_objective_, rtol=1e-6)
    assert 0 < resumed.n_iter_ < whole.n_iter_


@pytest.mark.usefixtures("small_working_set")
@pytest.mark.parametrize("name", NAMES[:5])
def test_saving_on_the_way_changes_nothing(device, name, path, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda self: True)
    X, y = blobs(4500 if device == "cpu" else 150)
    make = getattr(gpusvm, name)
    saved, plain = (make(device=device, checkpoint=each).fit(X, y) for each in (path, None))
    assert np.array_equal(saved.dual_coef_, plain.dual_coef_)
    again = make(tol=2e-3, device=device, checkpoint=path).fit(X, y)
    assert np.sum(again.n_iter_) <= np.sum(plain.n_iter_) / 20
    assert_exact(again, X, y)


def test_several_batches_and_folds_resume(path, monkeypatch):
    monkeypatch.setattr(pairs, "VARIABLES_PER_BATCH", 600)
    X, y = documents(120, n_classes=4)
    first, second = (SVC(probability=True, checkpoint=path).fit(X, y) for _ in range(2))
    assert second.n_iter_.sum() < first.n_iter_.sum() / 10
    assert_exact(second, X, y)
    gpusvm.save(second, path.with_name("model"))
    assert gpusvm.load(path.with_name("model")).checkpoint == str(path)


@pytest.mark.parametrize(
    ("what", "refit"),
    [
        ("X", lambda path, X, y: SVC(checkpoint=path).fit(X + 1e-9, y)),
        ("y", lambda path, X, y: SVC(checkpoint=path).fit(X, 1 - y)),
        ("sample_weight", lambda path, X, y: SVC(checkpoint=path).fit(X, y, y + 1)),
        ("C", lambda path, X, y: SVC(C=2, checkpoint=path).fit(X, y)),
        ("gamma", lambda path, X, y: SVC(gamma=2, checkpoint=path).fit(X, y)),
        ("kind of model", lambda path, X, y: SVR(checkpoint=path).fit(X, y)),
    ],
)
def test_another_fits_checkpoint_is_refused_and_kept(path, what, refit):
    X, y = blobs(40)
    SVC(checkpoint=path).fit(X, y)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"fit.checkpoint: .* a different {what}. Remove it"):
        refit(path, X, y)
    assert path.read_bytes() == before


@pytest.mark.parametrize("spoil", [lambda saved: b"my notes", lambda saved: saved[:-99]])
def test_another_file_is_not_overwritten(path, spoil):
    SVC(checkpoint=path).fit(*blobs(40))
    path.write_bytes(content := spoil(path.read_bytes()))
    with pytest.raises(ValueError, match="not a checkpoint, or is damaged"):
        SVC(checkpoint=path).fit(*blobs(40))
    assert path.read_bytes() == content


def test_a_missing_folder_is_found_before_the_fit(path):
    with pytest.raises(FileNotFoundError):
        SVC(checkpoint=path / "deeper").fit(*blobs(40))


def test_a_full_disk_does_not_lose_the_fit(path, monkeypatch):
    def full(path):
        raise OSError("No space left on device")

    monkeypatch.setattr(checkpoint, "writing", full)
    with pytest.warns(UserWarning, match="not saved: No space"):
        assert_exact(SVC(checkpoint=path).fit(*blobs(40)), *blobs(40))
