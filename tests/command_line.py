"""Running gpusvm's commands in process and LIBSVM's beside them, in a scratch folder."""

import io
import re
import shlex
import subprocess
import sys
import tracemalloc
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from numpy.testing import assert_allclose

from gpusvm.cli.main import main

NUMBERS = re.compile(r"-?[0-9.]+(?:e[+-]?[0-9]+)?")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def attempt(line, stdin=b""):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    given = mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
    with given, redirect_stdout(out), redirect_stderr(err):
        code = main(shlex.split(line))
    return Outcome(code, out.buffer.getvalue().decode(), err.getvalue())


def run(line, stdin=b""):
    outcome = attempt(line, stdin)
    assert outcome.code == 0, outcome.err
    return outcome.out


def refusal(line):
    outcome = attempt(line)
    assert outcome.code == 1, outcome
    return outcome.err


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def tool(line):
    done = subprocess.run(shlex.split(line), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def libsvm(line):
    """The output of svm-train, svm-predict or svm-scale, from the package libsvm-tools."""
    return tool(f"svm-{line}")


def liblinear(line):
    """The output of train or predict, from the package liblinear-tools."""
    return tool(f"liblinear-{line}")


def assert_same_text(ours, theirs, atol, rtol=0):
    assert NUMBERS.sub("#", ours) == NUMBERS.sub("#", theirs)
    numbers = (np.array(NUMBERS.findall(each.replace(". ", " ")), float) for each in (ours, theirs))
    assert_allclose(*numbers, atol=atol, rtol=rtol)


def write_data(name, X, y, first_index=1, keep_zeros=False):
    lines = (
        f"{label!r} "
        + " ".join(f"{j}:{x!r}" for j, x in enumerate(row, first_index) if x or keep_zeros)
        for label, row in zip(np.asarray(y).tolist(), X.tolist(), strict=True)
    )
    Path(name).write_text("\n".join(lines) + "\n")


def text_of(name):
    return Path(name).read_text()
