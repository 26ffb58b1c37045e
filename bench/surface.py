"""The whole surface beside the faster peer: ``python -m bench.surface SEED ... [--one-core]``.

Each seed, or each of a range such as 0-49, is a case of surface_cases.py. The worst come last.
Every answer of gpusvm is checked, and one that is wrong or missing makes the command fail.
"""

import argparse
import multiprocessing
import signal
import statistics
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from importlib import import_module
from itertools import chain
from multiprocessing.connection import Connection
from typing import Any

from threadpoolctl import threadpool_limits

from bench.measure import LIBRARIES
from bench.score import score
from bench.surface_cases import Draw, draw

_PEERS = ("intelex", "scikit-learn")
_METHODS = ("predict", "decision_function", "predict_proba")
_PREDICTED_ROWS = 2000
_PATIENCE = 10  # a peer's fit is stopped at this many times ours, and counts as that
_SHORT = 0.1  # seconds; a peer's fit under this is a small input
_TOL, _SCORED_VALUES = 1e-3, 2e9  # past that many, the model's own float64 gap is taken

Times = dict[str, float]


def _best(action: Callable[[], object], clock: Callable[[], float]) -> float:
    """The least of up to five runs, and of at least two unless the first takes half a second."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < (0.5 if len(times) < 2 else 0.05):
        start = clock()
        action()
        times.append(clock() - start)
    return min(times)


def _work(
    library: str, case: Draw, data: Any, limit: float, one_core: bool, out: Connection
) -> None:
    (module, extra), (X, y) = LIBRARIES[library], data
    extra = {k: v for k, v in extra.items() if k != "cache_size" or "Linear" not in case.model}
    extra |= {"n_jobs": 1} if one_core and library == "intelex" else {}
    model = getattr(import_module(module), case.model)(**case.params, **extra)
    clock = time.thread_time if one_core else time.perf_counter

    def fit() -> None:
        signal.setitimer(signal.ITIMER_PROF if one_core else signal.ITIMER_REAL, limit)
        model.fit(X, y)  # the timer ends this process
        signal.setitimer(signal.ITIMER_PROF if one_core else signal.ITIMER_REAL, 0)

    with threadpool_limits(1) if one_core else nullcontext(), suppress(ValueError):
        if library.startswith("gpusvm"):
            fit()  # it may have a loop to compile
        times, rows = {"fit": _best(fit, clock)}, X[:_PREDICTED_ROWS]
        for method in _METHODS:
            if hasattr(model, method):
                times[method] = _best(partial(getattr(model, method), rows), clock)
        model.predict(X[:1])  # its loop may have to be compiled too
        times["one row"] = _best(partial(model.predict, X[:1]), clock)
        out.send(times | _quality(library, case, model, X, y))
        return
    out.send({})  # it refuses the case


def _quality(library: str, case: Draw, model: Any, X: Any, y: Any) -> Times:
    """Score a linear model by its objective, and a kernel model of ours by its gap."""
    if "Linear" in case.model:
        return {"objective": score(case.model, case.params, model, X, y).objective}
    if not library.startswith("gpusvm"):
        return {}
    is_large = X.shape[0] * len(model.support_) * max(case.classes / 10, 1) > _SCORED_VALUES
    gap = model.kkt_gap_ if is_large else score(case.model, case.params, model, X, y).gap
    return {"gap": gap, "warned": model.fit_status_}


def _verdict(ours: Times, theirs: dict[str, list[float]]) -> str:
    """Empty if gpusvm's answer is right. The quality figures are taken out of ``ours``."""
    if "objective" in ours:
        objective, best = ours.pop("objective"), min(theirs["objective"], default=float("inf"))
        return (
            ""
            if objective <= best * (1 + 1e-9)
            else f"WRONG: objective {objective / best - 1:+.0e}"
        )
    if "gap" not in ours:
        return "WRONG: not done in time" if ours else "WRONG: failed" if theirs["fit"] else ""
    gap, warned = ours.pop("gap"), ours.pop("warned")
    return "" if gap <= 2 * _TOL else f"{'warned' if warned else 'WRONG'}: gap {gap:.1e}"


def _measure(library: str, case: Draw, data: Any, limit: float, one_core: bool) -> Times:
    """In a forked process, which can be ended; only the fit's time is known if it was."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    arguments = library, case, data, limit, one_core, sender
    process = multiprocessing.get_context("fork").Process(target=_work, args=arguments)
    process.start()
    process.join()
    if receiver.poll():
        return receiver.recv()
    return {"fit": limit} if process.exitcode in (-signal.SIGPROF, -signal.SIGALRM) else {}


def _compare(case: Draw, one_core: bool) -> tuple[dict[str, tuple[float, float]], str]:
    """Return our time and the faster peer's for each operation, and what is wrong with
    our answer.
    """
    data, theirs = case.data(), defaultdict(list)
    ours = _measure("gpusvm-cpu", case, data, 120, one_core)
    limit = max(_PATIENCE * ours.get("fit", 0), 0.3)
    for peer in _PEERS:
        if hasattr(import_module(LIBRARIES[peer][0]), case.model):
            for operation, seconds in _measure(peer, case, data, limit, one_core).items():
                theirs[operation].append(seconds)
            limit = min([limit, *(max(each, 0.3) for each in theirs["fit"])])
    verdict = _verdict(ours, theirs)
    return {name: (ours[name], min(theirs[name])) for name in ours if theirs[name]}, verdict


def _warm_up() -> None:
    """Load the compiled loops, so that the forked processes inherit them."""
    import gpusvm

    for peer in _PEERS:
        import_module(LIBRARIES[peer][0])
    for is_sparse, dtype in [(False, "float32"), (False, "float64"), (True, "float64")]:
        X, y = Draw(0, "SVC", {}, 4000, 500, is_sparse, 2, False, False, dtype, 1).data()
        for model in (gpusvm.SVC(), gpusvm.SVC(kernel="linear"), gpusvm.LinearSVC(loss="hinge")):
            for rows in (100, 4000):
                model.fit(X[:rows], y[:rows]).predict(X[:9])


def _seeds(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=_seeds, nargs="+")
    parser.add_argument("--one-core", action="store_true", help="one thread, and processor time")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    _warm_up()
    results, wrong = defaultdict(list), 0
    for case in map(draw, chain(*options.seeds)):
        found, verdict = _compare(case, options.one_core)
        wrong += verdict.startswith("WRONG")
        cells = [f"{name} {a:.2g} s {b / a:.1f}x" for name, (a, b) in found.items()]
        print(f"{case}: {'; '.join(cells) or 'refused'} {verdict}", flush=True)
        for name, (ours, theirs) in found.items():
            family = "linear" if "Linear" in case.model else "kernel"
            size = "small " if name == "fit" and theirs < _SHORT else ""
            results[f"{family} models, {size}{name}"].append((theirs / ours, str(case)))
    for title, ratios in sorted(results.items()):
        mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
        under = sum(ratio < 2 for ratio, _ in ratios)
        print(f"\n{title}: {len(ratios)} cases, geometric mean {mean:.1f}x, {under} under 2x")
        for ratio, name in sorted(ratios)[:4]:
            print(f"  {ratio:.2f}x {name}")
    print(f"\n{wrong} wrong answers")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
