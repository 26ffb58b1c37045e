"""A kernel matrix in NumPy, which hands its work to the compiled loops if it takes too long."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from gpusvm.backends.plain.values import Points, blocks
from gpusvm.backends.plain.workspace import PlainWorkspace
from gpusvm.backends.protocol import KernelMatrix, Product, Workspace
from gpusvm.core.arrays import Array, Precision, distinct
from gpusvm.core.data import Matrix, as_dense
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import State
from gpusvm.runtime import warm_up

_SECONDS_PER_VARIABLE = 5e-5  # for its pair steps, which dominate a batch of many small problems
_ENTRIES_AT_ONCE = 1 << 20  # of a precomputed kernel


class _OutgrownError(Exception):
    """The process has used up its time in NumPy."""


class PlainMatrix:
    def __init__(
        self, X: Matrix, kernel: Kernel, compiled: Callable[[Kernel], KernelMatrix]
    ) -> None:
        """``compiled`` gives the same rows' matrix on the compiled loops."""
        self._X, self._kernel, self._make_compiled = X, kernel, compiled
        self._points = cache(partial(Points, kernel, X, kernel.origin(X)))
        self._compiled: KernelMatrix | None = None

    def with_kernel(self, kernel: Kernel) -> KernelMatrix:
        return PlainMatrix(self._X, kernel, self._make_compiled)

    def norms(self) -> Array:
        return (
            abs(self._X.diagonal())
            if self._kernel.is_precomputed
            else self._points(np.float32).norms
        )

    def multiply(
        self, products: Sequence[Product], precision: Precision = np.float64
    ) -> list[Array]:
        if self._compiled:
            return self._compiled.multiply(products, precision)
        with warm_up.in_numpy():
            return [self._multiply(precision, each) for each in products]

    def solve_whole(
        self, state: State, problems: Array, precision: Precision, goals: Array, step_limits: Array
    ) -> bool:
        given = state, problems, precision, goals, step_limits
        return bool(self._compiled and self._compiled.solve_whole(*given))

    def in_waves(
        self,
        state: State,
        problems: Array,
        precision: Precision,
        drive: Callable[[Workspace, Array], None],
    ) -> None:
        if state.batch.sizes[problems].sum() * _SECONDS_PER_VARIABLE > warm_up.seconds_left():
            self._compiled = self._compiled or self._make_compiled(self._kernel)
        while len(problems) and not self._compiled:
            own = state.part(slice(problems[0], problems[0] + 1))
            applied, f = own.beta - own.unapplied, own.f.copy()
            functions = partial(self._square, precision), partial(self._multiply, precision)
            try:
                with warm_up.in_numpy():
                    drive(PlainWorkspace(own, *functions), problems[:1])
                problems = problems[1:]
            except _OutgrownError:  # the f of shrunk variables is behind, so it goes back for all
                own.f[:], own.unapplied[:] = f, own.beta - applied
                self._compiled = self._make_compiled(self._kernel)
        if len(problems) and self._compiled:
            self._compiled.in_waves(state, problems, precision, drive)

    def _square(self, precision: Precision, rows: Array) -> Array:
        """One triangle is mirrored, since SMO can cycle in a block that is not symmetric."""
        if not warm_up.seconds_left() > 0:
            raise _OutgrownError
        if self._kernel.is_precomputed:
            square = self._X[np.ix_(rows, rows)].astype(precision)
        else:
            points = self._points(precision)
            square = np.vstack(
                [each for _, each in blocks(self._kernel, points, rows, points, rows)]
            )
        return np.where(np.tri(len(rows), dtype=np.bool_), square, square.T)

    def _multiply(self, precision: Precision, product: Product) -> Array:
        (rows, back), (_, columns, weights) = distinct(product.rows), product
        out, X, kernel = np.zeros(len(rows)), self._X, self._kernel
        if kernel.is_precomputed:
            step = max(_ENTRIES_AT_ONCE // max(len(columns), 1), 1)
            for top in range(0, len(rows), step):
                out[top : top + step] = X[np.ix_(rows[top : top + step], columns)] @ weights
        elif kernel.is_linear:  # on unscaled data, only w can be summed accurately enough
            each, vectors = np.arange(len(columns)), X[columns].astype(np.float64)
            w = Expansion(kernel, vectors, 1, each, 0 * each, weights).summed_vectors()
            out = as_dense(X[rows] @ w.T).ravel()
        elif len(columns):
            points = self._points(precision)
            for some, values in blocks(kernel, points, rows, points, columns):
                out[some] = values @ weights.astype(values.dtype, copy=False)
        return out[back]
