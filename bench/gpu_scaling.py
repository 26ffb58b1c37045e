"""``python -m bench.gpu_scaling``: an estimate of what several H100s gain on ten million rows.

No machine here can follow such a fit. So a sample of it is followed through ``device="cuda:all"``,
and its work is enlarged by the law that fits obey: with s times the rows there are s times the
rounds, and each pass over the rows is s times as long.
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import gpusvm
from bench.cases import Data, generated
from bench.gpu_rates import RATES, modelled_seconds
from bench.gpu_replay import ReplayDevice, Work
from gpusvm.backends.cuda import driver
from gpusvm.backends.cuda.shared import SharedRows
from gpusvm.cluster import gpus
from gpusvm.cluster.part import Part
from tests.emulator.device import CARDS

ROWS, FEATURES = 10_000_000, 28
_PASSES_OVER_THE_ROWS = ("select", "update", "report", "predict")


def estimate(sample_rows: int = 200_000, counts: tuple[int, ...] = (2, 8)) -> dict[str, object]:
    """Return the modelled seconds of each step on each number of GPUs, and the speed-ups."""
    data = generated(sample_rows, FEATURES)
    seconds = {count: _modelled_seconds(data, count) for count in (1, *counts)}
    totals = {count: sum(steps.values()) for count, steps in seconds.items()}
    return {
        **{
            f"seconds_on_{count}": {step: round(each, 1) for step, each in steps.items()}
            for count, steps in seconds.items()
        },
        **{f"speed_up_on_{count}": round(totals[1] / totals[count], 2) for count in counts},
    }


def _modelled_seconds(data: Data, count: int) -> dict[str, float]:
    """Of the busiest GPU, after the host's work for all, which one interpreter does in turn."""
    devices, scale = [ReplayDevice(CARDS["H100"]) for _ in range(count)], ROWS / len(data[1])
    model, solve_joint = gpusvm.SVC(device="cuda:all"), Part._solve_joint

    def solve_joint_as_one_step(*given: Any) -> Any:
        """Its rounds are over a working set, which does not grow with the rows."""
        works, first = devices[0].works, len(devices[0].works)
        solution = solve_joint(*given)
        works[first:] = [
            each._replace(step="joint rounds") if each.step in _PASSES_OVER_THE_ROWS else each
            for each in works[first:]
        ]
        return solution

    with (
        patch.object(driver, "open_device", lambda index: devices[index or 0]),
        patch.object(driver, "device_count", lambda: count),
        # The sample must take the path of the whole: it uses every GPU, and sweeps do not pay.
        patch.object(gpus, "_HOST_COST", 1),
        patch.object(SharedRows, "_prices", return_value=None),
        patch.object(Part, "_solve_joint", solve_joint_as_one_step),
    ):
        model.fit(*data)
        for device in devices:
            device.play_back()
        started = time.perf_counter()
        model.fit(*data)
        host_seconds = time.perf_counter() - started
    of_each = [
        modelled_seconds(_enlarged(device.works, scale), host_seconds, RATES["H100"])
        for device in devices
    ]
    busiest = max(of_each, key=lambda steps: sum(steps.values()))
    return {step: scale * each for step, each in busiest.items()}


def _enlarged(works: list[Work], scale: float) -> Iterator[Work]:
    for work in works:
        if work.step in _PASSES_OVER_THE_ROWS:
            grown = ("blocks", "values", "values_read", "multiply_adds", "n_bytes")
            yield work._replace(**{name: scale * getattr(work, name) for name in grown})
        elif work.step != "allocations":
            yield work


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_scaling", description=__doc__)
    parser.add_argument("--sample-rows", type=int, default=200_000)
    for name, value in estimate(parser.parse_args().sample_rows).items():
        print(f"ESTIMATED {name.replace('_', ' ')}: {value}")


if __name__ == "__main__":
    main()
