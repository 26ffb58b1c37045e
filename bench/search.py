"""Many fits on one data set: ``python -m bench.search [FOLDER] [--only NAME ...] [--no-peer]``.

Each way is timed in this process, after a small run of it has loaded its code. gpusvm's ways run
twice and the second time counts, as in the main benchmark; the first is shown beside it.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets, model_selection, svm

import gpusvm
from bench.cases import Data, Folder, generated

_C_VALUES = [0.1, 1, 10, 100, 1000]
_GAMMA_FACTORS = (0.5, 2)  # of "scale"
_PEER_PERMUTATIONS = 9  # each costs the peer the same, so its time is scaled up from these


def _timed(action: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def _search(load: Callable[[], Data], rows: int, peer: bool) -> str:
    X, y = (each[:rows] for each in load())
    grid = {"C": _C_VALUES, "gamma": [k / (X.shape[1] * float(X.var())) for k in _GAMMA_FACTORS]}
    ways = {
        "shared": gpusvm.GridSearchCV(gpusvm.SVC(), grid),
        "own loop": model_selection.GridSearchCV(gpusvm.SVC(), grid),
    }
    if peer:
        intelex = import_module("sklearnex.svm").SVC(cache_size=2000)
        ways["intelex"] = model_selection.GridSearchCV(intelex, grid)
    cells, ours = [], None
    for name, search in ways.items():
        search.set_params(cv=2, param_grid={"C": [1]}).fit(X[:3000], y[:3000])
        fit = partial(search.set_params(cv=5, param_grid=grid).fit, X, y)
        first = _timed(fit)[0]
        seconds = first if name == "intelex" else _timed(fit)[0]
        scores = search.cv_results_["mean_test_score"]
        ours = ours or (seconds, scores)
        apart = np.abs(scores - ours[1]).max()
        ratio = f"{seconds / ours[0]:.1f}x, scores ±{apart:.4f}"
        cells.append(f"{name} {seconds:.2f} s (first {first:.2f} s, {ratio})")
    return "; ".join(cells)


def _targets(peer: bool) -> str:
    X, y = datasets.make_regression(
        10_000, 2000, n_informative=200, n_targets=6, noise=100, random_state=0
    )
    X, y = X.astype(np.float32), y / y.std(axis=0)
    gpusvm.SVR().fit(X, y).predict(X[:2000])
    one, six = (_timed(partial(gpusvm.SVR().fit, X, each)) for each in (y[:, 0], y))
    for _, model in (one, six):
        model.predict(X[:1])
    predict_one, predict_six = (
        _timed(partial(each[1].predict, X[:2000]))[0] for each in (one, six)
    )
    return (
        f"fit {one[0]:.2f} s for one, {six[0]:.2f} s for six ({six[0] / one[0]:.2f}x); "
        f"predict {predict_six / predict_one:.2f}x"
    )


def _permutations(kernel: str, peer: bool) -> str:
    X, y = generated(200, 50_000)
    test = partial(gpusvm.permutation_test_score, gpusvm.SVC(kernel=kernel), X, y)
    test(n_permutations=1)
    seconds, (_, scores, _) = _timed(partial(test, n_permutations=1000))
    if not peer:
        return f"{seconds:.1f} s"
    test = partial(model_selection.permutation_test_score, svm.SVC(kernel=kernel), X, y)
    theirs, (_, first, _) = _timed(partial(test, n_permutations=_PEER_PERMUTATIONS))
    theirs *= 1001 / (_PEER_PERMUTATIONS + 1)
    apart = np.abs(first - scores[: len(first)]).max()
    return f"{seconds:.1f} s; scikit-learn {theirs:.0f} s ({theirs / seconds:.0f}x, ±{apart:.4f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    folder = Folder(options.folder)
    cases: dict[str, Callable[[bool], str]] = {
        "4k-x-200": partial(_search, partial(generated, 4000, 200), 4000),
        "10k-x-200": partial(_search, partial(generated, 10_000, 200), 10_000),
        "20k-x-200": partial(_search, partial(generated, 20_000, 200), 20_000),
        "6k-x-1000": partial(_search, partial(generated, 6000, 1000, 3, 2), 6000),
        "usps": partial(_search, partial(folder.dense, "usps"), 7291),
        "w8a-12k": partial(_search, partial(folder.dense, "w8a"), 12_000),
        "fashion-2-10k": partial(_search, partial(folder.fashion, True), 10_000),
        "fashion-10-10k": partial(_search, partial(folder.fashion, False), 10_000),
        "targets": _targets,
        "permutations-linear": partial(_permutations, "linear"),
        "permutations-rbf": partial(_permutations, "rbf"),
    }
    for name in options.only or cases:
        try:
            print(f"{name}: {cases[name](not options.no_peer)}", flush=True)
        except FileNotFoundError as error:
            print(f"{name}: no data: {error}")


if __name__ == "__main__":
    main()
