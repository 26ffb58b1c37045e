"""What the Makefile installs, and what an error advises, for each driver and card."""

import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from gpusvm.backends.cuda import installation
from tests.support import ROOT

pytestmark = pytest.mark.host_only


@pytest.mark.parametrize(
    ("driver", "cards", "version"),
    [("13.0", "9.0", 13), ("13.1", "7.5 12.0", 13), ("12.4", "8.6", 12), ("13.0", "8.0 7.0", 12)],
)
def test_cupy_must_suit_the_driver_and_every_card(tmp_path, monkeypatch, driver, cards, version):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(f'#!/bin/sh\n[ "$1" ] && echo {cards} || echo "| CUDA Version: {driver} |"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(installation, "suitable_version", installation.suitable_version.__wrapped__)
    assert installation.advice() == f"pip install 'cupy-cuda{version}x[ctk]'"
    make = ["make", "--dry-run", f"PYTHON={sys.executable}", f"VENV={tmp_path}", "demo", "test"]
    commands = subprocess.check_output(make, cwd=ROOT, text=True)
    assert f"'.[cuda{version}]'" in commands
    assert f"'.[test,cuda{version}]'" in commands


def test_the_test_extra_goes_with_either_cuda():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = map(Requirement, project["optional-dependencies"]["test"])
    (toolkit,) = (each for each in needed if each.name == "cuda-toolkit")
    assert list(toolkit.specifier.filter(["12.9.1", "13.0.0"])) == ["12.9.1", "13.0.0"]
