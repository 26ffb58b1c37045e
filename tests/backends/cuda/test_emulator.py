"""The kernels under the emulator's checkers, and proof that the checkers catch planted faults."""

import re
import subprocess
import sys

import pytest
from numpy.testing import assert_array_equal

from gpusvm import SVC
from gpusvm.backends.cuda.programs import all_programs, source_folder
from gpusvm.backends.cuda.tuning import tensor_tiles
from tests.backends.cuda import test_safety as safety
from tests.emulator.build import address_sanitizer_environment
from tests.emulator.device import SMALL_CARD, KernelFaultError
from tests.support import ROOT, blobs

pytestmark = pytest.mark.host_only

BARRIERS = {
    f"{path.name}:{number}": line
    for path in sorted(source_folder().iterdir())
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if "__sync" in line
}
PROGRAMS = all_programs(tensor_tiles(SMALL_CARD))

# The scenario that reaches a file soonest, where that is not among the first.
SHORTCUTS = {
    "levels.cu": safety.float32_fit_with_levels,
    "linear.cu": safety.linear_models,
    "readout.cu": safety.votes_and_probabilities,
    "twins.cu": safety.regression_in_slices,
    **dict.fromkeys(["near.cu", "sweeps.cu"], safety.sweeps_of_a_local_kernel),
    "stored.cu": safety.precomputed_fit,
    "tile_sparse.cuh": safety.long_sparse_rows,
}


def replacing(old, new):
    assert any(old in program.code for program in PROGRAMS)
    return lambda code: code.replace(old, new)


def run_scenarios(file=None):
    for scenario in [SHORTCUTS[file]] if file in SHORTCUTS else safety.SCENARIOS:
        with pytest.MonkeyPatch.context() as monkeypatch:
            scenario(monkeypatch)


def under_address_sanitizer(*arguments):
    environment = address_sanitizer_environment()
    return subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=ROOT, capture_output=True, text=True
    )


def test_no_kernel_has_a_race(emulate):
    device = emulate(mode="races", seed=7)
    run_scenarios()
    assert set(device.launches()) == {name for each in PROGRAMS for name in each.signatures()}


def test_no_kernel_leaves_its_arrays():
    files = ["tests/backends/cuda/test_safety.py", "tests/backends/test_steps.py"]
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
def test_every_barrier_is_missed_when_removed(emulate, place):
    file, number = place.split(":")
    lines = (source_folder() / file).read_text().splitlines()
    context = "\n".join(lines[int(number) - 1 : int(number) + 1]).lstrip()
    # A vote keeps its warp together, but no longer the block.
    without = re.sub(r"__syncthreads_or\(", "__ballot_sync(~0u, ", context, count=1)
    without = re.sub(r"__sync(threads|warp)\(\);", ";", without, count=1)
    emulate(mode="races", seed=7, edit=replacing(context, without))
    with pytest.raises(KernelFaultError, match=r"race|nothing wrote|diverged"):
        run_scenarios(file)


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("update.cu", "column < count ?", "column < count - 1 ?"),
        ("predict.cu", "run < runs[1];", "run < runs[1] - 1;"),
        ("tile_plain.cuh", "row_source[i][feature] : 0", "row_source[i][max(feature - 1, 0)] : 0"),
        ("tile_sparse.cuh", "lane < column.count &&", "lane < column.count - 1 &&"),
        ("tile_tensor.cuh", "wait_for_copies<STAGES - 2>", "wait_for_copies<STAGES - 1>"),
        ("ptx.cuh", "{%4, %5, %6, %7}", "{%4, %6, %5, %7}"),
    ],
)
def test_an_index_off_by_one_gives_a_wrong_result(emulate, file, right, wrong):
    emulate(edit=replacing(right, wrong))
    with pytest.raises((AssertionError, ValueError, Warning)):
        run_scenarios(file)


def test_bank_conflicts_are_counted(emulate):
    device = emulate(mode="races", edit=replacing("(piece ^ point % 8)", "piece"))
    safety.float32_prediction(None)
    assert (
        device.counts["predict"]["bank_conflicts"] > device.counts["predict"]["shared_requests"] / 2
    )


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("if (row >= n_rows) return;", "if (row > n_rows) return;"),
        ("at(min(k, count - 1))", "at(min(k, count))"),
        ("dynamic_memory + TILE_BYTES", "dynamic_memory + TILE_BYTES + 128"),
    ],
)
def test_an_index_past_the_end_trips_the_sanitizer(right, wrong):
    script = f"""
from gpusvm.backends.cuda import driver
from tests.emulator.device import EmulatedDevice
from tests.backends.cuda.test_safety import float32_prediction
device = EmulatedDevice("address", edit=lambda code: code.replace({right!r}, {wrong!r}))
driver.open_device = lambda index: device
float32_prediction(None)
"""
    errors = under_address_sanitizer("-c", script).stderr
    assert "heap-buffer-overflow" in errors or "leaves its arrays" in errors
