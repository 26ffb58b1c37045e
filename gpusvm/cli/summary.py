"""The lines that svm-train prints about each problem that it has solved."""

from collections.abc import Iterator

import numpy as np

from gpusvm.cli.inference import decisions
from gpusvm.cli.task import Task
from gpusvm.core.arrays import Array
from gpusvm.core.readout import class_pairs
from gpusvm.io.libsvm_model import (
    C_SVC,
    CLASSIFIERS,
    EPSILON_SVR,
    NU_SVC,
    NU_SVR,
    ONE_CLASS,
    LibsvmModel,
)
from gpusvm.training.fit import Fit, terms_of

_SAMPLED_VECTORS = 256


def summary(task: Task, model: LibsvmModel, fit: Fit | None) -> Iterator[str]:
    if fit is None:
        yield "Total nSV = 0"
        return
    kind, options, n_problems = task.kind, task.options, len(fit.intercepts)
    vectors, problems, values = terms_of(fit.dual_coef, fit.n_support)
    rows, sizes = fit.support[vectors], np.abs(values)
    sums, n_support = (
        np.bincount(problems, sizes, n_problems),
        np.bincount(problems, None, n_problems),
    )
    totals = np.bincount(task.classes, task.weights)
    if kind in CLASSIFIERS:
        totals = np.add(*(totals[side] for side in class_pairs(len(task.labels))))
    with np.errstate(all="ignore"):  # C may be infinite, and a pair weightless
        costs = np.full(n_problems, 1.0 if kind == ONE_CLASS else options.cost)
        costs = sums / (options.nu * totals) if kind == NU_SVC else costs
        bounded = sizes >= costs[problems] * task.weights[rows] * (1 - 1e-9)
        nus = sums / (costs * totals)
    n_bounded = np.bincount(problems[bounded], None, n_problems)

    for k in range(n_problems):
        yield f"optimization finished, #iter = {fit.steps[k]}"
        if kind in (C_SVC, EPSILON_SVR):
            yield f"nu = {nus[k]:f}"
        elif kind == NU_SVC:
            yield f"C = {costs[k]:f}"
        elif kind == NU_SVR:
            yield f"epsilon = {_tube(task, model, rows, values, bounded):f}"
        yield f"obj = {fit.objectives[k]:f}, rho = {0.0 - fit.intercepts[k]:f}"
        yield f"nSV = {n_support[k]}, nBSV = {n_bounded[k]}"
    if kind in CLASSIFIERS:
        yield f"Total nSV = {len(fit.support)}"
    elif model.prob_a.size:
        yield laplace_line(model, gap=" ")


def laplace_line(model: LibsvmModel, gap: str = "") -> str:
    return (
        "Prob. model for test data: target value = predicted value + z,\n"
        f"z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={gap}{model.prob_a[0]:g}"
    )


def _tube(task: Task, model: LibsvmModel, rows: Array, values: Array, bounded: Array) -> float:
    """The ε that ν-regression found. Free vectors lie on the tube, and bounded ones outside it."""
    if not len(rows):
        return 0.0
    some = np.flatnonzero(~bounded)[:_SAMPLED_VECTORS] if not bounded.all() else slice(None)
    predicted = decisions(model, task.data.X[rows[some]], task.options.device).ravel()
    errors = task.targets[rows[some]] - predicted
    distances = errors * np.sign(values[some])
    return float(distances.min() if bounded.all() else distances.mean())
