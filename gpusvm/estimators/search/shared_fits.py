"""Fitting many models on parts of one data set, as batches over one kernel matrix.

Only a fit that is sure to end where a lone fit would has an outcome. The others, and any that fail,
are left to the caller's plain loop, which also gives their errors and warnings.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone, is_classifier

from gpusvm.backends.protocol import SideBySide
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix
from gpusvm.estimators.base import Training
from gpusvm.estimators.inputs import fitting, read_rows, read_targets
from gpusvm.estimators.one_class import OneClassSVM
from gpusvm.estimators.search.trials import (
    Chain,
    Outcome,
    Trial,
    chain_key,
    cut,
    neighbourly_order,
    place_on_path,
    size_of,
    take,
)
from gpusvm.runtime.memory import host_budget
from gpusvm.solver.solve import Check, Solver
from gpusvm.training.fit import Fit
from gpusvm.training.kernel_setup import Solvers
from gpusvm.training.recipes import VARIABLES_PER_BATCH, Recipe, Setting, train_together
from gpusvm.training.scores import decision_values

_MOST_DECISIONS = 1 << 24  # of one model at once; past it, prediction goes in chunks as usual
_FITS_PER_BATCH = 256
_STEP_MARGIN = 4  # another path may take this many times the steps
_WORTH_A_THREAD = 2048  # variables; smaller fits spend their time in Python


class SharedFits:
    """Fits trials on one data set.

    Unless ``whole``, the models keep no vectors, and can only be given their outcome's inputs.

    Whole models come with no inputs, and take the caller's own rows.
    ``rivals`` is how many of these may be at work in this machine's memory.
    """

    def __init__(self, X: Any, n_fits: int, whole: bool, rivals: int = 1) -> None:
        self._X, self._n_fits, self._whole, self._rivals = X, n_fits, whole, rivals
        self._rows: Matrix = None
        self._home: tuple[str, int | None] | None = None
        self._lock = threading.Lock()

    def run(self, trials: Sequence[Trial], consume: Callable[[Outcome], object]) -> None:
        """Hand over the outcomes one at a time, in the order that shares most."""
        self._trials, self._consume = trials, consume
        try:
            for chains in self._families():
                with suppress(Exception):
                    self._run_family(chains)
        finally:
            del self._trials, self._consume

    def _families(self) -> list[list[Chain]]:
        """The chains that may be solved together."""
        families: dict[Any, dict[Any, Chain]] = defaultdict(dict)
        try:
            self._read()
        except Exception:
            return []
        for k, trial in enumerate(self._trials):
            with suppress(Exception), fitting(model := trial.model):
                training = Training(model)
                if not (parameters := training.kernel_parameters).kernel().is_convex:
                    continue  # its optimum depends on the path, which sharing changes
                kernel = self._solvers_for(training).kernel(parameters, self._places[trial.train])
                frame, key = (kernel[0].kind, kernel[0].by_differences), (kernel, chain_key(trial))
                chains = families[model.device, training.settings, type(model), frame]
                chains.setdefault(key, Chain(kernel, [])).waiting.append(k)
        return [list(chains.values()) for chains in families.values()]

    def _read(self) -> None:
        """Rows that are used together become neighbours, which reads faster."""
        if self._rows is not None:
            return
        reader = clone(self._trials[0].model)
        rows = read_rows(reader, self._X, reset=True)
        self._features = {"n_features_in_": rows.shape[1], "_callable": None}
        if self._whole and hasattr(reader, "feature_names_in_"):
            self._features["feature_names_in_"] = reader.feature_names_in_
        order = neighbourly_order(self._trials, rows.shape[0])
        self._places, self._rows = np.argsort(order).astype(np.int32), rows[order]

    def _solvers_for(self, training: Training) -> Solvers:
        home = training.model.device, training.settings.cache_bytes
        if home != self._home:
            device, cache_bytes = home
            if cache_bytes is None and self._rivals > 2:
                cache_bytes = 2 * host_budget(None) // self._rivals
            self._solvers = Solvers(self._rows, device, cache_bytes, self._n_fits)
            self._home = home
        return self._solvers

    def _run_family(self, chains: list[Chain]) -> None:
        first = self._trials[chains[0].waiting[0]]
        training = Training(first.model)
        solvers, settings = self._solvers_for(training), training.settings
        # Without its vectors a model is only scored, and nobody sees its gap.
        settings = replace(settings, check=Check.EACH if self._whole else Check.DOUBTFUL)
        n_problems, n_variables = size_of(first)
        per_batch = int(np.clip(VARIABLES_PER_BATCH // n_variables, 1, _FITS_PER_BATCH))
        lead = solvers.solver(*chains[0].kernel, settings)
        threaded = lead.matrix if isinstance(lead.matrix, SideBySide) else None
        if self._whole or n_variables < _WORTH_A_THREAD:
            threaded = None

        groups: dict[Any, list[Chain]] = defaultdict(list)
        for chain in chains:
            chain.waiting.sort(key=lambda k: place_on_path(self._trials[k].model))
            groups[chain.kernel].append(chain)
        for kernel, group in groups.items():
            at_once = len(chains) if threaded else len(group) * n_problems
            groups[kernel] = cut(group, at_once / (2 * solvers.backend.breadth))

        def finish(group: list[Chain]) -> None:
            solver = solvers.solver(*group[0].kernel, settings)
            while group := [chain for chain in group if chain.waiting]:
                self._advance(group[:per_batch], solver)

        if threaded is None:
            for group in groups.values():
                finish(group)
            return
        self._advance(groups[chains[0].kernel][:per_batch], lead)  # all threads fill the store
        del lead
        chains, config = [chain for group in groups.values() for chain in group], get_config()

        def finish_one(k: int) -> None:
            with config_context(**config):
                finish([chains[k]])

        threaded.run_each(finish_one, len(chains))

    def _advance(self, chains: list[Chain], solver: Solver) -> None:
        """Fit the next trial of each chain, as one batch."""
        started, ready, runs = time.perf_counter(), [], []
        for chain in chains:
            trial = self._trials[k := chain.waiting.pop(0)]
            setting = Setting(solver, self._places[trial.train], chain.last)
            with suppress(Exception):
                training = Training(clone(trial.model))
                runs.append(self._recipe(training, trial)(setting))
                ready.append((k, training, chain, setting))
        fits = train_together(solver, runs)
        seconds = (time.perf_counter() - started) / len(chains)
        for (k, training, chain, setting), fit in zip(ready, fits, strict=True):
            chain.last = None
            with suppress(Exception):
                if not training.accepts(fit, _STEP_MARGIN):  # a lone fit might end elsewhere
                    continue
                inputs = self._adopt(training, fit, setting, self._trials[k].wanted)
                chain.last = fit if chain.waiting else None
                with self._lock:
                    self._consume(Outcome(k, seconds, training.model, inputs))

    def _recipe(self, training: Training, trial: Trial) -> Recipe:
        model = training.model
        targets, weights = (take(each, trial.train) for each in (trial.y, trial.weights))
        if not isinstance(model, OneClassSVM):
            targets = read_targets(model, trial.train, targets, not is_classifier(model))
        model.__dict__.update(self._features)
        return training.recipe(targets, weights, (len(trial.train), self._rows.shape[1]))

    def _adopt(
        self, training: Training, fit: Fit, setting: Setting, wanted: tuple[Array, ...]
    ) -> list[Any]:
        """Give the model its fit, and return what to pass it for each wanted set of rows."""
        if not all(map(len, wanted)):
            raise ValueError("There are no rows to predict.")
        solver, support = setting.solver, setting.in_matrix(fit.support)
        has_vectors = self._whole or max(map(len, wanted)) * len(fit.intercepts) > _MOST_DECISIONS
        X = self._rows if has_vectors else None
        training.adopt(fit, solver.kernel, self._solvers.device_name, X, support)
        places = [] if self._whole else [self._places[rows] for rows in wanted]
        if has_vectors:
            return [self._rows[rows] for rows in places]
        return [training.decisions(decision_values(solver, fit, support, rows)) for rows in places]
