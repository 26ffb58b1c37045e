"""Fitting many models on parts of one data set, as batches over one kernel matrix."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing

from gpusvm.backends.protocol import SideBySide
from gpusvm.core.arrays import Array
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
_WORTH_A_THREAD = 2048  # variables; smaller fits spend their time in Python


def can_share(model: Any) -> bool:
    """A subclass may fit or predict in its own way, and a given matrix has nothing to compute."""
    return (
        type(model) in (SVC, NuSVC, SVR, NuSVR, OneClassSVM)
        and not callable(model.kernel)
        and model.kernel != "precomputed"
        and not (model.history or model.checkpoint)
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
class _Chain:
    """Trials that differ only in C, or in ν. Each starts from the one before."""

    kernel: tuple[Kernel, float]  # and the bound on its values
    waiting: list[int]
    last: Fit | None = None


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
        self._n_fits, self._whole, self._lock = n_fits, whole, threading.Lock()
        self._home: tuple[str, int | None] | None = None

    def run(self, trials: Sequence[Trial], consume: Callable[[Outcome], object]) -> None:
        """Hand over the outcomes one at a time, in the order that shares most."""
        self._trials, self._consume = trials, consume
        families: dict[Any, dict[Any, _Chain]] = defaultdict(dict)
        for k, (model, _, _, train, _) in enumerate(trials):
            try:
                with fitting(model):
                    solvers = self._solvers_for(model)
                    kernel = solvers.kernel(model._kernel_parameters(), self._places[train])
            except Exception as error:
                consume(Outcome(k, 0.0, error))
                continue
            frame = kernel[0].kind, kernel[0].by_differences
            chains = families[model.device, model._settings(), type(model), frame]
            chains.setdefault((kernel, _chain_key(trials[k])), _Chain(kernel, [])).waiting.append(k)
        try:
            for chains in families.values():
                self._run_family(list(chains.values()))
        finally:
            del self._trials, self._consume

    def _solvers_for(self, model: KernelMachine) -> Solvers:
        home = model.device, model._settings().cache_bytes
        if home != self._home:
            self._solvers, self._home = Solvers(self._rows, *home, self._n_fits), home
        return self._solvers

    def _run_family(self, chains: list[_Chain]) -> None:
        first = self._trials[chains[0].waiting[0]]
        solvers, settings = self._solvers_for(first.model), first.model._settings()
        # Without its vectors a model is only scored, and nobody sees its gap.
        settings = replace(settings, check=Check.EACH if self._whole else Check.DOUBTFUL)
        n_problems, n_variables = _size_of(first)
        per_batch = int(np.clip(VARIABLES_PER_BATCH // n_variables, 1, _FITS_PER_BATCH))
        lead = solvers.solver(*chains[0].kernel, settings)
        threaded = lead.matrix if isinstance(lead.matrix, SideBySide) else None
        if self._whole or n_variables < _WORTH_A_THREAD:
            threaded = None

        groups: dict[Any, list[_Chain]] = defaultdict(list)
        for chain in chains:
            chain.waiting.sort(key=lambda k: _place_on_path(self._trials[k].model))
            groups[chain.kernel].append(chain)
        for kernel, group in groups.items():
            at_once = len(chains) if threaded else len(group) * n_problems
            groups[kernel] = _cut(group, at_once / (2 * solvers.backend.breadth))

        def finish(group: list[_Chain]) -> None:
            solver = solvers.solver(*group[0].kernel, settings)
            while group := [chain for chain in group if chain.waiting]:
                self._advance(group[:per_batch], solver)

        if threaded is None:
            for group in groups.values():
                finish(group)
            return
        self._advance(groups[chains[0].kernel][:per_batch], lead)  # all threads fill the table
        del lead
        chains, config = [chain for group in groups.values() for chain in group], get_config()

        def finish_one(k: int) -> None:
            with config_context(**config):
                finish([chains[k]])

        threaded.run_each(finish_one, len(chains))

    def _advance(self, chains: list[_Chain], solver: Solver) -> None:
        """Fit the next trial of each chain, as one batch."""
        started, ready, runs = time.perf_counter(), [], []
        for chain in chains:
            trial = self._trials[k := chain.waiting.pop(0)]
            setting = Setting(solver, self._places[trial.train], chain.last)
            try:
                model = clone(trial.model)
                runs.append(self._job(model, trial)(setting))
                ready.append((k, model, chain, setting))
            except Exception as error:
                self._hand_over(Outcome(k, 0.0, error))
        fits = train_together(solver, runs)
        seconds = (time.perf_counter() - started) / len(chains)
        for (k, model, chain, setting), fit in zip(ready, fits, strict=True):
            try:
                shape = len(self._trials[k].train), self._rows.shape[1]
                model._judge(fit)
                model._adopt(fit, solver.kernel, shape, self._solvers.backend.name)
                inputs = self._inputs(model, fit, setting, self._trials[k].wanted)
                outcome = Outcome(k, seconds, None, model, inputs)
                chain.last = fit if chain.waiting and not model.fit_status_ else None
            except Exception as error:
                outcome = Outcome(k, seconds, error)
            self._hand_over(outcome)

    def _hand_over(self, outcome: Outcome) -> None:
        with self._lock:
            self._consume(outcome)

    def _job(self, model: KernelMachine, trial: Trial) -> Job:
        targets, weights = (take(each, trial.train) for each in (trial.y, trial.weights))
        if not isinstance(model, OneClassSVM):
            targets = read_targets(model, trial.train, targets, not is_classifier(model))
        model.__dict__.update(self._features, _callable=None)
        return model._job(targets, weights, (len(trial.train), self._rows.shape[1]))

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


def _place_on_path(model: Any) -> float:
    return model.C if hasattr(model, "C") else -model.nu


def _cut(chains: list[_Chain], fullness: float) -> list[_Chain]:
    """Into more and shorter chains, if they would fill only this share of the device."""
    cut = []
    for chain in chains:
        length = max(int(len(chain.waiting) * fullness), 1)
        starts = range(0, len(chain.waiting), length)
        cut += [_Chain(chain.kernel, chain.waiting[start : start + length]) for start in starts]
    return cut


def _size_of(trial: Trial) -> tuple[int, int]:
    """Roughly how many problems and variables it has."""
    n_rows = max(len(trial.train), 1)
    if is_classifier(trial.model):
        others = max(int(_class_numbers(trial.y).max()), 1)
        return others * (others + 1) // 2, others * n_rows
    n_targets = np.shape(trial.y)[1] if np.ndim(trial.y) == 2 else 1
    return n_targets, 2 * n_targets * n_rows


def _class_numbers(y: Any) -> Array:
    """By way of text, since labels that cannot be sorted are the fit's to refuse."""
    return np.unique(np.asarray(y, str), return_inverse=True)[1]


def neighbourly_order(trials: Sequence[Trial], n_rows: int) -> Array:
    """By class, and then by the first trial that holds the row out."""
    keys = np.zeros((2, n_rows), np.int64)
    for k in reversed(range(len(trials))):
        keys[0, trials[k].wanted[0]] = k
    if is_classifier(trials[0].model) and np.shape(trials[0].y) == (n_rows,):
        keys[1] = _class_numbers(trials[0].y)
    return np.lexsort(keys)
