"""The wheel, the demo and the benchmark, as their users run them."""

import json
import os
import subprocess
import sys
import zipfile

import pytest
from sklearn.datasets import dump_svmlight_file

from gpusvm.backends.cuda.programs import all_programs
from tests.support import ROOT, blobs, run_python

pytestmark = pytest.mark.host_only


def run_module(*arguments, **options):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, **options)


def test_the_wheel_trains_and_finds_its_kernels(tmp_path):
    run_module("build", "--no-isolation", "--outdir", tmp_path, check=True)  # by way of the sdist
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    script = """
import gpusvm
from gpusvm.backends.cuda.programs import all_programs, source_folder
print(source_folder(), len(all_programs()), *gpusvm.SVC().fit([[0], [1]], [4, 7]).predict([[2]]))
"""
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    output = run_python(script, cwd=tmp_path, env=environment)
    assert output == f"{tmp_path}/site/gpusvm/_kernels_cuda {len(all_programs())} 7"


def test_the_demo_reports():
    assert "test accuracy    9" in run_module("gpusvm.demo", check=True).stdout


def test_the_benchmark_runs_on_a_folder_of_files(tmp_path):
    dump_svmlight_file(*blobs(100), str(tmp_path / "mine"), zero_based=False)
    (tmp_path / "notes").write_text("not data\n")
    options = ["--only", "files", "a9a", "--libraries", "gpusvm-cpu", "scikit-learn"]
    done = run_module("bench", tmp_path, *options, "--json", tmp_path / "out", check=True)
    (case,) = json.loads((tmp_path / "out").read_text())["cases"]
    ours = case["libraries"]["gpusvm-cpu"]
    assert (case["name"], ours["exact"], ours["agreement"]) == ("mine", True, 1)
    assert "notes is not in LIBSVM format" in done.stdout
    assert "no data: a9a" in done.stdout


def test_the_gpu_check_fails_without_a_gpu_and_says_why(tmp_path):
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = run_module("bench.gpu_check", "--json", tmp_path / "out", env=environment)
    report = json.loads((tmp_path / "out").read_text())
    assert (done.returncode, report["passed"]) == (1, False)
    assert "DeviceError" in report["stages"]["gpu"]["output"]
