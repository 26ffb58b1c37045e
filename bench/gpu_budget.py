"""``python -m bench.gpu_budget``: an account of the CUDA path that needs no GPU.

It follows whole jobs, estimates their time on three cards, and fails if a count is past its limit.
With a GPU it measures their time too. The last line is everything as a JSON object.
"""

import argparse
import json
import sys
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from bench.gpu_account import Account, Job, emulate, follow, jobs
from bench.gpu_block import in_one_block
from bench.gpu_compile import compile_for, first_use
from bench.gpu_scaling import estimate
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
    "launches_per_round_with_sweeps": 10,
    "syncs_per_round": 0.25,
    "barriers_per_step": 3,
    "bank_conflicts": 0,
    "spill_bytes": 0,
    "missing_instructions": 0,
    "tensor_error": 5e-7,
    "tensor_error_one_large_feature": 1.5e-6,
    "steps_a9a": 14_000,
    "steps_a9a-C100": 20_000,
    "steps_covtype": 80_000,
    "steps_ijcnn1": 50_000,
    "rows_per_support_vector": 1.3,
    "allocations_in_a_fit": 2,
    "allocations_in_a_prediction": 0,
    "large_launches_with_idle_multiprocessors": 0,
    "kkt_gap": 2e-3,
    "largest_difference_from_cpu": 5e-3,  # of two fits, each within tol
}
_TARGETS = CARDS["A100"], CARDS["H100"]

# What the disassembly must hold: tensor products, 16-byte loads and one-instruction reductions.
_OF_TENSOR_PROGRAMS = ("HMMA.16816.F32", "LDSM.16.M88.4", "LDGSTS.E.BYPASS.128")
_OF_THE_SOLVER = ("LDG.E.128", "REDUX.MAX.S32")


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
    computed = device.download(RowCache(device, Kernel(RBF), points, n, whole=True).matrix)
    exact = X.astype(np.float64) @ X.T.astype(np.float64)
    lengths = np.sqrt(exact.diagonal())
    return float(np.abs((computed.reshape(n, n) - exact) / np.outer(lengths, lengths)).max())


PARTS: list[Callable[[], Counts]] = [main_loops, machine_code, tensor_error]


def counts_of(job: Job, account: Account) -> Counts:
    """The figures of a job that have limits."""
    kind = "fit" if job.method == "fit" else "prediction"
    counts = {
        f"allocations_in_a_{kind}": account["allocations"],
        "large_launches_with_idle_multiprocessors": account[
            "large_launches_with_idle_multiprocessors"
        ],
        "kkt_gap": account.get("kkt_gap", 0),
    }
    if f"steps_{job.name}" in LIMITS:
        counts[f"steps_{job.name}"] = account["serial_steps"]
    if job.name in ("w8a", "fashion-2") and "rows_per_support_vector" in account:
        counts["rows_per_support_vector"] = account["rows_per_support_vector"]
    return counts | {name: count for name, count in account.items() if "_per_round" in name}


def past_their_limits(counts: Counts) -> list[str]:
    return [name for name, count in counts.items() if not count <= LIMITS[name]]


def show(name: str, account: Account) -> None:
    print(name)
    for key, value in account.items():
        if key == "estimated_ms":
            for card, steps in value.items():
                listed = ", ".join(f"{step} {each:g}" for step, each in steps.items())
                print(f"  ESTIMATED ms, {card}: {listed}")
        else:
            print(f"  {key.replace('_', ' ')}: {value}", flush=True)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_budget", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="LIBSVM-format files; else stand-ins")
    parser.add_argument("--card", choices=CARDS, default="H100", help="whose sizes the jobs take")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="of the jobs")
    options, counts = parser.parse_args(arguments), Counts()
    for part in PARTS:
        print(part.__name__.replace("_", " "), flush=True)
        counts.update(part())
    report: dict[str, Any] = {"card": options.card, "first_use": first_use(), "cases": {}}
    show("first use", {k: v for k, v in report["first_use"].items() if k != "seconds_of_each"})

    def note(more: Counts) -> None:
        counts.update({name: max(count, counts.get(name, 0)) for name, count in more.items()})

    for job in jobs(options.folder):
        if not options.only or job.name in options.only:
            name = job.name if options.folder else f"stand-in for {job.name}"
            account = report["cases"][name] = follow(job, CARDS[options.card])
            show(name, account)
            note(counts_of(job, account))
    if options.folder and not options.only:
        report["emulated"] = emulate(options.folder, CARDS[options.card])
        for name, account in report["emulated"].items():
            show(f"{name}, on the emulator alone", account)
            note({key: account[key] for key in ("kkt_gap", "largest_difference_from_cpu")})
        report["several_gpus"] = estimate()
        show("ESTIMATED for several H100s, on 10M x 28", report["several_gpus"])

    failed = past_their_limits(counts)
    for name, count in counts.items():
        verdict = "PAST THE LIMIT" if name in failed else ""
        print(f"{name:42} {count:10.5g}   at most {LIMITS[name]:<8g} {verdict}".rstrip())
    print(json.dumps({**counts, **report, "passed": not failed}))
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
