"""The linear models' passes over the data, on the CPU."""

from collections.abc import Callable

import numpy as np

from gpusvm.backends.cpu import linear_loops as loops
from gpusvm.backends.cpu.linear_products import project, row_cost
from gpusvm.backends.cpu.points import mostly_zero, prepare
from gpusvm.backends.protocol import Line, Solving, run_alone
from gpusvm.backends.threads import share_each, share_sums, thread_count
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix
from gpusvm.core.loss import Loss

_LARGEST_MATRIX = 4096
_PASSES_PER_SOLVE = 300  # about what conjugate gradients need in all, to set against a matrix
_BLAS_WIDTH = 48  # from here on, outer products are faster through BLAS
_BLAS_CHUNK = 1 << 21  # elements
_LARGE_PASS = 1e6  # multiply-adds in one pass


class CpuDesign:
    def __init__(self, X: Matrix, bias: float) -> None:
        origin, self.rows = np.zeros(X.shape[1]), np.arange(X.shape[0], dtype=np.int32)
        self.points = prepare(X, self.rows, origin, X.dtype.type, mostly_zero(X, origin))
        self.bias = bias

    def residuals(self, targets: Array, costs: Array) -> "CpuResiduals":
        return CpuResiduals(self, targets, costs)

    def run_each(self, solve: Callable[[int], Solving], count: int) -> None:
        large = count > 1 and len(self.rows) * row_cost(self.points) > _LARGE_PASS
        threads = thread_count() if large else 1
        error_handling = np.geterr()  # other threads have their own

        def finish(problem: int) -> None:
            with np.errstate(**error_handling):
                run_alone(solve(problem))

        share_each(finish, count, threads if 2 * count > threads else 1)


class CpuResiduals:
    def __init__(self, design: CpuDesign, targets: Array, costs: Array) -> None:
        self._points, self._rows, self._bias = points, rows, _ = (
            design.points,
            design.rows,
            design.bias,
        )
        z, direction, anchors, beta = np.zeros((4, len(rows)))
        self._lines = loops.Lines(
            targets, costs, z, direction, anchors, beta, np.zeros(len(rows), bool)
        )
        self._width = width = points.n_features + 1
        self._row_cost = row_cost(points)
        self._curved_rows: Array | None = None
        self._matrix, self._in_matrix = np.empty(0), self._lines.curved.copy()
        pass_cost = len(rows) * self._row_cost
        self.forms_matrix = (
            width <= _LARGEST_MATRIX and width**3 <= _PASSES_PER_SOLVE * pass_cost / 10 + 1e7
        )

    def head_start(self, loss: Loss, tol: float, max_passes: int) -> tuple[Array, int, bool]:
        """Dual coordinate descent (Hsieh et al., 2008), which sets aside rows that rest at a bound.

        On wide data it gains far more in a pass than conjugate gradients do.
        """
        w, rows = np.zeros(self._width), np.flatnonzero(self._lines.costs).astype(np.int32)
        if self.forms_matrix:
            return w, 0, False
        active, visits, margin, first_total, settled = rows[:0], 0, np.inf, None, False
        while not settled and visits < max_passes * len(rows):
            if not len(active):
                active, margin = rows.copy(), np.inf
            loops.shuffle(active, visits)
            whole, visits = len(active) == len(rows), visits + len(active)
            kept, margin, total = loops.descend(
                self._points, self._bias, self._lines, loss, margin, active, w
            )
            first_total = first_total or total or 1.0
            violation = margin if loss.one_sided else total / first_total
            settled, active = whole and violation <= tol, active[:kept]
            if not whole and violation <= tol / 2:
                active = rows[:0]
        if loss.kinked:
            self.anchor()
        self._aim(w)
        self._lines.z[:] = self._lines.direction
        # A small problem is worth finishing to the last digits.
        return w, visits // max(len(rows), 1), settled and len(rows) * self._row_cost > _LARGE_PASS

    def _aim(self, direction: Array) -> None:
        along = project(self._points, self._rows, direction)
        np.add(along, self._bias * direction[-1], out=self._lines.direction)

    def search(self, direction: Array, loss: Loss, line: Line) -> float:
        self._aim(direction)
        return loops.search(self._lines, loss, line)

    def advance(self, step: float, loss: Loss) -> tuple[Array, float, float]:
        total_loss, gap = loops.advance(self._lines, loss, step)
        self._curved_rows = None
        pull = self._summed(loops.add_pull, np.flatnonzero(self._lines.beta))
        return pull, total_loss, gap

    def anchor(self) -> None:
        self._lines.anchors[:] = self._lines.beta

    def curvature_times(self, vector: Array) -> Array:
        if self._curved_rows is None:
            self._curved_rows = np.flatnonzero(self._lines.curved)
        return self._summed(loops.add_curvature_times, self._curved_rows, vector)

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
                lambda a, b, out: loops.add_outer(points, self._bias, rows[a:b], weights[a:b], out),
                len(rows),
                len(rows) * self._row_cost**2 / 24,
                width * width,
            ).reshape(width, width)
            return lower + lower.T - np.diag(lower.diagonal())
        X, error_handling = points.values.reshape(-1, width - 1), np.geterr()

        def add(start: int, stop: int, out: Array) -> None:
            total = out.reshape(width, width)
            for sign in (1, -1):
                chosen = start + np.flatnonzero(sign * weights[start:stop] > 0)
                for part in np.array_split(chosen, len(chosen) * width // _BLAS_CHUNK + 1):
                    scaled = np.column_stack([X[rows[part]], np.full(len(part), self._bias)])
                    with np.errstate(**error_handling):
                        scaled *= np.sqrt(sign * weights[part])[:, None]
                        total += sign * (scaled.T @ scaled)

        work = len(rows) * width**2 / 2
        return share_sums(add, len(rows), work, width * width).reshape(width, width)
