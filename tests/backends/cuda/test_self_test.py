"""A kernel that disagrees with the reference is never used; and the sizes chosen for real cards."""

import numpy as np
import pytest

from bench.gpu_compile import first_programs
from gpusvm import SVC, DeviceError, DeviceWarning, LinearSVC
from gpusvm.backends.cuda import first_use
from gpusvm.backends.cuda.checks import CHECKS
from gpusvm.backends.cuda.programs import Variant, all_programs, program_of
from gpusvm.backends.cuda.self_test import SelfTest
from gpusvm.backends.cuda.tuning import sparse_tile, tuning_for
from tests.backends.cuda.test_emulator import replacing
from tests.emulator.device import CARDS
from tests.support import assert_exact, blobs, documents

pytestmark = pytest.mark.host_only


@pytest.fixture
def examined(emulate):
    def examined(**options):
        device = emulate(**options)
        device.self_test = SelfTest()
        return device

    return examined


def test_each_program_has_a_check_that_runs_its_kernels(examined, monkeypatch):
    device, ran, threads = examined(), set(), {}
    run = device._run

    def watch(program, kernel, grid, n_threads, *more):
        ran.add((program, kernel))
        threads[kernel] = max(threads.get(kernel, 0), n_threads)
        run(program, kernel, grid, n_threads, *more)

    monkeypatch.setattr(device, "_run", watch)
    programs = first_use.every_program(device.tuning)
    assert device.self_test.run_all(device) == f"{len(programs)} programs passed"
    assert device.used == 0
    assert set(CHECKS) == {each.file for each in all_programs([device.tuning.tensor_tile])}
    assert {each for each, _ in ran} == set(programs)
    assert set(threads) == {kernel for each in programs for kernel in each.signatures()}
    del threads["narrow"]  # it is written for one warp
    assert min(threads.values()) > 32  # or the code that joins warps would go untried


@pytest.mark.usefixtures("stay_sparse", "small_working_set")
@pytest.mark.parametrize(
    ("model", "data"),
    [
        (SVC(), blobs(100)),
        (SVC(), blobs(1400, 12, separation=3)),
        (SVC(kernel="linear"), blobs(100, 12)),
        (SVC(), documents(100, 500)),
        (LinearSVC(), blobs(100)),
    ],
)
def test_a_job_checks_what_it_runs_and_nothing_else(emulate, examined, monkeypatch, model, data):
    plain, ran = emulate(), set()
    run = plain._run
    monkeypatch.setattr(plain, "_run", lambda *given: ran.add(given[0]) or run(*given))
    model.set_params(device="cuda").fit(*data).predict(data[0])
    device = examined()
    model.fit(*data).predict(data[0])
    assert sorted(device.compiled, key=str) == sorted(ran, key=str)


def test_a_first_default_svc_compiles_only_the_programs_of_its_path():
    """Their number stands in for their time, which ``make gpu-budget`` measures."""
    programs, tuning = first_programs(), tuning_for(CARDS["H100"])
    X = np.empty((5000, 10))
    planned = [first_use.for_job(kind, X, len(X), tuning) for kind in ("fit", "prediction")]
    assert {*planned[0], *planned[1]} <= set(programs)
    assert len(programs) <= 13


@pytest.mark.parametrize(
    ("right", "wrong", "note", "unused"),
    [
        ("add_term(LOW, HIGH);", "", "tensor cores switched off .*wrong", "split"),
        (
            "* pitch + row] = product",
            "* pitch + row] = -product",
            "stored rows switched",
            "store_rows",
        ),
    ],
)
def test_what_has_a_substitute_is_switched_off(examined, monkeypatch, right, wrong, note, unused):
    monkeypatch.setattr("gpusvm.solver.solve._SMALL_SIZE", 0)
    monkeypatch.setattr("gpusvm.backends.cuda.backend.LARGEST_WORKING_SET", 32)
    device, (X, y) = examined(edit=replacing(right, wrong)), blobs(90, 300, 3, separation=8)
    with pytest.warns(DeviceWarning, match=note) as caught:
        SVC(device="cuda").fit(X, y)
    assert len(caught) == 1
    device.log.clear()
    assert_exact(SVC(device="cuda").fit(X, y), X, y)
    assert unused not in device.launches()


@pytest.mark.parametrize(
    ("file", "right", "wrong", "cause"),
    [
        ("select.cu", "next.rising > own.rising)", "next.rising < own.rising)", "working set"),
        ("solve.cu", "with_up.at[k] - with_down.at[k]", "with_up.at[k]", "solution"),
        ("solve.cu", "listened = min(lane, last_warp)", "listened = 0", "(solution|bounds)"),
        ("gram.cu", "lane < column.count &&", "lane < column.count - 1 &&", "kernel values"),
        ("residuals.cu", "given[r] * factors[r]", "given[r]", "sums"),
    ],
)
def test_anything_else_rules_the_card_out(examined, file, right, wrong, cause):
    device = examined(edit=replacing(right, wrong))
    program = program_of(file, Variant(np.float32, np.float32, "SPARSE", sparse_tile(np.float32)))
    with pytest.raises(DeviceError, match=f"fails the self-test .{file}.*wrong {cause}"):
        device.may_use([program])
    with pytest.raises(DeviceError, match=cause):
        SVC(device="cuda").fit(*blobs(20))


@pytest.mark.parametrize(
    ("card", "tile", "for_prediction", "working_set"),
    [
        ("T4", (64, 2), (64, 2), 1024),
        ("RTX 3070", (128, 2), (64, 3), 1024),
        ("A100", (128, 3), (128, 3), 2048),
        ("H100", (128, 3), (128, 3), 2048),
    ],
)
def test_sizes_follow_the_card(card, tile, for_prediction, working_set):
    tuning = tuning_for(CARDS[card])
    assert [(each.rows, each.stages) for each in tuning[:2]] == [tile, for_prediction]
    assert tuning.working_set == working_set


@pytest.mark.parametrize("card", ["T4", "H100"])
def test_the_oldest_and_the_largest_tiles(examined, card):
    """A T4 also has other instructions, for products, copies and reductions."""
    device = examined(card=CARDS[card], seed=1)
    programs = first_use.every_program(device.tuning)
    assert device.may_use([each for each in programs if each.variant.layout == "SPLIT"])
    assert {"gram", "update", "store_rows", "predict"} <= set(device.launches())


def test_a_working_set_larger_than_a_block_of_threads(emulate):
    device, (X, y) = emulate(card=CARDS["H100"]), blobs(2600, 3, separation=2.5)
    assert_exact(SVC(device="cuda").fit(X := X.astype(np.float32), y), X, y)
    assert device.peak > 4 * 2048**2
