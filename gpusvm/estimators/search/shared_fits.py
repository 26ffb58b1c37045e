"""Fitting many models on parts of one data set, as batches over one kernel matrix."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing

from gpusvm.core.arrays import Array, pieces
from gpusvm.core.kernel import Kernel
from gpusvm.estimators.base import Decisions, KernelMachine
from gpusvm.estimators.classifiers import SVC, NuSVC
from gpusvm.estimators.inputs import fitting, read_rows, read_targets
from gpusvm.estimators.one_class import OneClassSVM
from gpusvm.estimators.regressors import SVR, NuSVR
from gpusvm.solver.solve import Check, Solver
from gpusvm.training.fit import Fit
from gpusvm.training.jobs import VARIABLES_PER_BATCH, Job, Setting, train_together
from gpusvm.training.kernel_setup import Solvers
from gpusvm.training.scores import decision_values

_MOST_DECISIONS = 1 << 24  # of one model at once; past it, prediction goes in chunks as usual
_FITS_PER_BATCH = 256


def can_share(model: Any) -> bool:
    """A subclass may fit or predict in its own way, and a given matrix has nothing to compute."""
    return (
        type(model) in (SVC, NuSVC, SVR, NuSVR, OneClassSVM)
        and not callable(model.kernel)
        and model.kernel != "precomputed"
        and not getattr(model, "history", False)
        and not get_config()["enable_metadata_routing"]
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
    error: Exception | None
    model: Any = None
    inputs: Sequence[Any] = ()  # what to give the model for each of the wanted sets


@dataclass
class _Step:
    """A trial that is ready to be solved."""

    trial: int
    model: Any
    job: Job
    n_problems: int
    n_variables: int
    after: "_Step | None" = None  # whose solution it starts from
    fit: Fit | None = None


class SharedFits:
    """``order`` lists the rows so that those used together are neighbours, which reads faster.

    Unless ``whole``, the models have no vectors, and can only be given their outcome's inputs.
    """

    def __init__(
        self, X: Any, like: KernelMachine, n_fits: int, whole: bool, order: Array | None = None
    ) -> None:
        reader = clone(like)
        self._X, self._rows = X, read_rows(reader, X, reset=True)
        self._features = {k: v for k, v in vars(reader).items() if k.endswith("_in_")}
        self._places = np.arange(self._rows.shape[0], dtype=np.int32)
        if order is not None:
            self._places[order], self._rows = self._places.copy(), self._rows[order]
        self._n_fits, self._whole = n_fits, whole
        self._home: tuple[str, int | None] | None = None

    def run(self, trials: Sequence[Trial]) -> Iterator[Outcome]:
        """The outcomes, in the order that shares most."""
        groups: dict[Any, list[int]] = defaultdict(list)
        for k, (model, _, _, train, _) in enumerate(trials):
            try:
                with fitting(model):
                    solvers = self._solvers_for(model)
                    kernel = solvers.kernel(model._kernel_parameters(), self._places[train])
                groups[model.device, model._settings(), type(model), *kernel].append(k)
            except Exception as error:
                yield Outcome(k, 0.0, error)
        for key in sorted(groups, key=lambda key: (key[0], key[1].cache_bytes or 0, key[3].kind)):
            yield from self._run_group(trials, groups[key], *key[3:])

    def _solvers_for(self, model: KernelMachine) -> Solvers:
        home = model.device, model._settings().cache_bytes
        if home != self._home:
            self._solvers, self._home = Solvers(self._rows, *home, self._n_fits), home
        return self._solvers

    def _run_group(
        self, trials: Sequence[Trial], members: list[int], kernel: Kernel, value_bound: float
    ) -> Iterator[Outcome]:
        """Trials with one kernel. A *chain* of them differs only in C, or in ν."""
        first = trials[members[0]].model
        solvers = self._solvers_for(first)
        check = Check.EACH if self._whole else Check.DOUBTFUL  # nobody sees the gap
        solver = solvers.solver(kernel, value_bound, replace(first._settings(), check=check))
        chains: dict[Any, list[_Step]] = defaultdict(list)
        for k in members:
            try:
                step = self._step(k, trials[k])
            except Exception as error:
                yield Outcome(k, 0.0, error)
            else:
                chains[_chain_key(trials[k])].append(step)
        for stage in _stages(list(chains.values()), solvers.backend.breadth):
            sizes = np.array([step.n_variables for step in stage])
            least = VARIABLES_PER_BATCH // _FITS_PER_BATCH
            for piece in pieces(np.maximum(sizes, least), VARIABLES_PER_BATCH):
                yield from self._run_batch(trials, stage[piece], solver)

    def _step(self, k: int, trial: Trial) -> _Step:
        model, n_rows = clone(trial.model), len(trial.train)
        targets, weights = (take(each, trial.train) for each in (trial.y, trial.weights))
        if not isinstance(model, OneClassSVM):
            targets = read_targets(model, trial.train, targets, not is_classifier(model))
        job = model._job(targets, weights, (n_rows, self._rows.shape[1]))
        vars(model).update(self._features, _callable=None)
        if is_classifier(model):
            others = len(model.classes_) - 1
            return _Step(k, model, job, others * (others + 1) // 2, others * n_rows)
        n_targets = 1 if isinstance(model, OneClassSVM) else targets.size // n_rows
        return _Step(k, model, job, n_targets, 2 * n_targets * n_rows)

    def _run_batch(
        self, trials: Sequence[Trial], steps: list[_Step], solver: Solver
    ) -> Iterator[Outcome]:
        started = time.perf_counter()
        settings = [
            Setting(
                solver,
                self._places[trials[step.trial].train],
                step.after.fit if step.after else None,
            )
            for step in steps
        ]
        fits = train_together(solver, [s.job(at) for s, at in zip(steps, settings, strict=True)])
        seconds = (time.perf_counter() - started) / len(steps)
        for step, fit, setting in zip(steps, fits, settings, strict=True):
            model, trial = step.model, trials[step.trial]
            try:
                shape = len(trial.train), self._rows.shape[1]
                model._adopt(fit, solver.kernel, shape, self._solvers.backend.name)
                inputs = self._inputs(model, fit, setting, trial.wanted)
            except Exception as error:
                yield Outcome(step.trial, seconds, error)
            else:
                step.fit = None if model.fit_status_ else fit
                yield Outcome(step.trial, seconds, None, model, inputs)
            step.model = step.after = None

    def _inputs(
        self, model: KernelMachine, fit: Fit, setting: Setting, wanted: tuple[Array, ...]
    ) -> list[Any]:
        support = setting.in_matrix(fit.support)
        if self._whole or max(map(len, wanted)) * len(fit.intercepts) > _MOST_DECISIONS:
            model._keep_vectors(self._rows, support)
            return [take(self._X, rows) for rows in wanted]
        values = (
            decision_values(setting.solver, fit, support, self._places[rows]) for rows in wanted
        )
        return [Decisions(model._sign() * each) for each in values]


def take(values: Any, rows: Array) -> Any:
    """Those rows of a per-row argument. None and single numbers stand for all rows."""
    return values if values is None or np.isscalar(values) else _safe_indexing(values, rows)


def _chain_key(trial: Trial) -> tuple[Any, ...]:
    """With a step limit the result depends on the start, so each such fit starts cold."""
    parameters = vars(trial.model)
    path = None if parameters["max_iter"] >= 0 else "C" if "C" in parameters else "nu"
    others = repr([value for name, value in parameters.items() if name != path])
    return id(trial.y), id(trial.train), others, path or id(trial)


def _stages(chains: list[list[_Step]], breadth: int) -> Iterator[list[_Step]]:
    """The first step of each chain, then the second. Chains too few to fill the device are cut."""
    n_problems = sum(chain[0].n_problems for chain in chains)
    links = []
    for chain in chains:
        chain.sort(key=lambda step: step.model.C if hasattr(step.model, "C") else -step.model.nu)
        length = max(len(chain) * n_problems // (2 * breadth), 1)
        links += [chain[start : start + length] for start in range(0, len(chain), length)]
    for link in links:
        for earlier, step in pairwise(link):
            step.after = earlier
    for stage in zip_longest(*links):
        yield [step for step in stage if step is not None]


def neighbourly_order(trials: Sequence[Trial], n_rows: int) -> Array:
    """By class, and then by the first trial that holds the row out."""
    keys = np.zeros((2, n_rows), np.int64)
    for k in reversed(range(len(trials))):
        keys[0, trials[k].wanted[0]] = k
    if is_classifier(trials[0].model) and np.shape(trials[0].y) == (n_rows,):
        keys[1] = np.unique(np.asarray(trials[0].y, str), return_inverse=True)[1]
    return np.lexsort(keys)
