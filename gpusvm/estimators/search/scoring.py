"""Scoring the fits of a search, in scikit-learn's records."""

import time
from dataclasses import dataclass
from typing import Any

from gpusvm.core.arrays import Array
from gpusvm.estimators.search.trials import Outcome, take
from gpusvm.estimators.sklearn_private import MultimetricScorer, PassthroughScorer, Scorer, score

Record = dict[str, Any]


def reads_only_responses(scorer: Any) -> bool:
    """Whether it only hands X to the model. A user's function may look at anything."""
    if isinstance(scorer, MultimetricScorer):
        return all(map(reads_only_responses, scorer._scorers.values()))
    return type(scorer) in (Scorer, PassthroughScorer)


@dataclass(frozen=True)
class Scoring:
    scorer: Any
    params: dict[str, Any]  # for all rows
    error_score: float | str
    on_train: bool

    @property
    def reuses_rows(self) -> bool:
        """Whether the plain loop passes one array through the estimator more than once."""
        return self.on_train or isinstance(self.scorer, MultimetricScorer)

    def wanted(self, train: Array, test: Array) -> tuple[Array, ...]:
        return (test, train) if self.on_train else (test,)

    def record(self, outcome: Outcome, y: Any, wanted: tuple[Array, ...]) -> Record:
        """``wanted`` counts in the rows of ``y`` and of the parameters."""
        record: Record = {"fit_time": outcome.seconds, "score_time": 0.0, "fit_error": None}
        names = ("test_scores", "train_scores")[: len(wanted)]
        for name, rows, given in zip(names, wanted, outcome.inputs, strict=True):
            started = time.perf_counter()
            params = {key: take(value, rows) for key, value in self.params.items()}
            record[name] = score(
                outcome.model, given, take(y, rows), self.scorer, params, self.error_score
            )
            record["score_time"] = record["score_time"] or time.perf_counter() - started
        return record
