"""The kernel perceptron: while a sample is on the wrong side, add it to the model."""

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from gpusvm.backends.protocol import KernelMatrix, Product
from gpusvm.core.arrays import Array
from gpusvm.runtime.memory import host_budget
from gpusvm.solver.solve import Solver
from gpusvm.study.stepwise import Standing

_ROUNDING = 1e-12  # as a fraction of the largest, values this close count as equal


class Perceptron:
    """One binary problem on some rows of a kernel matrix, with y = ±1.

    The model is Σ βᵢ K(xᵢ, x) + b, and ``predictions`` caches its value at each row.
    """

    def __init__(
        self,
        solver: Solver,
        rows: Array,
        y: Array,
        weights: Array,
        random: np.random.RandomState,
        *,
        learning_rate: float,
        keep_best: bool,
    ) -> None:
        self.y, self.weights, self.random = y, weights, random
        self.learning_rate, self.keep_best = learning_rate, keep_best
        self.beta, self.b, self.predictions = np.zeros(len(y)), 0.0, np.zeros(len(y))
        self._kept, self._fewest = Standing(self.beta.copy(), 0.0, 0.0, 0.0), np.inf
        room = host_budget(solver.settings.cache_bytes) // (8 * len(rows))
        self._column = lru_cache(room)(partial(_column, solver.matrix, rows))

    def run(self) -> Iterator[None]:
        """Yields after each update, until there is no mistake.

        A pass corrects a sample at most once. Otherwise two equal rows with opposite labels would
        be the worst mistake in turn for ever, and nothing else would be learnt.
        """
        waiting = np.ones(len(self.y), np.bool_)
        wrong, losses = np.arange(len(self.y)), np.zeros(len(self.y))  # of the empty model
        while len(wrong):
            if not waiting[wrong].any():
                waiting[:] = True
            losses = np.where(waiting[wrong], losses, -np.inf)
            worst = wrong[losses >= losses.max() * (1 - _ROUNDING)]
            i = int(worst[self.random.randint(len(worst))])

            step = self.learning_rate * self.weights[i] * self.y[i]
            self.beta[i] += step
            self.b += step
            self.predictions += step * self._column(i)
            waiting[i] = False
            wrong, losses = self._review()
            yield

    def standing(self) -> Standing:
        """The gap is the largest loss, and the objective their sum: the perceptron criterion."""
        return self._kept

    def _review(self) -> tuple[Array, Array]:
        """The mistakes and their losses. Keeps this iterate if it is the one to return."""
        misses = -self.y * self.predictions
        wrong = np.flatnonzero(misses >= -_ROUNDING * np.abs(misses).max())
        weights = self.weights[wrong]
        losses, count = weights * np.maximum(misses[wrong], 0), weights.sum()
        if count < self._fewest or not self.keep_best:
            self._kept = Standing(self.beta.copy(), self.b, losses.max(initial=0), losses.sum())
            self._fewest = count
        return wrong, losses


def _column(matrix: KernelMatrix, rows: Array, i: int) -> Array:
    """What a unit of βᵢ adds to each prediction: the kernel value, and 1 by way of b."""
    return matrix.multiply([Product(rows, rows[i : i + 1], np.ones(1))])[0] + 1
