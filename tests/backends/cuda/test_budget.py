"""The counts of ``make gpu-budget`` are within their limits, and the sweep for a real GPU runs."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file

from bench import gpu_account, gpu_budget
from bench.gpu_replay import ReplayDevice
from bench.gpu_sweep import Sizes, sweep
from gpusvm import SVC, SVR
from gpusvm.backends.cuda import driver
from tests.emulator.device import CARDS, SMALL_CARD, EmulatedDevice
from tests.support import assert_exact, blobs, decision_values

pytestmark = pytest.mark.host_only


@pytest.mark.parametrize("part", gpu_budget.PARTS, ids=lambda part: part.__name__)
def test_within_the_budget(part):
    counts = part()
    assert counts
    assert not gpu_budget.past_their_limits(counts), counts


@pytest.mark.parametrize("job", gpu_account.jobs(None), ids=lambda job: job.name)
def test_whole_jobs_are_within_the_budget(job, monkeypatch):
    monkeypatch.setattr(gpu_account, "_PLAYBACKS", 1)
    account = gpu_account.follow(job, CARDS["H100"])
    assert not gpu_budget.past_their_limits(gpu_budget.counts_of(job, account)), account
    assert account["values_per_floor"] >= 1
    assert account["launches"] > 4 * account["rounds"]
    for steps in account["estimated_ms"].values():
        assert steps.pop("total") == pytest.approx(sum(steps.values()), abs=0.1)


@pytest.mark.usefixtures("small_working_set")
@pytest.mark.parametrize(
    ("model", "n_features", "n_classes"), [(SVC(), 12, 3), (SVC(), 130, 2), (SVR(), 3, 2)]
)
def test_the_replay_does_what_the_kernels_do(monkeypatch, model, n_features, n_classes):
    monkeypatch.setattr("gpusvm.solver.solve._SMALL_SIZE", 0)
    (X, y), found = blobs(200, n_features, n_classes, separation=3), []
    for device in (EmulatedDevice(), ReplayDevice(SMALL_CARD)):
        monkeypatch.setattr(driver, "open_device", lambda _, device=device: device)
        assert_exact(model.set_params(device="cuda").fit(X, y), X, y)
        found.append((np.sum(model.n_iter_), decision_values(model, X), device))
    (steps, values, emulated), (replayed_steps, replayed_values, replay) = found
    assert replayed_steps == pytest.approx(steps, rel=0.15)
    assert_allclose(replayed_values, values, atol=3 * model.tol)
    assert {each.kernel for each in replay.works} - {""} == set(emulated.launches())
    assert sum(each.pair_steps for each in replay.works) == replayed_steps


def test_real_files_go_through_the_kernels_alone(tmp_path):
    X, y = blobs(130, 20)
    dump_svmlight_file(X, y, str(tmp_path / "svmguide1"))
    (account,) = gpu_account.emulate(tmp_path, SMALL_CARD).values()
    assert max(account["kkt_gap"], account["largest_difference_from_cpu"]) < 2e-3


@pytest.mark.parametrize(("count", "status"), [(3, 0), (3.5, 1), (np.nan, 1)])
def test_the_command_fails_past_a_limit(monkeypatch, capsys, count, status):
    monkeypatch.setattr(gpu_budget, "PARTS", [lambda: {"barriers_per_step": count}])
    monkeypatch.setattr(gpu_budget, "jobs", lambda folder: [])
    monkeypatch.setattr(gpu_budget, "first_use", dict)
    assert gpu_budget.main([]) == status
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["passed"] == (status == 0)


def test_the_sweep_covers_every_tile_and_working_set(emulate):
    device = emulate()
    chosen = device.tuning
    results = json.loads(
        json.dumps(sweep(device, np, Sizes(70, 40, (20,), (32, 64), ((90, 5),), 1)))
    )
    assert [row["by"] for row in results["update"]] == [
        "64 x 64, 3 stages",
        "64 x 64, 2 stages",
        "plain FMA",
        "FP32 cuBLAS, the product alone",
    ]
    assert [row["working_set"] for row in results["working_sets"]] == [32, 64]
    assert device.tuning == chosen
