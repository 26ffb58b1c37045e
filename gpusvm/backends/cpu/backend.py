"""The CPU backend's entry points: preparing the data, and sharing problems among threads."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from gpusvm.backends.cpu.evaluator import CpuEvaluator
from gpusvm.backends.cpu.points import mostly_zero, prepare
from gpusvm.backends.cpu.selection import variables_of
from gpusvm.backends.cpu.small import small_memory, solve_whole
from gpusvm.backends.cpu.threads import share, share_each, thread_count
from gpusvm.backends.cpu.tiles import new_tile
from gpusvm.backends.cpu.values import KernelValues
from gpusvm.backends.cpu.workspace import CpuWorkspace, storage_for
from gpusvm.backends.memory import automatic_cache_bytes
from gpusvm.backends.protocol import Product, Workspace, renumbered
from gpusvm.core.arrays import Array, Precision
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import State

_SMO_COST = 30  # of a small problem's steps, per entry of its block, in multiply-adds


class CpuBackend:
    name = "cpu"

    def kernel_matrix(self, X: Array, kernel: Kernel, cache_bytes: int | None) -> "CpuMatrix":
        return CpuMatrix(X, kernel, cache_bytes)

    def evaluator(self, expansion: Expansion, precision: Precision) -> CpuEvaluator:
        return CpuEvaluator(expansion, precision)


class CpuMatrix:
    def __init__(self, X: Array, kernel: Kernel, cache_bytes: int | None) -> None:
        self._X, self._kernel, self._cache_bytes = X, kernel, cache_bytes
        self._origin = kernel.origin(X)
        self._listed = mostly_zero(X, self._origin)
        self._prepared: KernelValues | None = None

    def values(self, precision: Precision) -> KernelValues:
        """All rows, prepared. One precision is kept at a time."""
        if self._prepared is None or self._prepared.dtype != precision:
            self._prepared = None
            self._prepared = self._values_of(np.arange(len(self._X), dtype=np.int32), precision)
        return self._prepared

    def _values_of(self, rows: Array, precision: Precision) -> KernelValues:
        points = prepare(self._X, rows, self._origin, precision, self._listed)
        return KernelValues(self._kernel, points)

    def norms(self) -> Array:
        return self.values(np.float32).points.norms

    def multiply(self, products: Sequence[Product]) -> list[Array]:
        needed, products = renumbered(products, len(self._X))
        values = self._values_of(needed, np.float64)
        results = [np.empty(0)] * len(products)

        def run(start: int, stop: int) -> None:
            results[start:stop] = [values.multiply(*each) for each in products[start:stop]]

        work = sum(len(each.rows) * len(each.columns) for each in products) * values.cost
        share(run, len(products), work)
        return results

    def solve_small(self, state: State, problems: Array, goal: float, step_limits: Array) -> None:
        values = self.values(np.float64)
        kernel, points = values
        variables, batch = variables_of(state, slice(None)), state.batch
        sizes = batch.sizes[problems]
        largest = int(sizes.max())
        if self._cache_bytes is not None and 8 * largest**2 * thread_count() > self._cache_bytes:
            return

        def run(start: int, stop: int) -> None:
            tile, memory, some = new_tile(points), small_memory(largest), problems[start:stop]
            solve_whole(
                tile,
                kernel,
                points,
                memory,
                variables,
                batch.offsets,
                some,
                goal,
                step_limits,
                state.steps,
            )

        share(run, len(problems), int(sizes @ sizes) * (values.cost + _SMO_COST))

    def in_waves(
        self,
        state: State,
        problems: Array,
        precision: Precision,
        drive: Callable[[Workspace, Array], None],
    ) -> None:
        """Each problem is a wave. Large ones get all threads in turn; the rest get one each."""
        values, threads = self.values(precision), thread_count()
        budget = automatic_cache_bytes() if self._cache_bytes is None else self._cache_bytes
        sizes = state.batch.sizes
        problems = problems[np.argsort(-sizes[problems], kind="stable")]
        costs = sizes[problems].astype(float) ** 2
        alone = int(np.count_nonzero(costs * 2 * threads > costs.sum()))

        def solve_all(some: Array, threads: int) -> None:
            own = threading.local()  # a thread reuses its pages from one problem to the next

            def solve_one(index: int) -> None:
                if not hasattr(own, "storage"):
                    own.storage = storage_for(values, int(sizes[some[0]]), budget // threads)
                workspace = CpuWorkspace(values, state, int(some[index]), own.storage)
                drive(workspace, some[index : index + 1])

            share_each(solve_one, len(some), threads)

        solve_all(problems[:alone], 1)
        solve_all(problems[alone:], threads)
