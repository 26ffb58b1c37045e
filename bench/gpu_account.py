"""What whole jobs ask of a GPU at the product's own settings, and how long that might take."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import gpusvm
from bench.cases import Case, Folder, all_cases, generated
from bench.gpu_rates import RATES, modelled_seconds
from bench.gpu_replay import ReplayDevice, Work
from bench.score import score
from bench.stand_ins import like_a9a, like_ijcnn1
from gpusvm.backends.cuda import driver
from gpusvm.backends.cuda.self_test import SelfTest
from gpusvm.backends.cuda.tuning import Card
from gpusvm.core.arrays import spread
from gpusvm.core.data import as_dense
from tests.emulator.device import EmulatedDevice

Account = dict[str, Any]

_LARGE_LAUNCH = 1e7  # kernel values; from here on, every multiprocessor must have a block
_PRODUCTS = ("update", "update_stored", "store_rows", "predict")
_PLAYBACKS = 7
_SCORED_VALUES = 2e9  # past it, the independent check would outlast the job


@dataclass(frozen=True)
class Job:
    name: str
    case: Case
    method: str = "fit"  # or a kind of prediction, of the training rows


def jobs(folder: Path | None) -> list[Job]:
    """Those whose data is in the folder; with no folder, generated stand-ins."""
    cases = {case.name: case for case in all_cases(folder)}
    if folder is None:
        cases["a9a"] = replace(cases["a9a"], load=like_a9a)
        cases["ijcnn1"] = replace(cases["ijcnn1"], load=like_ijcnn1)
        cases["letter"] = replace(
            cases["letter"], load=partial(generated, 2400, 16, 4, 2), params={}
        )
        cases["w8a"] = cases["8k-x-1000"]  # wide enough for the row cache
        names = ["a9a", "ijcnn1", "w8a", "letter"]
    else:
        files = Folder(folder).files
        names = ["a9a", "a9a-C100", "ijcnn1", "w8a", "covtype", "cadata-svr", "letter"]
        names = [name for name in names if name.partition("-")[0] in files]
        names += ["fashion-2"] * Folder(folder).has_fashion
    found = [Job(name, cases[name]) for name in names]
    if "letter" in names:
        params = {**cases["letter"].params, "probability": True, "random_state": 0}
        calibrated = replace(cases["letter"], params=params)
        found += [
            Job("letter-probability", calibrated),
            Job("letter-predict-proba", calibrated, "predict_proba"),
        ]
    return found


def follow(job: Job, card: Card) -> Account:
    """Of a warm run: the second in a process, or a model's second prediction."""
    (X, y), device = job.case.load(), ReplayDevice(card)
    model = getattr(gpusvm, job.case.kind)(**job.case.params)
    if job.method == "fit":
        run = partial(model.set_params(device="cuda").fit, X, y)
    else:
        run = partial(getattr(model.set_params(device="cpu").fit(X, y), job.method), X)
        model.set_params(device="cuda")
    with patch.object(driver, "open_device", return_value=device):
        if job.method != "fit":
            run()
        device.record()
        run()
        host_seconds = min(_seconds(run, device.play_back) for _ in range(_PLAYBACKS))
    works = device.works + [Work("allocations")] * device.allocations()
    account: Account = _counts(works, card) | {"host_ms": round(1e3 * host_seconds, 1)}
    floor = (
        _floor(model, X.shape[0], y) if job.method == "fit" else X.shape[0] * len(model.support_)
    )
    account["values_per_floor"] = round(sum(account["values"].values()) / floor, 2)
    if job.method == "fit":
        account["support_vectors"], account["kkt_gap"] = len(model.support_), model.kkt_gap_
        if floor <= _SCORED_VALUES:
            account["kkt_gap"] = score(job.case.kind, job.case.params, model, X, y).gap
    if stored := sum(each.values for each in works if each.kernel == "store_rows"):
        account["rows_per_support_vector"] = round(stored / X.shape[0] / len(model.support_), 3)
    account["estimated_ms"] = {
        name: _in_milliseconds(modelled_seconds(works, host_seconds, rates))
        for name, rates in RATES.items()
    }
    if driver.gpu_is_present():
        run()
        account["measured_ms"] = round(1e3 * min(_seconds(run) for _ in range(3)), 1)
        account["measured_on"] = driver.open_device(None).description
    return account


