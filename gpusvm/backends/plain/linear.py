"""The linear models' passes over the data, in NumPy."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from gpusvm.backends import reference
from gpusvm.backends.protocol import LINE_REDUCTION, LINE_STEPS, LineSearch, Solving, run_alone
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix, as_dense
from gpusvm.core.loss import Loss
from gpusvm.runtime import warm_up

LARGEST_MATRIX = 512  # features; wider data needs the compiled head start


class PlainDesign:
    def __init__(self, X: Matrix, bias: float) -> None:
        column = np.full((X.shape[0], 1), bias)
        self._X = (
            sparse.csr_array(sparse.hstack([X, column])) if sparse.issparse(X) else np.c_[X, column]
        )

    def residuals(self, targets: Array, costs: Array) -> "PlainResiduals":
        return PlainResiduals(self._X, targets, costs)

    def run_each(self, solve: Callable[[int], Solving], count: int) -> None:
        with warm_up.in_numpy():
            for problem in range(count):
                run_alone(solve(problem))


class PlainResiduals:
    forms_matrix = True

    def __init__(self, X: Matrix, targets: Array, costs: Array) -> None:
        self._X, self._targets, self._costs = X, targets, costs
        self._z, self._direction, self._anchors, self._beta = np.zeros((4, len(targets)))

    def head_start(self, loss: Loss, tol: float, max_passes: int) -> tuple[Array, int, bool]:
        return np.zeros(self._X.shape[1]), 0, False

    def search(self, direction: Array, loss: Loss, line: LineSearch) -> float:
        self._direction = along = self._X @ direction
        weighted, step, low, high = self._costs * along, 1.0, 0.0, np.inf
        for _ in range(LINE_STEPS):
            beta, curved, _, _ = self._rows_at(self._z + step * along, loss)
            slope = line.along + step * line.length - weighted @ beta
            if not abs(slope) > LINE_REDUCTION * abs(line.first_slope) or line.length == 0:
                return step
            low, high = (step, high) if slope < 0 else (low, step)
            step -= slope / (line.length + weighted @ (along * curved) / loss.width)
            if not low < step < high:
                step = (low + high) / 2 if high < np.inf else 2 * low
        return low

    def advance(self, step: float, loss: Loss) -> tuple[Array, float, float]:
        self._z = self._z + step * self._direction
        self._beta, curved, losses, gaps = self._rows_at(self._z, loss)
        self._curved = np.flatnonzero(curved)
        pull = (self._costs * self._beta) @ self._X
        return pull, float(self._costs @ losses), float(self._costs @ gaps)

    def anchor(self) -> None:
        self._anchors = self._beta

    def curvature_times(self, vector: Array) -> Array:
        rows = self._X[self._curved]
        return (self._costs[self._curved] * (rows @ vector)) @ rows

    def curvature_matrix(self) -> Array:
        scaled = self._X[self._curved] * np.sqrt(self._costs[self._curved])[:, None]
        return as_dense(scaled.T @ scaled)

    def _rows_at(self, z: Array, loss: Loss) -> tuple[Array, Array, Array, Array]:
        return reference.linear_rows(loss, z, self._targets, self._anchors)
