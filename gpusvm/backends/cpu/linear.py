"""The linear models' passes over the data, on the CPU."""

from collections.abc import Callable

import numpy as np

from gpusvm.backends.cpu.loops import linear as loops
from gpusvm.backends.cpu.loops.linear_products import project, row_cost
from gpusvm.backends.cpu.loops.points import mostly_zero, prepare
from gpusvm.backends.protocol import LineSearch, Solving, run_alone
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix
from gpusvm.core.loss import Loss
from gpusvm.runtime.threads import LONGEST_PIECE, each_in_parallel, sum_in_parallel, thread_count

_LARGEST_MATRIX = 4096
_PASSES_PER_SOLVE = 300  # about what conjugate gradients need in all, to set against a matrix
_BLAS_WIDTH = 48  # from here on, outer products are faster through BLAS
_BLAS_CHUNK = 1 << 21  # elements
_LARGE_PASS = 1e6  # multiply-adds in one pass

_DESCENT_FRACTION, _FEWEST_PASSES, _LOOKS = 0.7, 30, 6
# Of LIBLINEAR's tolerance, to reach the goal of solver/newton.py; by Loss.kinked and one_sided.
_FINER = {(False, False): 0.01, (False, True): 0.05, (True, False): 0.1, (True, True): 0.005}
_NEWTON_STEPS = {False: 8, True: 35}  # typically, by Loss.kinked
# In the multiply-adds of row_cost.
_STEP_OVERHEAD = 4e6
_VISIT_COST, _FAR_VISIT_COST, _ROWS_IN_CACHE = 800, 5000, 20_000  # rows come in random order
_OUTER_PRODUCTS = {False: 400, True: 60}  # divides row_cost²; by whether rows are sparse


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

        each_in_parallel(finish, count, threads if 2 * count > threads else 1)


class CpuResiduals:
    def __init__(self, design: CpuDesign, targets: Array, costs: Array) -> None:
        self._points, self._rows, self._bias = points, rows, _ = (
            design.points,
            design.rows,
            design.bias,
        )
        z, direction, anchors, beta = np.zeros((4, len(rows)))
        self._by_row = loops.RowState(
            targets, costs, z, direction, anchors, beta, np.zeros(len(rows), bool)
        )
        self._width = width = points.n_features + 1
        self._row_cost = row_cost(points)
        self._curved_rows: Array | None = None
        self._matrix, self._in_matrix = np.empty(0), self._by_row.curved.copy()
        pass_cost = len(rows) * self._row_cost
        self.forms_matrix = (
            width <= _LARGEST_MATRIX and width**3 <= _PASSES_PER_SOLVE * pass_cost / 10 + 1e7
        )

    def head_start(self, loss: Loss, tol: float, max_passes: int) -> tuple[Array, int, bool]:
        """Dual coordinate descent (Hsieh et al., 2008), which sets aside rows that rest at a bound.

        On wide data it gains far more in a pass than conjugate gradients do. Where Newton's method
        has a matrix, descent may take a fraction of its time, and stops once it is seen to need
        more.
        """
        w, rows = np.zeros(self._width), np.flatnonzero(self._by_row.costs).astype(np.int32)
        if self.forms_matrix:
            max_passes = min(max_passes, int(_DESCENT_FRACTION * self._newton_cost(loss)))
            if max_passes < _FEWEST_PASSES:
                return w, 0, False
        # Any other problem is worth finishing to the last digits.
        is_large = not self.forms_matrix and len(rows) * self._row_cost > _LARGE_PASS
        tol *= 1 if is_large else _FINER[loss.kinked, loss.one_sided]
        allowed, state = max_passes * len(rows), loops.Descent()
        piece = int(min(allowed / _LOOKS, LONGEST_PIECE / self._row_cost)) + 1
        while not state.settled and state.visits < allowed:
            until = min(state.visits + piece, allowed)
            given = self._points, self._bias, self._by_row, loss, tol, until
            state = loops.descend(*given, state, rows, w)
            if self.forms_matrix and state.violation > tol ** (state.visits / allowed / 2):
                break
        if loss.kinked:
            self.anchor()
        self._aim(w)
        self._by_row.z[:] = self._by_row.direction
        # Beside a matrix the passes are a gamble, which must not use up the caller's ``max_iter``.
        passes = 0 if self.forms_matrix else state.visits // max(len(rows), 1)
        return w, passes, state.settled and is_large

    def _newton_cost(self, loss: Loss) -> float:
        """Estimate what a whole fit by Newton's method would cost, in passes of
        coordinate descent.
        """
        n_rows, width = len(self._rows), self._width
        outer = n_rows * self._row_cost**2 / _OUTER_PRODUCTS[self._points.is_sparse]
        step = _STEP_OVERHEAD + 2 * width**3 + outer + 2 * n_rows * self._row_cost
        visit = self._row_cost + (_VISIT_COST if n_rows <= _ROWS_IN_CACHE else _FAR_VISIT_COST)
        return _NEWTON_STEPS[loss.kinked] * step / (n_rows * visit)

    def _aim(self, direction: Array) -> None:
        along = project(self._points, self._rows, direction)
        np.add(along, self._bias * direction[-1], out=self._by_row.direction)

    def search(self, direction: Array, loss: Loss, line: LineSearch) -> float:
        self._aim(direction)
        return loops.search(self._by_row, loss, line)

    def advance(self, step: float, loss: Loss) -> tuple[Array, float, float]:
        total_loss, gap = loops.advance(self._by_row, loss, step)
        self._curved_rows = None
        pull = self._summed(loops.add_pull, np.flatnonzero(self._by_row.beta))
        return pull, total_loss, gap

    def anchor(self) -> None:
        self._by_row.anchors[:] = self._by_row.beta

    def curvature_times(self, vector: Array) -> Array:
        if self._curved_rows is None:
            self._curved_rows = np.flatnonzero(self._by_row.curved)
        return self._summed(loops.add_curvature_times, self._curved_rows, vector)

    def curvature_matrix(self) -> Array:
        """Kept from call to call, since few rows change sides."""
        curved = self._by_row.curved
        rows = np.flatnonzero(curved != self._in_matrix)
        if not self._matrix.size or len(rows) >= np.count_nonzero(curved):
            self._matrix, rows = np.zeros((self._width, self._width)), np.flatnonzero(curved)
        self._in_matrix = curved.copy()
        self._matrix += self._outer_products(
            rows, self._by_row.costs[rows] * (2.0 * curved[rows] - 1)
        )
        return self._matrix

    def _summed(self, loop: Callable[..., None], rows: Array, *more: Array) -> Array:
        return sum_in_parallel(
            lambda a, b, out: loop(self._points, self._bias, self._by_row, rows[a:b], *more, out),
            len(rows),
            len(rows) * self._row_cost,
            self._width,
        )

    def _outer_products(self, rows: Array, weights: Array) -> Array:
        points, width = self._points, self._width
        if points.is_sparse or points.n_features < _BLAS_WIDTH:
            lower = sum_in_parallel(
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
        return sum_in_parallel(add, len(rows), work, width * width).reshape(width, width)
