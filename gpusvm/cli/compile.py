"""``gpusvm compile``: fill Numba's disk cache, by running a tiny job of each usual kind."""

import os
import tempfile
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import gpusvm
from gpusvm.cli.arguments import Parser
from gpusvm.core.data import Matrix
from gpusvm.runtime import warm_up

_LOWEST_PRIORITY = 19


def parser() -> Parser:
    return Parser(
        "compile",
        "",
        "Compile the CPU's loops now, so that no later job waits for them. Run it as the user, and "
        "on the kind of processor, that will use them.",
        "  gpusvm compile",
    )


def run(options: Namespace) -> None:
    if (marker := warm_up.marker()) is None:
        raise OSError("There is no folder to keep the loops in. Set NUMBA_CACHE_DIR to one.")
    os.environ[warm_up.SETTING], start = "wait", time.monotonic()
    for name, job in _jobs():
        print(name, flush=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            job()
    marker.touch()
    marker.with_suffix(".compiling").unlink(missing_ok=True)
    print(f"Ready after {time.monotonic() - start:.0f} s, in {marker.parent}.")


def quietly() -> None:
    """Compile at the lowest priority, as the background process does."""
    if hasattr(os, "nice"):
        os.nice(_LOWEST_PRIORITY)
    run(Namespace())


def _jobs() -> Iterator[tuple[str, Callable[[], object]]]:
    """The commonest first, since a process that has run out of patience takes what is there."""
    random = np.random.default_rng(0)
    X = random.normal(size=(5000, 8))
    words = sparse.random_array((3000, 4000), density=0.02, format="csr", rng=random)
    yield "kernel models", partial(_fit_and_predict, X)
    yield "float32 and wide rows", partial(_fit_and_predict, random.random((2500, 450), np.float32))
    yield "whole numbers", partial(_whole_numbers, random.integers(17, size=(1500, 64)))
    yield "searches", partial(_search, X[:3000])
    yield "linear models", partial(_linear, [X, X.astype(np.float32), words])
    yield "sparse rows", partial(_fit_and_predict, words)
    yield "local kernels", partial(_fit_and_predict, X, gamma=30.0)
    yield (
        "precomputed kernels",
        partial(_fit_and_predict, X[:1500] @ X[:1500].T / 8, kernel="precomputed"),
    )
    yield "files", partial(_files, X[:50])


def _labels(X: Matrix, n_classes: int) -> Any:
    return np.arange(X.shape[0]) % n_classes


def _fit_and_predict(X: Matrix, **parameters: Any) -> None:
    few = X[:90, :90] if parameters.get("kernel") == "precomputed" else X[:90]
    for rows, n_classes in ((X, 2), (few, 3), (X, X.shape[0] // 600 + 1)):
        model = gpusvm.SVC(device="cpu", C=0.1, probability=rows is few, **parameters)
        model.fit(rows, _labels(rows, n_classes))
        for some in (rows[:1], rows[:600]):
            model.predict(some), model.decision_function(some)
            if rows is few:
                model.predict_proba(some)


def _whole_numbers(counts: Matrix) -> None:
    for dtype in (np.float64, np.float32):
        _fit_and_predict(counts.astype(dtype))
        _fit_and_predict(np.tile(counts % 2, 4).astype(dtype))


def _search(X: Matrix) -> None:
    for rows, n_classes in ((X[:90], 3), (np.tile(X[:200], 32), 2), (X, 2)):
        grid = {"C": [0.1, 0.2], "kernel": ["rbf", "linear"]}
        gpusvm.GridSearchCV(gpusvm.SVC(device="cpu"), grid, cv=3).fit(
            rows, _labels(rows, n_classes)
        )


def _linear(matrices: list[Matrix]) -> None:
    for X in matrices:
        gpusvm.LinearSVC(device="cpu").fit(X, _labels(X, 2)).predict(X)


def _files(X: Matrix) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        gpusvm.save_libsvm(gpusvm.SVC(device="cpu").fit(X, _labels(X, 2)), path)
        gpusvm.load_libsvm(path)
