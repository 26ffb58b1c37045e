"""``python -m bench.gpu_budget``: what can be counted of the CUDA path with no GPU.

It runs on the emulator, NVRTC and the CPU backend, and fails if a count is past its limit. The last
line is the counts as a JSON object.
"""

import argparse
import json
import sys
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.cases import Case, Data, all_cases
from bench.gpu_block import in_one_block
from bench.gpu_compile import compile_for
from bench.gpu_replay import like_a9a, like_ijcnn1, replay
from gpusvm import SVC
from gpusvm.backends.cuda import driver
from gpusvm.backends.cuda.cache import RowCache
from gpusvm.backends.cuda.points import PlacedRows
from gpusvm.backends.cuda.programs import all_programs
from gpusvm.backends.cuda.tuning import tuning_for
from gpusvm.backends.protocol import Workspace
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import RBF, Kernel
from tests.emulator.device import CARDS, EmulatedDevice

Counts = dict[str, float]

LIMITS: Counts = {
    "launches_per_round": 6,
    "syncs_per_round": 0.25,
    "barriers_per_step": 3,
    "bank_conflicts": 0,
    "spill_bytes": 0,
    "missing_instructions": 0,
    "tensor_error": 5e-7,
    "tensor_error_one_large_feature": 1.5e-6,
    "steps_a9a": 25_000,
    "steps_ijcnn1": 50_000,
    "rows_per_support_vector": 1.3,
}
_TARGETS = CARDS["A100"], CARDS["H100"]

# What the disassembly must hold: tensor products, 16-byte loads and one-instruction reductions.
_OF_TENSOR_PROGRAMS = ("HMMA.16816.F32", "LDSM.16.M88.4", "LDGSTS.E.BYPASS.128")
_OF_THE_SOLVER = ("LDG.E.128", "REDUX.MAX.S32")


def traffic() -> Counts:
    """Over whole fits, set-up and checks included, which a small working set makes long.

    Rounds that were queued in vain do not count, but their launches do.
    """
    random, launches, syncs = np.random.default_rng(0), [], []
    for name, n_rows, n_features, n_classes in [
        ("1 pair", 1100, 4, 2),
        ("15 pairs", 960, 4, 6),
        ("1 pair on the row cache", 720, 400, 2),
        ("3 pairs on one table", 600, 100, 3),
    ]:
        y = np.arange(n_rows) % n_classes
        X = random.normal(size=(n_rows, 4)) + random.normal(size=(n_classes, 4))[y] / 2
        X = X @ np.linalg.qr(random.normal(size=(n_features, 4)))[0].T
        device = EmulatedDevice()
        device.tuning = device.tuning._replace(working_set=32)
        with patch.object(driver, "open_device", return_value=device):
            SVC(device="cuda", C=5).fit(X, y)
        rounds = device.counts["solve"]["launches_with_barriers"]
        launches.append(device.launches().total() / rounds)
        syncs.append(sum(event == "download" for event, _ in device.log) / rounds)
        print(
            f"  {name}: {rounds} rounds, of {launches[-1]:.2f} launches and {syncs[-1]:.2f} syncs"
        )
    return {"launches_per_round": max(launches), "syncs_per_round": max(syncs)}


def main_loops() -> Counts:
    """With an H100's tiles. Of the solver, what more steps add; of the tiles, the whole kernels."""
    few, many = _one_round(10), _one_round(40)
    steps = {name: count - few["solve"][name] for name, count in many["solve"].items()}
    watched = [steps, many["gram"], many["update"]]
    print(f"  {sum(each['shared_requests'] for each in watched):,} requests to shared memory")
    return {
        "barriers_per_step": steps["barriers"] / 30,
        "bank_conflicts": sum(each["bank_conflicts"] for each in watched),
    }


def _one_round(steps: int) -> Any:
    def run_round(space: Workspace) -> None:
        for step in (space.gram, space.solve, space.update):
            step()
        assert space.report()[0].steps == steps

    device = EmulatedDevice("races", card=CARDS["H100"])
    in_one_block(device, 288, 40, steps, run_round)  # the solver has two warps
    return device.counts


