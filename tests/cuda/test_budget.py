"""The counts of ``make gpu-budget`` are within their limits, and the sweep for a real GPU runs."""

import json

import numpy as np
import pytest

from bench import gpu_budget
from bench.gpu_sweep import Sizes, sweep

pytestmark = pytest.mark.host_only


@pytest.mark.parametrize("part", gpu_budget.PARTS, ids=lambda part: part.__name__)
def test_within_the_budget(part):
    counts = part()
    assert counts
    assert not gpu_budget.past_their_limits(counts), counts


@pytest.mark.parametrize(("count", "status"), [(3, 0), (3.5, 1), (np.nan, 1)])
def test_the_command_fails_past_a_limit(monkeypatch, capsys, count, status):
    monkeypatch.setattr(gpu_budget, "PARTS", [lambda: {"barriers_per_step": count}])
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
