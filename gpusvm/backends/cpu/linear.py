"""The passes over the data that the linear models' solver makes. See core/loss.py."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.jit import compiled, inlined, reordered
from gpusvm.backends.cpu.linear_products import add_row, dot_row, project, row_cost
from gpusvm.backends.cpu.points import Points, mostly_zero, prepare
from gpusvm.backends.cpu.threads import share_each, share_sums, thread_count
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix
from gpusvm.core.loss import Loss

_LARGEST_MATRIX = 4096
_PASSES_PER_SOLVE = 300  # about what conjugate gradients need in all, to set against a matrix
_BLAS_WIDTH = 48  # from here on, outer products are faster through BLAS
_BLAS_CHUNK = 1 << 21  # elements
_WORTH_THREADS = 1e6  # multiply-adds in one pass


class Lines(NamedTuple):
    """One number for each row."""

    targets: Array
    costs: Array
    z: Array  # x·w
    direction: Array  # x·(the search direction)
    anchors: Array
    beta: Array  # at unit cost
    curved: Array  # bool


class CpuDesign:
    def __init__(self, X: Matrix, bias: float) -> None:
        origin, self.rows = np.zeros(X.shape[1]), np.arange(X.shape[0], dtype=np.int32)
        self.points = prepare(X, self.rows, origin, X.dtype.type, mostly_zero(X, origin))
        self.bias = bias

    def residuals(self, targets: Array, costs: Array) -> "CpuResiduals":
        return CpuResiduals(self, targets, costs)

    def run_each(self, solve: Callable[[int], object], count: int) -> None:
        large = count > 1 and len(self.rows) * row_cost(self.points) > _WORTH_THREADS
        uses_blas = not self.points.listed and self.points.n_features >= _BLAS_WIDTH
        threads = thread_count() if large and not uses_blas else 1
        share_each(solve, count, threads if 2 * count > threads else 1)


class CpuResiduals:
    def __init__(self, design: CpuDesign, targets: Array, costs: Array) -> None:
        self._points, self._rows, self._bias = points, rows, _ = (
            design.points,
            design.rows,
            design.bias,
        )
        z, direction, anchors, beta = np.zeros((4, len(rows)))
        self._lines = Lines(targets, costs, z, direction, anchors, beta, np.zeros(len(rows), bool))
        self._width = width = points.n_features + 1
        self._row_cost = row_cost(points)
        self._curved_rows: Array | None = None
        self._matrix, self._in_matrix = np.empty(0), self._lines.curved.copy()
        pass_cost = len(rows) * self._row_cost
        self.forms_matrix = (
            width <= _LARGEST_MATRIX and width**3 <= _PASSES_PER_SOLVE * pass_cost / 10 + 1e7
        )

    def aim(self, direction: Array) -> None:
        along = project(self._points, self._rows, direction)
        np.add(along, self._bias * direction[-1], out=self._lines.direction)

    def slope(self, step: float, loss: Loss) -> tuple[float, float]:
        return _slope(self._lines, loss, step)

    def advance(self, step: float, loss: Loss) -> tuple[Array, float, float]:
        total_loss, gap = _advance(self._lines, loss, step)
        self._curved_rows = None
        pull = self._summed(_pull, np.flatnonzero(self._lines.beta))
        return pull, total_loss, gap

    def anchor(self) -> None:
        self._lines.anchors[:] = self._lines.beta

    def curvature_times(self, vector: Array) -> Array:
        if self._curved_rows is None:
            self._curved_rows = np.flatnonzero(self._lines.curved)
        return self._summed(_curvature_times, self._curved_rows, vector)

    def curvature_matrix(self) -> Array:
        """Kept from call to call, since few rows change sides."""
        curved = self._lines.curved
        rows = np.flatnonzero(curved != self._in_matrix)
        if not self._matrix.size or len(rows) >= np.count_nonzero(curved):
            self._matrix, rows = np.zeros((self._width, self._width)), np.flatnonzero(curved)
        self._in_matrix = curved.copy()
        self._matrix += self._outer_products(
            rows, self._lines.costs[rows] * (2.0 * curved[rows] - 1)
        )
        return self._matrix

    def _summed(self, loop: Callable[..., None], rows: Array, *more: Array) -> Array:
        return share_sums(
            lambda a, b, out: loop(self._points, self._bias, self._lines, rows[a:b], *more, out),
            len(rows),
            len(rows) * self._row_cost,
            self._width,
        )

    def _outer_products(self, rows: Array, weights: Array) -> Array:
        points, width = self._points, self._width
        if points.listed or points.n_features < _BLAS_WIDTH:
            lower = share_sums(
                lambda a, b, out: _add_outer(points, self._bias, rows[a:b], weights[a:b], out),
                len(rows),
                len(rows) * self._row_cost**2 / 24,
                width * width,
            ).reshape(width, width)
            return lower + lower.T - np.diag(lower.diagonal())
        total, X = np.zeros((width, width)), points.values.reshape(-1, width - 1)
        for sign in (1, -1):
            chosen = np.flatnonzero(sign * weights > 0)
            for part in np.array_split(chosen, len(chosen) * width // _BLAS_CHUNK + 1):
                scaled = np.column_stack([X[rows[part]], np.full(len(part), self._bias)])
                scaled *= np.sqrt(sign * weights[part])[:, None]
                total += sign * (scaled.T @ scaled)
        return total


@inlined
def _response(loss: Loss, target: float, z: float, anchor: float) -> tuple[float, bool]:
    """β at unit cost, and whether the loss curves there."""
    bound = 1.0 if loss.kinked else np.inf
    lower = 0.0 if loss.one_sided & (target > 0) else -bound
    upper = 0.0 if loss.one_sided & (target < 0) else bound
    pull = target - z + loss.width * anchor
    wanted = (pull - min(max(pull, -loss.epsilon), loss.epsilon)) * (1 / loss.width)
    curved = (lower < wanted) & (wanted < upper) & (abs(pull) >= loss.epsilon)
    return min(max(wanted, lower), upper), curved


@reordered
def _slope_sums(lines: Lines, loss: Loss, step: float) -> tuple[float, float]:
    first = second = 0.0
    for r in range(len(lines.z)):
        along = lines.direction[r]
        beta, curved = _response(
            loss, lines.targets[r], lines.z[r] + step * along, lines.anchors[r]
        )
        first -= lines.costs[r] * beta * along
        second += lines.costs[r] * along * along * curved
    return first, second / loss.width


@compiled
def _slope(lines: Lines, loss: Loss, step: float) -> tuple[float, float]:
    return _slope_sums(lines, loss, step)


@compiled
def _advance(lines: Lines, loss: Loss, step: float) -> tuple[float, float]:
    total = gap = 0.0
    for r in range(len(lines.z)):
        target, cost, z = lines.targets[r], lines.costs[r], lines.z[r] + step * lines.direction[r]
        beta, curved = _response(loss, target, z, lines.anchors[r])
        lines.z[r], lines.beta[r], lines.curved[r] = z, beta, curved
        residual = target - z
        excess = max(residual * target if loss.one_sided else abs(residual) - loss.epsilon, 0.0)
        total += cost * excess * (1.0 if loss.kinked else excess)
        gap += cost * (excess - beta * residual + loss.epsilon * abs(beta))
    return total, gap if loss.kinked else 0.0


@compiled
def _pull(points: Points, bias: float, lines: Lines, rows: Array, out: Array) -> None:
    for row in rows:
        weight = lines.costs[row] * lines.beta[row]
        add_row(points, row, weight, out)
        out[-1] += weight * bias


@compiled
def _curvature_times(
    points: Points, bias: float, lines: Lines, rows: Array, vector: Array, out: Array
) -> None:
    for row in rows:
        weight = lines.costs[row] * (dot_row(points, row, vector) + bias * vector[-1])
        add_row(points, row, weight, out)
        out[-1] += weight * bias


@compiled
def _add_outer(points: Points, bias: float, rows: Array, weights: Array, out: Array) -> None:
    """The lower triangle of Σ weight · x xᵀ, flat."""
    width = points.n_features + 1
    for r in range(len(rows)):
        start, stop = points.starts[rows[r]], points.starts[rows[r] + 1]
        values, features = points.values[start:stop], points.features[start:stop]
        for a in range(len(values)):
            scale = weights[r] * values[a]
            line = out[(features[a] if points.listed else a) * width :]
            for b in range(a + 1):
                line[np.uint32(features[b] if points.listed else b)] += scale * values[b]
        add_row(points, rows[r], weights[r] * bias, out[(width - 1) * width :])
        out[-1] += weights[r] * bias * bias
