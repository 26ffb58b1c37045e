"""What a search goes by: accuracy, the mean squared error, or one of scikit-learn's scorers."""

import numpy as np

from gpusvm.cli.examples import Examples
from gpusvm.core.arrays import Array
from gpusvm.core.readout import WINNERS, Readout


class Measure:
    """Accuracy, or minus the mean squared error, so that more is better."""

    needs_probabilities = False

    def __init__(self, examples: Examples) -> None:
        self._examples, self._n_classes = examples, len(examples.labels)
        self.name = "rate" if self._n_classes else "MSE"

    def score(self, values: Array, rows: Array, sigmoids: Array) -> float:
        """Score those rows, given their (rows, outputs) decision values and the model's
        calibration.
        """
        if self._n_classes:
            winners = Readout(WINNERS, self._n_classes)(values)
            return np.mean(winners == self._examples.classes[rows]).item()
        return -np.square(values[:, 0] - self._examples.targets[rows]).mean().item()

    def shown(self, score: float) -> float:
        return 100 * score if self._n_classes else -score