def machine_code() -> Counts:
    """Of every program that an A100 or an H100 uses."""
    spilt = missing = 0
    for card in _TARGETS:
        tuning = tuning_for(card)
        for program in all_programs(filter(None, (tuning.tensor_tile, tuning.prediction_tile))):
            compiled = compile_for(program, card.architecture)
            spilt += sum(each.spill_bytes for each in compiled.usage().values())
            wanted: tuple[str, ...] = _OF_THE_SOLVER if "solve" in program.signatures() else ()
            if wanted := _OF_TENSOR_PROGRAMS if program.variant.layout == "SPLIT" else wanted:
                listing = compiled.instructions()
                found = {name: listing.count(name) for name in wanted}
                missing += list(found.values()).count(0)
                print(f"  sm_{card.architecture} {program.name}: {found}")
    return {"spill_bytes": spilt, "missing_instructions": missing}


def tensor_error() -> Counts:
    """The worst |x·y as computed - x·y| / (|x| |y|), on a model of an H100's arithmetic."""
    random, n = np.random.default_rng(0), 64
    kinds: dict[str, Callable[[int], Array]] = {
        "normal": lambda width: random.normal(size=(n, width)),
        "uniform": lambda width: random.random((n, width)),
        "nearly constant": lambda width: random.normal(1, 0.01, (n, width)),
        "mostly zero": lambda width: random.random((n, width)) * (random.random((n, width)) < 0.5),
        "one large feature": lambda width: np.c_[
            random.uniform(1, 1.02, n), random.normal(0, 1e-4, (n, width - 1))
        ],
    }
    scales = np.logspace(-6, 6, n)[:, None]  # one for each row
    worst = dict.fromkeys(kinds, 0.0)
    for kind, width in product(kinds, (20, 123, 784, 4096)):
        worst[kind] = max(worst[kind], _product_error(kinds[kind](width) * scales))
    print("  " + ", ".join(f"{kind} {error:.1e}" for kind, error in worst.items()))
    dominated = worst.pop("one large feature")
    return {"tensor_error": max(worst.values()), "tensor_error_one_large_feature": dominated}


def _product_error(X: Array) -> float:
    device, (n, width), X = EmulatedDevice(), X.shape, X.astype(np.float32)
    tile = device.tuning.tensor_tile
    points = PlacedRows(device, X).prepare(np.zeros(width), np.float32, None, tile)
    computed = device.download(RowCache(device, Kernel(RBF), points, n, whole=True).table)
    exact = X.astype(np.float64) @ X.T.astype(np.float64)
    lengths = np.sqrt(exact.diagonal())
    return float(np.abs((computed.reshape(n, n) - exact) / np.outer(lengths, lengths)).max())


def solver_work(folder: Path | None = None) -> Counts:
    """With an H100's working set, on the data in the folder or else on generated stand-ins."""
    cases = {case.name: case for case in all_cases(folder)}
    working_set, counts = tuning_for(CARDS["H100"]).working_set, {}
    for name, stand_in in {"a9a": like_a9a, "ijcnn1": like_ijcnn1, "w8a": None}.items():
        case, data = _case_or(cases[name], stand_in, cases["8k-x-1000"])
        done = replay(data, case.params, working_set)
        print(f"  {case.name}: {done.steps:,} steps, {done.support:,} support vectors")
        if stand_in:
            counts[f"steps_{name}"] = float(done.steps)
        else:  # wide enough for the row cache
            counts["rows_per_support_vector"] = len(done.rows) / done.support
    return counts


def _case_or(case: Case, stand_in: Callable[[], Data] | None, other: Case) -> tuple[Case, Data]:
    try:
        return case, case.load()
    except FileNotFoundError:
        if stand_in:
            other = Case(case.group, f"a stand-in for {case.name}", stand_in, case.params)
        return other, other.load()


PARTS: list[Callable[[], Counts]] = [traffic, main_loops, machine_code, tensor_error, solver_work]


def past_their_limits(counts: Counts) -> list[str]:
    return [name for name, count in counts.items() if not count <= LIMITS[name]]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_budget", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="with a9a, ijcnn1 and w8a")
    folder, counts = parser.parse_args(arguments).folder, {}
    for part in PARTS:
        print(part.__name__.replace("_", " "), flush=True)
        counts.update(solver_work(folder) if part is solver_work else part())
    failed = past_their_limits(counts)
    for name, count in counts.items():
        verdict = "PAST THE LIMIT" if name in failed else ""
        print(f"{name:32} {count:10.5g}   at most {LIMITS[name]:<8g} {verdict}".rstrip())
    print(json.dumps({**counts, "passed": not failed}))
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
