"""Dividing a search into *units*, each of which is fits on one matrix and can go to a worker.

A bare model's fits all share X. A pipeline's share the rows that its earlier steps give for one
fold, so those steps are fitted once for each fold and each setting of their own parameters.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from gpusvm.core.arrays import Array
from gpusvm.estimators.search.scoring import Record, Scoring, reads_only_responses
from gpusvm.estimators.search.shared_fits import SharedFits
from gpusvm.estimators.search.steps import through_steps
from gpusvm.estimators.search.trials import Outcome, Trial, can_share, take
from gpusvm.estimators.sklearn_private import fit_and_score, safe_split


class Cell(NamedTuple):
    """A fit's place in the table of results."""

    candidate: int
    split: int


@dataclass(frozen=True)
class Plan:
    candidates: list[dict[str, Any]]
    estimators: list[Any]  # one for each candidate, unfitted
    splits: list[tuple[Array, Array]]
    fit_params: dict[str, Any]
    scoring: Scoring

    def units(self, at_least: int) -> list[list[Cell]]:
        """Units are cut further, to reach ``at_least``, between folds and gammas."""
        units: dict[Any, dict[Any, list[Cell]]] = defaultdict(lambda: defaultdict(list))
        for c, (candidate, estimator) in enumerate(
            zip(self.candidates, self.estimators, strict=True)
        ):
            own, kernel = _prefix_of(estimator), repr(last_step(estimator).gamma)
            earlier = [(k, id(v)) for k, v in candidate.items() if not f"{k}__".startswith(own)]
            for s in range(len(self.splits)):
                key = (s, *earlier) if _has_earlier_steps(estimator) else None
                units[key][s, kernel].append(Cell(c, s))
        cuts, result = -(-at_least // len(units)), []
        for unit in units.values():
            parts = [unit[key] for key in sorted(unit)]
            for some in np.array_split(range(len(parts)), min(cuts, len(parts))):
                result.append([cell for k in some for cell in parts[k]])
        return result

    def run(
        self,
        X: Any,
        y: Any,
        cells: list[Cell],
        workers: int = 1,
        tick: Callable[[], None] = lambda: None,
    ) -> dict[Cell, Record]:
        """The records of those cells whose fits could be shared."""
        first, started = self.estimators[cells[0].candidate], time.perf_counter()
        whole = not reads_only_responses(self.scoring.scorer)
        try:
            earlier, rows, trials = self._trials(X, y, cells, whole)
        except Exception:  # the plain loop tells a failed fit from a failed score
            return {}
        shared_seconds = (time.perf_counter() - started) / len(cells)
        records: dict[Cell, Record] = {}

        def consume(outcome: Outcome) -> None:
            cell = cells[outcome.trial]
            train, test = self.splits[cell.split]
            wanted = self.scoring.wanted(train, test)
            outcome = outcome._replace(seconds=outcome.seconds + shared_seconds)
            if whole:
                model = _with_steps(self.estimators[cell.candidate], earlier, outcome.model)
                inputs = [safe_split(first, X, None, each, train)[0] for each in wanted]
                outcome = outcome._replace(model=model, inputs=inputs)
            records[cell] = self.scoring.record(outcome, y, wanted)
            tick()

        SharedFits(rows, len(trials), whole, min(workers, os.cpu_count() or 1)).run(trials, consume)
        return records

    def run_alone(self, X: Any, y: Any, cell: Cell) -> dict[Cell, Record]:
        """Fit and score one cell as scikit-learn's loop does."""
        record = fit_and_score(
            clone(self.estimators[cell.candidate]),
            X,
            y,
            train=self.splits[cell.split][0],
            test=self.splits[cell.split][1],
            scorer=self.scoring.scorer,
            verbose=0,
            parameters=None,
            fit_params=self.fit_params,
            score_params=self.scoring.params,
            return_train_score=self.scoring.on_train,
            return_times=True,
            error_score=self.scoring.error_score,
        )
        return {cell: record}

    def _trials(
        self, X: Any, y: Any, cells: list[Cell], whole: bool
    ) -> tuple[list[Any], Any, list[Trial]]:
        """The fitted earlier steps, the rows that they give, and the trials on those rows."""
        first, earlier = self.estimators[cells[0].candidate], []
        params = dict(self.fit_params)
        weights = params.pop(f"{_prefix_of(first)}sample_weight", None)
        places = {s: (each[0], self.scoring.wanted(*each)) for s, each in enumerate(self.splits)}
        if _has_earlier_steps(first):
            train, wanted = places[split := cells[0].split]
            fold = through_steps(first, X, y, params, train, () if whole else wanted)
            if fold.in_place and self.scoring.reuses_rows:
                raise ValueError("Each use of the rows would alter them for the next.")
            earlier, X, places = fold.steps, fold.rows, {split: (fold.train, fold.wanted)}
            y, weights = take(y, fold.origins), take(weights, fold.origins)
        trials = [Trial(last_step(self.estimators[c]), y, weights, *places[s]) for c, s in cells]
        return earlier, X, trials


def last_step(estimator: Any) -> Any:
    """A subclass of Pipeline may resample, so it is not looked into."""
    return estimator.steps[-1][1] if type(estimator) is Pipeline and estimator.steps else estimator


def shares(estimator: Any, X: Any, fit_params: dict[str, Any]) -> bool:
    if getattr(estimator, "transform_input", None) not in (None, Pipeline([]).transform_input):
        return False  # only metadata routing allows it
    own = _prefix_of(estimator)
    return can_share(last_step(estimator), X, fit_params.get(f"{own}sample_weight")) and all(
        name == f"{own}sample_weight"
        or (_has_earlier_steps(estimator) and "__" in name and not name.startswith(own))
        for name in fit_params
    )


def _has_earlier_steps(estimator: Any) -> bool:
    return type(estimator) is Pipeline and len(estimator.steps) > 1


def _prefix_of(estimator: Any) -> str:
    """Return the prefix of the last step's parameters."""
    return "" if last_step(estimator) is estimator else f"{estimator.steps[-1][0]}__"


def _with_steps(estimator: Any, earlier: list[Any], model: Any) -> Any:
    """The estimator as if fitted. It has its own steps, since a scoring function may alter them."""
    if type(estimator) is not Pipeline:
        return model
    pipeline = copy(estimator)
    pipeline.steps = [*deepcopy(earlier), (estimator.steps[-1][0], model)]
    return pipeline
