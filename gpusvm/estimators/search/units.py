"""Dividing a search into *units*, each of which is fits on one matrix and can go to a worker.

A bare model's fits all share X. A pipeline's share the rows that its earlier steps give for one
fold, so those steps are fitted once for each fold and each setting of their own parameters.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import _check_method_params, _num_samples

from gpusvm.core.arrays import Array
from gpusvm.estimators.inputs import on_host
from gpusvm.estimators.search.scoring import Record, Scoring, reads_only_responses
from gpusvm.estimators.search.shared_fits import SharedFits
from gpusvm.estimators.search.trials import (
    Outcome,
    Trial,
    can_share,
    neighbourly_order,
    take,
)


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
        first, started = self.estimators[cells[0].candidate], time.perf_counter()
        whole = not reads_only_responses(self.scoring.scorer)
        records: dict[Cell, Record] = {}

        def consume(outcome: Outcome) -> None:
            cell = cells[outcome.trial]
            wanted = self.scoring.wanted(*self.splits[cell.split])
            if whole and type(first) is Pipeline and not outcome.error:
                pipeline = Pipeline([*earlier, (first.steps[-1][0], outcome.model)])
                outcome = outcome._replace(
                    model=pipeline, inputs=[take(X, each) for each in wanted]
                )
            records[cell] = self.scoring.record(outcome, y, wanted)
            tick()

        try:
            earlier, rows, trials = self._trials(X, y, cells)
            order = neighbourly_order(trials, _num_samples(rows))
            rivals = min(workers, os.cpu_count() or 1)
            fits = SharedFits(rows, trials[0].model, len(trials), whole, order, rivals)
        except Exception as error:
            for k in range(len(cells)):
                consume(Outcome(k, 0.0, error))
            return records
        shared_seconds = (time.perf_counter() - started) / len(cells)
        fits.run(trials, lambda each: consume(each._replace(seconds=each.seconds + shared_seconds)))
        return records

    def _trials(self, X: Any, y: Any, cells: list[Cell]) -> tuple[list[Any], Any, list[Trial]]:
        """The fitted earlier steps, the rows that they give, and the trials on those rows."""
        first, earlier, splits = (
            self.estimators[cells[0].candidate],
            [],
            dict(enumerate(self.splits)),
        )
        params = dict(self.fit_params)
        weights = on_host(params.pop(f"{_prefix_of(first)}sample_weight", None))
        if _has_earlier_steps(first):
            train, test = self.splits[cells[0].split]
            steps = clone(first[:-1])
            params = _check_method_params(X, params, train)
            X = _stacked(
                steps.fit_transform(take(X, train), take(y, train), **params),
                steps.transform(take(X, test)),
            )
            y, weights = (take(each, np.append(train, test)) for each in (y, weights))
            own = np.split(np.arange(len(train) + len(test)), [len(train)])
            earlier, splits = steps.steps, {cells[0].split: (own[0], own[1])}
        trials = [
            Trial(
                last_step(self.estimators[c]),
                y,
                weights,
                splits[s][0],
                self.scoring.wanted(*splits[s]),
            )
            for c, s in cells
        ]
        return earlier, X, trials


def last_step(estimator: Any) -> Any:
    """A subclass of Pipeline may resample, so it is not looked into."""
    return estimator.steps[-1][1] if type(estimator) is Pipeline and estimator.steps else estimator


def shares(estimator: Any, fit_params: dict[str, Any]) -> bool:
    own = _prefix_of(estimator) if can_share(last_step(estimator)) else None
    return own is not None and all(
        name == f"{own}sample_weight"
        or (_has_earlier_steps(estimator) and "__" in name and not name.startswith(own))
        for name in fit_params
    )


def _has_earlier_steps(estimator: Any) -> bool:
    return type(estimator) is Pipeline and len(estimator.steps) > 1


def _prefix_of(estimator: Any) -> str:
    """Of the last step's parameters."""
    return f"{estimator.steps[-1][0]}__" if type(estimator) is Pipeline else ""


def _stacked(upper: Any, lower: Any) -> Any:
    if sparse.issparse(upper) or sparse.issparse(lower):
        return sparse.vstack([upper, lower], format="csr")
    return np.concatenate([on_host(upper), on_host(lower)])
