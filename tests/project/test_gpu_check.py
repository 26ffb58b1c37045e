"""The check on real hardware, as far as it can be followed without any."""

import subprocess
import sys

import pytest

from bench import gpu_check
from tests.support import ROOT

pytestmark = pytest.mark.host_only

ONLY_THE_CORE = """
import sys
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions

kept = "numpy scipy scikit-learn numba llvmlite joblib threadpoolctl narwhals cloudpickle gpusvm"
kept += " pytest pluggy iniconfig packaging pygments"
absent = {
    module
    for module, owners in packages_distributions().items()
    if not {owner.lower() for owner in owners} & set(kept.split())
}

class Hiding(PathFinder):
    @classmethod
    def find_spec(cls, name, *more):
        return None if name in absent - {"tests", "bench"} else super().find_spec(name, *more)

sys.meta_path[sys.meta_path.index(PathFinder)] = Hiding

import pytest
from tests.emulator.cupy import StandInCupy

sys.modules["cupy"] = StandInCupy()
sys.exit(pytest.main(sys.argv[1:]))
"""


def test_its_tests_need_only_the_core_libraries_cupy_and_pytest(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    options = ["--gpu", "-q", "-rs", "-p", "no:cacheprovider", "-k", "rows_on_the_device"]
    command = [sys.executable, "-c", ONLY_THE_CORE, *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 passed" in done.stdout
    assert "dask" in done.stdout


def test_its_timings_come_before_its_tests(monkeypatch):
    monkeypatch.setattr(gpu_check, "run_stage", lambda *_: {"passed": True, "output": "{}"})
    report = {"stages": {}}
    gpu_check.check(None, report)
    assert list(report["stages"])[:3] == ["gpu", "sweep", "benchmark"]
    assert "tests" in report["stages"]
