"""scikit-learn's scorers as the measure of a search. Only ``--scoring`` pays for their import."""

import re
import warnings

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.metaestimators import available_if

from gpusvm.cli.examples import Examples
from gpusvm.cli.measures import Measure
from gpusvm.core.arrays import Array
from gpusvm.core.readout import PROBABILITIES, WINNERS, Readout

_FOR_REGRESSION = re.compile("error|deviance|variance|^r2$")


class Scorer(Measure):
    def __init__(self, examples: Examples, name: str) -> None:
        super().__init__(examples)
        n_classes, labels = self._n_classes, examples.labels
        names = [
            n for n in get_scorer_names() if bool(_FOR_REGRESSION.search(n)) != bool(n_classes)
        ]
        if name not in names:
            raise ValueError(f"--scoring must be one of {', '.join(names)}; not {name!r}.")
        self.name, self._scorer = name, get_scorer(name)
        # The scorers take class 1 of two as the positive one. That is the label 1, or the greater.
        numbered = examples.extras.class_names is None and n_classes == 2 and 1 in labels
        self._ranks = np.argsort(np.argsort(labels == 1 if numbered else labels))
        self._actual = self._ranks[examples.classes] if n_classes else examples.targets
        self._try_out()

    def score(self, values: Array, rows: Array, sigmoids: Array) -> float:
        model = _Classifier(self._ranks, sigmoids) if self._n_classes else _Regressor()
        with warnings.catch_warnings(action="ignore"):  # Poor points leave some scores undefined.
            return float(self._scorer(model, values, self._actual[rows]))

    def shown(self, score: float) -> float:
        return score

    def _try_out(self) -> None:
        """Finds what the scorer needs, and fails before the search if it does not suit the data."""
        rows, n_pairs = np.arange(len(self._actual)), self._n_classes * (self._n_classes - 1) // 2
        values = np.broadcast_to(1.0, (len(rows), max(n_pairs, 1)))
        for self.needs_probabilities in (False, True):
            try:
                self.score(values, rows, np.ones((2, n_pairs * self.needs_probabilities)))
            except AttributeError:
                continue
            except ValueError as error:
                raise ValueError(
                    f"--scoring {self.name} does not suit these targets: {error}"
                ) from None
            return


class _Regressor(BaseEstimator):
    """Like the next, it is given decision values in the place of rows."""

    def predict(self, values: Array) -> Array:
        return values[:, 0]


class _Classifier(ClassifierMixin, BaseEstimator):
    def __init__(self, ranks: Array, sigmoids: Array) -> None:
        self.ranks, self.sigmoids, self.classes_ = ranks, sigmoids, np.arange(len(ranks))

    def predict(self, values: Array) -> Array:
        return self.ranks[Readout(WINNERS, len(self.ranks))(values)]

    @available_if(lambda self: len(self.ranks) == 2)
    def decision_function(self, values: Array) -> Array:
        return values[:, 0] if self.ranks[0] else -values[:, 0]

    @available_if(lambda self: self.sigmoids.size > 0)
    def predict_proba(self, values: Array) -> Array:
        chances = Readout(PROBABILITIES, len(self.ranks), self.sigmoids)(values)
        return chances[:, np.argsort(self.ranks)]
