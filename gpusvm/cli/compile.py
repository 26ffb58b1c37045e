"""``gpusvm compile``: fill Numba's disk cache, by running a tiny job of each usual kind."""

import multiprocessing
import os
import tempfile
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count
from scipy import sparse

import gpusvm
from gpusvm.cli.arguments import Parser
from gpusvm.core.data import Matrix
from gpusvm.runtime import warm_up

Job = Callable[[], None]
_LOWEST_PRIORITY = 19


def parser() -> Parser:
    return Parser(
        "compile",
        "",
        "Compile the CPU's loops now, so that no later job waits for them. Run it as the user, and "
        "on the kind of processor, that will use them.",
        "  gpusvm compile",
    )


def run(options: Namespace, processes: int = 2) -> None:
    if (marker := warm_up.marker()) is None:
        raise OSError("There is no folder to keep the loops in. Set NUMBA_CACHE_DIR to one.")
    os.environ[warm_up.SETTING], start = "wait", time.monotonic()
    print("Compiling the loops.", flush=True)
    if min(processes, cpu_count()) > 1 and not marker.exists():
        # The two kinds share few loops. The pass below adds what only threads use, and any variant
        # that was lost because both processes saved one loop at once.
        helper = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with helper, suppress(BrokenExecutor):
            small = helper.submit(_run_each, _small_jobs)
            _run_each(_large_jobs)
            small.result()
    _run_each(_small_jobs)
    _run_each(_large_jobs)
    marker.touch()
    marker.with_suffix(".compiling").unlink(missing_ok=True)
    print(f"Ready after {time.monotonic() - start:.0f} s, in {marker.parent}.")


def quietly() -> None:
    """Compile in one process at the lowest priority, as the background process does."""
    if hasattr(os, "nice"):
        os.nice(_LOWEST_PRIORITY)
    run(Namespace(), processes=1)


def _run_each(jobs: Callable[[np.random.Generator], Iterator[Job]]) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for job in jobs(np.random.default_rng(0)):
            job()


def _small_jobs(random: np.random.Generator) -> Iterator[Job]:
    """The commonest first, since a process that has run out of patience takes what is there."""
    X = random.normal(size=(200, 8))
    yield partial(_fit_and_predict, X[:90], 3, probability=True)
    yield partial(_search, X[:90], 3)
    yield partial(_search, np.tile(X, 32), 2)
    for rows, parameters in _kinds_of_data(random):
        few = rows[:90, :90] if parameters.get("kernel") == "precomputed" else rows[:90]
        yield partial(_fit_and_predict, few, 3, probability=True, **parameters)
    yield partial(_files, X[:50])


def _large_jobs(random: np.random.Generator) -> Iterator[Job]:
    kinds = list(_kinds_of_data(random))
    for X, parameters in kinds:
        yield partial(_fit_and_predict, X, 2, **parameters)
    yield partial(_linear, [kinds[0][0].astype(np.float32), *(X for X, _ in kinds[:3])])
    # Many small problems: by now, the other process has their loops.
    for X, parameters in kinds:
        yield partial(_fit_and_predict, X, X.shape[0] // 600 + 1, **parameters)
    yield partial(_search, kinds[0][0][:3000], 2)


def _kinds_of_data(random: np.random.Generator) -> Iterator[tuple[Matrix, dict[str, Any]]]:
    yield (X := random.normal(size=(5000, 8))), {}
    yield random.random((2500, 450), np.float32), {}
    yield sparse.random_array((3000, 4000), density=0.02, format="csr", rng=random), {}
    yield X, {"gamma": 30.0}
    yield X[:1500] @ X[:1500].T / 8, {"kernel": "precomputed"}
    for dtype, (values, features) in product((np.float64, np.float32), [(17, 200), (2, 256)]):
        yield random.integers(values, size=(1500, features)).astype(dtype), {}


def _labels(X: Matrix, n_classes: int) -> Any:
    return np.arange(X.shape[0]) % n_classes


def _fit_and_predict(X: Matrix, n_classes: int, **parameters: Any) -> None:
    model = gpusvm.SVC(device="cpu", C=0.1, **parameters).fit(X, _labels(X, n_classes))
    for some in (X[:1], X[:600]):
        model.predict(some), model.decision_function(some)
        if parameters.get("probability"):
            model.predict_proba(some)


def _search(X: Matrix, n_classes: int) -> None:
    grid = {"C": [0.1, 0.2], "kernel": ["rbf", "linear"]}
    gpusvm.GridSearchCV(gpusvm.SVC(device="cpu"), grid, cv=3).fit(X, _labels(X, n_classes))


def _linear(matrices: list[Matrix]) -> None:
    for X in matrices:
        gpusvm.LinearSVC(device="cpu").fit(X, _labels(X, 2)).predict(X)


def _files(X: Matrix) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        gpusvm.save_libsvm(gpusvm.SVC(device="cpu").fit(X, _labels(X, 2)), path)
        gpusvm.load_libsvm(path)
