"""The added kernels beside scikit-learn on their matrices: python -m bench.kernels FOLDER.

It fits the first 10,000 rows of covtype, scaled to [0, 1], and scores the next 2,000. Then it
screens 200,000 random fingerprints of 2,048 bits against 350.
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
from sklearn import svm
from sklearn.preprocessing import minmax_scale

from bench.cases import Folder
from bench.score import kernel_matrix
from gpusvm import SVC
from gpusvm.core.kernel import NAMES, TANIMOTO

_TRAINING_ROWS, _TEST_ROWS = 10_000, 2000


def compare(name: str, X: np.ndarray, y: np.ndarray) -> str:
    (X, new), (y, truth) = np.split(X, [_TRAINING_ROWS]), np.split(y, [_TRAINING_ROWS])
    ours = SVC(kernel=name, device="cpu").fit(X, y)  # this loads the compiled loops
    start = time.perf_counter()
    ours.fit(X, y)
    middle = time.perf_counter()
    theirs = svm.SVC(kernel="precomputed").fit(kernel_matrix(name, X, X, gamma=ours._gamma), y)
    own, other = middle - start, time.perf_counter() - middle
    expected = theirs.decision_function(kernel_matrix(name, new, X, gamma=ours._gamma))
    apart = np.abs(ours.decision_function(new) - expected).max()
    return (
        f"{name:13} {own:5.2f} s against {other:5.2f} s, {other / own:4.1f} times as fast; "
        f"values within {apart:.1e}; accuracy {ours.score(new, truth):.1%}"
    )


def screen(density: float) -> str:
    X = np.random.default_rng(0).integers(0, 1000, (200_000, 2048), np.uint16) < 1000 * density
    model, times = SVC(kernel="tanimoto", device="cpu").fit(X[:350], np.arange(350) % 2), []
    for _ in range(3):
        start = time.perf_counter()
        model.decision_function(X)
        times.append(time.perf_counter() - start)
    tracemalloc.start()
    model.decision_function(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"screening, {density:.1%} of bits set: {min(times):.2f} s in {peak / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("kernels", nargs="*", default=NAMES[TANIMOTO:])
    options = parser.parse_args()
    X, y = Folder(options.folder).forest(_TRAINING_ROWS + _TEST_ROWS)
    for name in options.kernels:
        print(compare(name, minmax_scale(X), y == 2), flush=True)
    for density in (0.01, 0.025, 0.1, 0.5):
        print(screen(density), flush=True)


if __name__ == "__main__":
    main()
