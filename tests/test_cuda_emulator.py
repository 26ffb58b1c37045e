"""The kernels under the emulator's checkers, and proof that the checkers catch planted faults."""

import re
import subprocess
import sys

import pytest
from numpy.testing import assert_array_equal

from gpusvm import SVC
from gpusvm.backends.cuda.programs import all_programs, source_folder
from tests.emulator.build import address_sanitizer_environment
from tests.emulator.device import KernelFaultError
from tests.support import ROOT, blobs
from tests.test_cuda_safety import SCENARIOS

pytestmark = pytest.mark.host_only

BARRIERS = {
    f"{path.name}:{number}": line
    for path in sorted(source_folder().iterdir())
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if "__syncthreads" in line
}


def replacing(old, new):
    assert any(old in program.code for program in all_programs())
    return lambda code: code.replace(old, new)


def run_scenarios(monkeypatch):
    for scenario in SCENARIOS:
        scenario(monkeypatch)


def under_address_sanitizer(*arguments):
    environment = address_sanitizer_environment()
    return subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=ROOT, capture_output=True, text=True
    )


def test_no_kernel_has_a_race(emulate, monkeypatch):
    device = emulate(mode="races", seed=7)
    run_scenarios(monkeypatch)
    assert set(device.launches()) == {name for each in all_programs() for name in each.signatures()}


def test_no_kernel_leaves_its_arrays():
    files = ["tests/test_cuda_safety.py", "tests/test_steps.py"]
    options = ["-q", "-s", "--emulator=address", "-k", "cuda", "-p", "no:cacheprovider"]
    done = under_address_sanitizer("-m", "pytest", *options, *files)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.usefixtures("small_working_set")
def test_the_order_of_threads_changes_no_bit(emulate):
    X, y = blobs(1300, n_classes=3, separation=3)
    results = []
    for seed in range(4):
        emulate(seed=seed)
        results.append(SVC(device="cuda").fit(X, y).decision_function(X))
    for result in results[1:]:
        assert_array_equal(result, results[0])


@pytest.mark.parametrize("place", BARRIERS)
def test_every_barrier_is_missed_when_removed(emulate, monkeypatch, place):
    file, number = place.split(":")
    lines = (source_folder() / file).read_text().splitlines()
    context = "\n".join(lines[int(number) - 1 : int(number) + 1]).lstrip()
    # A vote keeps its warp together, but no longer the block.
    without = re.sub(r"__syncthreads_or\(", "__ballot_sync(~0u, ", context, count=1)
    without = without.replace("__syncthreads();", ";", 1)
    emulate(mode="races", seed=7, edit=replacing(context, without))
    with pytest.raises(KernelFaultError, match=r"race|nothing wrote|diverged"):
        run_scenarios(monkeypatch)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("column < job.n_columns ?", "column < job.n_columns - 1 ?"),
        ("row_source[i][feature] : 0", "row_source[i][max(feature - 1, 0)] : 0"),
        ("run < runs[1];", "run < runs[1] - 1;"),
        ("a < row_end && b < column_end", "a < row_end - 1 && b < column_end - 1"),
    ],
)
def test_an_index_off_by_one_gives_a_wrong_result(emulate, monkeypatch, right, wrong):
    emulate(edit=replacing(right, wrong))
    with pytest.raises((AssertionError, ValueError, Warning)):
        run_scenarios(monkeypatch)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("if (row >= n_rows) return;", "if (row > n_rows) return;"),
        ("min(left + c, n_vectors - 1)", "min(left + c, n_vectors)"),
        ("tile[TILE][TILE + 1];", "tile[TILE - 1][TILE + 1];"),
    ],
)
def test_an_index_past_the_end_trips_the_sanitizer(right, wrong):
    script = f"""
from gpusvm.backends.cuda import driver
from tests.emulator.device import EmulatedDevice
from tests.test_cuda_safety import float32_prediction
device = EmulatedDevice("address", edit=lambda code: code.replace({right!r}, {wrong!r}))
driver.open_device = lambda index: device
float32_prediction(None)
"""
    errors = under_address_sanitizer("-c", script).stderr
    assert "heap-buffer-overflow" in errors or "out of bounds" in errors
