"""The fits that a search asks for, and the chains along which they start from each other."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing

from gpusvm.core.arrays import Array
from gpusvm.core.kernel import Kernel
from gpusvm.estimators.base import KernelMachine
from gpusvm.estimators.classifiers import SVC, NuSVC
from gpusvm.estimators.inputs import count_rows
from gpusvm.estimators.one_class import OneClassSVM
from gpusvm.estimators.regressors import SVR, NuSVR
from gpusvm.estimators.sklearn_private import CAN_SHARE
from gpusvm.training.fit import Fit


def can_share(model: Any, X: Any, weights: Any) -> bool:
    """A subclass may fit or predict in its own way, and a given matrix has nothing to compute.

    Weights of another length than X reach each fit uncut.
    """
    return (
        CAN_SHARE
        and type(model) in (SVC, NuSVC, SVR, NuSVR, OneClassSVM)
        and isinstance(model.kernel, str)
        and model.kernel != "precomputed"
        and not (model.history or model.checkpoint)
        and not get_config()["enable_metadata_routing"]
        and np.shape(weights)[:1] in ((), (count_rows(X),))
    )


class Trial(NamedTuple):
    """One fit. Trials that hold the very same ``y`` and ``train`` may start from each other."""

    model: KernelMachine  # unfitted, and left so
    y: Any  # for all rows, like the weights
    weights: Any
    train: Array
    wanted: tuple[Array, ...]  # the sets of rows that it will be asked about


class Outcome(NamedTuple):
    trial: int
    seconds: float
    model: Any
    inputs: Sequence[Any]  # what to give the model for each of the wanted sets


@dataclass
class Chain:
    """Trials that differ only in C, or in ν. Each starts from the one before."""

    kernel: tuple[Kernel, float]  # and the bound on its values
    waiting: list[int]
    last: Fit | None = None


def take(values: Any, rows: Array) -> Any:
    """Take those rows of a per-row argument. None and single numbers stand for all rows."""
    return values if values is None or np.isscalar(values) else _safe_indexing(values, rows)


def chain_key(trial: Trial) -> tuple[Any, ...]:
    """A fit with a step limit starts cold, so that its steps show how near the limit it is."""
    parameters = vars(trial.model)
    path = None if parameters["max_iter"] >= 0 else "C" if "C" in parameters else "nu"
    others = repr([value for name, value in parameters.items() if name != path])
    return id(trial.y), id(trial.train), others, path or id(trial)


def place_on_path(model: Any) -> float:
    return model.C if hasattr(model, "C") else -model.nu


def cut(chains: list[Chain], fullness: float) -> list[Chain]:
    """Cut the chains into more and shorter ones, if they would fill only this fraction of the
    device.
    """
    shorter = []
    for chain in chains:
        length = max(int(len(chain.waiting) * fullness), 1)
        starts = range(0, len(chain.waiting), length)
        shorter += [Chain(chain.kernel, chain.waiting[start : start + length]) for start in starts]
    return shorter


def size_of(trial: Trial) -> tuple[int, int]:
    """Estimate how many problems and variables the trial has."""
    n_rows = max(len(trial.train), 1)
    if is_classifier(trial.model):
        others = max(int(_class_numbers(trial.y).max()), 1)
        return others * (others + 1) // 2, others * n_rows
    n_targets = np.shape(trial.y)[1] if np.ndim(trial.y) == 2 else 1
    return n_targets, 2 * n_targets * n_rows


def _class_numbers(y: Any) -> Array:
    """Number the classes by their text, since labels that cannot be sorted are the fit's
    to refuse.
    """
    return np.unique(np.asarray(y, str), return_inverse=True)[1]


def numbered_splits(splits: Iterable[tuple[Any, Any]], n_rows: int) -> list[tuple[Array, Array]]:
    """A splitter may also give lists, masks or negative indices."""
    rows = np.arange(n_rows)
    return [(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in splits]


def neighbourly_order(trials: Sequence[Trial], n_rows: int) -> Array:
    """Order the rows by class, and then by the first trial that does not train on them."""
    keys, first = np.zeros((2, n_rows), np.int64), trials[0]
    for k, trial in reversed(list(enumerate(trials))):
        keys[0, np.bincount(trial.train, minlength=n_rows) == 0] = k + 1
    if is_classifier(first.model) and np.shape(first.y) == (n_rows,):
        keys[1] = _class_numbers(first.y)
    return np.lexsort(keys)
