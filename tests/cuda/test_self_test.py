"""A kernel that disagrees with the reference is never used; and the sizes chosen for real cards."""

import numpy as np
import pytest

from gpusvm import SVC, DeviceError, DeviceWarning
from gpusvm.backends.cuda import self_test
from gpusvm.backends.cuda.programs import all_programs
from gpusvm.backends.cuda.self_test import run_self_test
from gpusvm.backends.cuda.tuning import tuning_for
from tests.cuda.test_emulator import replacing
from tests.emulator.device import CARDS
from tests.support import assert_exact, blobs


def test_it_runs_every_program(emulate, monkeypatch):
    device, ran = emulate(), set()
    run = device._run
    monkeypatch.setattr(device, "_run", lambda *given: ran.add(given[:2]) or run(*given))
    run_self_test(device)
    assert device.tuning == tuning_for(device.card)
    assert device.used == 0
    programs = all_programs([device.tuning.tensor_tile])
    assert {kernel for _, kernel in ran} == {k for each in programs for k in each.signatures()}
    assert {each for each in programs if "predict" not in each.name} <= {each for each, _ in ran}


@pytest.mark.parametrize(
    ("right", "wrong", "note", "unused"),
    [
        ("add_term(LOW, HIGH);", "", "tensor cores switched off .wrong", "split"),
        (
            "* pitch + row] = product",
            "* pitch + row] = -product",
            "stored rows switched",
            "store_rows",
        ),
    ],
)
def test_what_has_a_substitute_is_switched_off(emulate, monkeypatch, right, wrong, note, unused):
    device = emulate(edit=replacing(right, wrong))
    with pytest.warns(DeviceWarning, match=note) as caught:
        run_self_test(device)
    assert len(caught) == 1
    assert "switched off" in device.self_test
    assert "\n" not in device.self_test

    device.log.clear()
    monkeypatch.setattr("gpusvm.solver.solve._SMALL_SIZE", 0)
    X, y = blobs(90, 300, n_classes=3, separation=8)
    assert_exact(SVC(device="cuda").fit(X, y), X, y)
    assert unused not in device.launches()


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("next.rising > own.rising)", "next.rising < own.rising)", "dense rows .wrong working set"),
        ("with_up.at[k] - with_down.at[k]", "with_up.at[k]", "dense rows .wrong solution"),
        ("start + lane < end ?", "start + lane < end - 1 ?", "sparse rows .wrong kernel values"),
        ("pull[r] *= curvature[r]", "pull[r] *= 1", "linear models .wrong sums"),
    ],
)
def test_anything_else_rules_the_card_out(emulate, right, wrong, cause):
    with pytest.raises(DeviceError, match=f"fails the self-test for {cause}"):
        run_self_test(emulate(edit=replacing(right, wrong)))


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
def test_the_oldest_and_the_largest_tiles(emulate, card):
    """A T4 also has other instructions, for products, copies and reductions."""
    device = emulate(card=CARDS[card], seed=1)
    device.tuning = device.tuning._replace(working_set=64, stores_rows=False)
    self_test._tensor_cores(device)
    assert device.launches()["split"] > 0


def test_a_working_set_larger_than_a_block_of_threads(emulate):
    device, (X, y) = emulate(card=CARDS["H100"]), blobs(2600, 3, separation=2.5)
    assert_exact(SVC(device="cuda").fit(X := X.astype(np.float32), y), X, y)
    assert device.peak > 4 * 2048**2