def emulate(folder: Path, card: Card) -> dict[str, Account]:
    """Real data through the shipped kernels alone, self-test included, against the CPU backend."""
    data, accounts = Folder(folder), {}
    chosen: dict[str, tuple[Callable[[], Any], Account, int]] = {
        "svmguide1": (lambda: data.scaled("svmguide1"), {"C": 2, "gamma": 2}, 3089),
        "usps": (lambda: _odd_against_even(*data.dense("usps")), {"C": 10, "gamma": 0.05}, 2300),
    }
    for name, (load, params, n_rows) in chosen.items():
        if name not in data.files:
            continue
        X, y = load()
        X, y, tested = X[:n_rows], y[:n_rows], X[spread(len(X), 300)]
        device = EmulatedDevice(capacity=card.memory_bytes, card=card)
        device.self_test = SelfTest()
        with patch.object(driver, "open_device", return_value=device):
            model: Any = gpusvm.SVC(device="cuda", **params).fit(X, y)
            values = model.decision_function(tested)
        on_cpu = gpusvm.SVC(device="cpu", **params).fit(X, y).decision_function(tested)
        accounts[name] = {
            "rows": len(y),
            "kkt_gap": score("SVC", params, model, X, y).gap,
            "largest_difference_from_cpu": float(np.abs(values - on_cpu).max()),
            "on_tensor_cores": sorted(
                each.file for each in device.compiled if each.variant.layout == "SPLIT"
            ),
        }
    return accounts


def _odd_against_even(X: Any, y: Any) -> tuple[Any, Any]:
    return X, y % 2


def _seconds(run: Callable[[], object], before: Callable[[], None] = lambda: None) -> float:
    before()
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _counts(works: list[Work], card: Card) -> Account:
    launches = [each for each in works if each.kernel]
    products = [each for each in launches if each.kernel in _PRODUCTS and each.blocks]
    large = [each.blocks for each in products if each.values + each.values_read >= _LARGE_LAUNCH]
    values: Counter[str] = Counter()
    for each in launches:
        values[each.precision] += each.values
    allocations = sum(each.step == "allocations" for each in works)
    return {
        "rounds": sum(each.pair_steps > 0 for each in launches),
        "launches": len(launches),
        **_of_a_round(works),
        "waits": sum(each.waits for each in works) + 2 * allocations,  # freeing waits too
        "allocations": allocations,
        "median_blocks": int(np.median([each.blocks for each in products])),
        "fewest_blocks_of_a_large_launch": int(min(large)) if large else None,
        "large_launches_with_idle_multiprocessors": int(
            sum(each < card.multiprocessors for each in large)
        ),
        "serial_steps": sum(each.longest_chain for each in launches),
        "values": dict(+values),
    }


def _of_a_round(works: list[Work]) -> Account:
    """Means from the solver's first launch to its last, so with reports and changes of level."""
    starts = [k for k, each in enumerate(works) if each.kernel == "solve"]
    if len(starts) < 2:
        return {}
    rounds = [works[start:stop] for start, stop in pairwise(starts)]
    kind = "_with_sweeps" if any(each.step == "join" for each in works) else ""
    launches = np.mean([sum(bool(each.kernel) for each in own) for own in rounds])
    waits = np.mean([any(each.waits for each in own) for own in rounds])
    return {f"launches_per_round{kind}": round(launches, 2), "syncs_per_round": round(waits, 3)}


def _floor(model: Any, n_rows: int, y: Any) -> int:
    """Rows × support vectors, summed over the class pairs: the values of one full check."""
    if len(model.n_support_) < 3:
        return n_rows * len(model.support_)
    sizes = np.unique(y, return_counts=True)[1]
    lines, vectors = np.nonzero(as_dense(model.dual_coef_))
    own = np.repeat(np.arange(len(sizes)), model.n_support_)[vectors]
    return int((sizes[own] + sizes[lines + (lines >= own)]).sum())


def _in_milliseconds(seconds: dict[str, float]) -> dict[str, float]:
    by_step = {"total": sum(seconds.values()), **seconds}
    return {step: round(1e3 * each, 2) for step, each in by_step.items()}
