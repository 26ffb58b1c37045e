"""What the commands add to LIBSVM's: help, messages, devices and the progress bar."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpusvm import DeviceError, __version__
from gpusvm.backends.cuda import driver
from gpusvm.cli.main import COMMANDS
from tests.command_line import attempt, refusal, run, text_of, write_data
from tests.support import ROOT, blobs, run_python


@pytest.fixture(autouse=True)
def data(in_scratch_folder):
    write_data("data", *blobs(60, n_classes=3))


@pytest.mark.parametrize("command", ["", *sorted(set(COMMANDS) - {"run"})])
def test_help_has_examples(command):
    assert f"examples:\n  gpusvm {command}" in run(f"{command} --help")
    assert run(f"{command} -h") == run(f"{command} --help")


def test_long_options_mean_the_short_ones():
    run("train -s 1 -t 1 -d 2 -g .5 -r -1e-1 -n .3 -e .01 -h 0 -m 9 -b 1 data short")
    run(
        "train data --svm-type nu-svc --kernel poly --degree 2 --gamma .5 --coef0=-.1 --nu .3 "
        "--tol .01 --shrinking 0 --cache-size 9 --probability 1 --device cpu --quiet long"
    )
    run("train -s 1.0 -t 1. -d 2.0 -g .5 -r -.1 -n .3 -e .01 -h 0.0 -m 9 -b 1.0 data floats")
    assert text_of("short") == text_of("long") == text_of("floats")


def test_the_model_goes_to_the_current_folder():
    Path("sub").mkdir()
    Path("data").rename("sub/d.txt")
    assert run("train -q sub/d.txt") == ""
    assert run("predict -q sub/d.txt d.txt.model out") == ""


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "usage: gpusvm COMMAND"),
        ("fit data", "there is no command 'fit'"),
        ("train", "required: training_file"),
        ("train -z 1 data", "unrecognized arguments: -z"),
        ("train -c 0 data", "-c/--cost: must be a positive number, not '0'"),
        ("train -g nan data", "-g/--gamma: must be zero or a positive"),
        ("train -s 1 -n 0 data", "-n/--nu: must be above 0"),
        ("train -t 1 -d 2.5 data", "-d/--degree: must be a whole number"),
        ("train -n half data", "-n/--nu: must be above 0"),
        ("train -s 7 data", "must be one of 0 or c_svc"),
        ("train -v 1 data", "a whole number from 2"),
        ("train -s 4 -c inf data", "needs a finite -c"),
        ("train -w1 -2 data", "must be 0 or more"),
        ("train -w1 0 -w2 0 data", "belong to the same class"),
        ("train --device gpu data", "must be auto, cpu, cuda, cuda:N or cuda:all"),
        ("train -t 1 -g 1e9 -d 99 data", "overflows float64"),
        ("train absent", "absent: No such file or directory."),
        ("train .", ".: Is a directory."),
        ("train data .", ".: Is a directory."),
        ("train data absent/model", "absent/model: No such file or directory."),
        ("train data ./data", "./data is an input, and would be overwritten."),
        ("predict data model model", "would be overwritten"),
        ("predict model data out", "data, line 1: this is not a model file"),
        ("predict -b 1 data model out", "model: the model has no probability estimates"),
        ("scale -l 1 -u 1 data", "the lower limit, 1, must be below the upper"),
        ("scale -s a -r b data", "-r and -s cannot be used together"),
        ("scale -r data data", "data, line 1: expected x or y"),
    ],
)
def test_a_mistake_ends_in_a_message_and_changes_no_file(line, cause):
    run("train data model")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in refusal(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("labels", [np.arange(5000), np.arange(5000) / 4])
def test_regression_targets_given_to_a_classifier(labels):
    write_data("data", np.ones((5000, 1)), labels)
    assert "For regression, pass -s 3." in refusal("train data")


def test_a_fit_that_stops_short_warns():
    Path("data").write_text("1 1:1\n2 1:1\n1 1:2\n")
    assert "WARNING: No hard margin" in attempt("train -c inf data").err


def test_folds_that_lose_a_class():
    Path("data").write_text("1 1:1\n1 1:1.1\n1 1:0.9\n2 1:5\n")
    assert run("train -v 4 data") == "Cross Validation Accuracy = 75%\n"


def test_the_gpu_gives_the_model_of_the_cpu(gpu):
    values = [
        run(f"train -s 3 -e 1e-6 --device {name} data model")
        and run(f"predict --device {name} data model -").split()
        for name in ("cpu", "cuda")
    ]
    assert_allclose(*np.array(values, float), atol=1e-5)
    searches = (
        f"tune -q -g 0.2 -log2c -1,0,1 -v 2 --device {name} data" for name in ("cpu", "cuda")
    )
    assert len(set(map(run, searches))) == 1
    report = run("info")
    assert all(each in report for each in (__version__, gpu.description, "programs passed"))
    assert f"device        {gpu.name};" in report


@pytest.mark.host_only
@pytest.mark.parametrize(("present", "why"), [(True, "present but unusable"), (False, "no NVIDIA")])
def test_a_broken_set_up_is_reported_with_its_cure(monkeypatch, present, why):
    def fail(index):
        raise DeviceError("The driver is too old. Update it.")

    monkeypatch.setattr(driver, "open_device", fail)
    monkeypatch.setattr(driver, "gpu_is_present", lambda: present)
    assert all(each in run("info") for each in ("Update it.", "cpu, because", why))
    assert "Update it." in refusal("info --device cuda")
    assert "Update it." in refusal("train --device cuda data")


@pytest.mark.host_only
def test_the_commands_do_not_import_scikit_learn():
    script = """
import sys
from gpusvm.cli.main import main
lines = "train -q -b 1 data", "predict -q data data.model out", "scale -o out data"
lines += "train-linear -q data linear", "predict -q data linear out", "tune -c 1 data"
print(*(main(line.split()) for line in lines), {"sklearn", "pyarrow"} & set(sys.modules))
"""
    output = run_python(script, cwd=".", env={**os.environ, "PYTHONPATH": str(ROOT)})
    assert output.splitlines()[-1] == "0 0 0 0 0 0 set()"


@pytest.mark.host_only
def test_a_terminal_gets_a_progress_bar_and_a_closed_pipe_no_traceback():
    def process(*arguments, stdout):
        command = [sys.executable, "-m", "gpusvm", *arguments, os.path.abspath("data")]
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        done = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=environment)
        os.close(stdout)
        return done.returncode, done.stderr

    screen, terminal = pty.openpty()
    assert process("train", stdout=terminal) == (0, b"")
    assert b"####] gap" in os.read(screen, 4096)
    os.close(screen)
    assert "####" not in run("train data")

    reader, writer = os.pipe()
    os.close(reader)
    assert process("scale", stdout=writer) == (141, b"")


@pytest.mark.host_only
def test_run_gets_its_arguments_verbatim_and_an_ordinary_exit():
    script = """
import atexit, gc, sys, types, warnings
from gpusvm.cli.main import run_and_exit
before = gc.get_threshold(), warnings.showwarning

def main(arguments):
    atexit.register(print, "at exit")
    print(arguments, before == (gc.get_threshold(), warnings.showwarning))
    raise ValueError("the script's own")

sys.modules["gpusvm.cli.run"] = types.SimpleNamespace(main=main)
run_and_exit()
"""
    command = [sys.executable, "-c", script, "run", "-w1", "--help"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stdout) == (1, "['-w1', '--help'] True\nat exit\n")
    assert done.stderr.startswith("Traceback")
