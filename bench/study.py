"""The figures of docs/study.md: python -m bench.study FOLDER, with LIBSVM-format files there."""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bench.cases import Data, Folder
from gpusvm import SVC, KernelPerceptron, MultipleKernelSVC, TextbookSVC
from gpusvm.study.textbook import SELECTIONS

_DRAWS = 25


def few_rows(X: Any, y: Any) -> None:
    print(f"mushrooms, trained on 100 rows and tested on the rest, {_DRAWS} draws")
    draws = [np.random.default_rng(seed).permutation(len(y)) for seed in range(_DRAWS)]
    for kernel in ("linear", "rbf"):
        for kind in (KernelPerceptron, TextbookSVC, SVC):
            model = kind(kernel=kernel, random_state=0)
            scores = [
                model.fit(X[p[:100]], y[p[:100]]).score(X[p[100:]], y[p[100:]]) for p in draws
            ]
            low, median, high = np.quantile(scores, [0, 0.5, 1])
            print(f"  {kernel:6} {kind.__name__:16} median {median:.1%}, {low:.1%} to {high:.1%}")


def classic_spirals() -> Data:
    """Alexis Wieland's 194 points: three turns each."""
    k = np.arange(97)
    arm = 6.5 * (104 - k) / 104 * np.exp(1j * np.pi * k / 16)
    points = np.r_[arm, -arm]
    return np.column_stack([points.imag, points.real]), np.repeat([0, 1], 97)


def spirals(X: Any, y: Any) -> None:
    print("the classic two spirals, training accuracy")
    for model in (KernelPerceptron(gamma=2, random_state=0), SVC(C=10, gamma=2)):
        print(f"  {model!r}: {model.fit(X, y).score(X, y):.1%}")


def cost(X: Any, y: Any) -> None:
    print("ijcnn1, trained on 1,000 rows and tested on the rest, least time of three")
    training, test = np.split(np.random.default_rng(0).permutation(len(y)), [1000])
    svm: dict[str, Any] = {"C": 32, "gamma": 2, "random_state": 0}
    models = [
        SVC(C=32, gamma=2),
        *(TextbookSVC(selection=selection, **svm) for selection in SELECTIONS),
        KernelPerceptron(gamma=2, random_state=0),
        MultipleKernelSVC([{"gamma": gamma} for gamma in (0.125, 0.5, 2)], C=32),
    ]
    for model in models:
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            model.fit(X[training], y[training])
            seconds.append(time.perf_counter() - start)
        score, steps = model.score(X[test], y[test]), np.max(model.n_iter_)
        print(f"  {min(seconds):6.3f} s, n_iter_ {steps:7,}, {score:.1%}: {model!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds mushrooms and ijcnn1")
    folder = Folder(parser.parse_args().folder)
    warnings.simplefilter("ignore", ConvergenceWarning)
    spirals(*classic_spirals())
    for name, measure in (("mushrooms", few_rows), ("ijcnn1", cost)):
        if name in folder.files:
            measure(*folder.dense(name))
        else:
            print(f"no data: {name}")


if __name__ == "__main__":
    main()
