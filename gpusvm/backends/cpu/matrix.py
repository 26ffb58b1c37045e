"""A kernel matrix on the CPU: which values serve a problem, and on which threads it runs."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import compress

import numpy as np

from gpusvm.backends.cpu.loops.selection import variables_of
from gpusvm.backends.cpu.loops.small import small_memory, solve_each
from gpusvm.backends.cpu.loops.tiles import new_tile
from gpusvm.backends.cpu.precomputed import PrecomputedValues
from gpusvm.backends.cpu.rows import PreparedRows, frame_of
from gpusvm.backends.cpu.scratch import Scratch
from gpusvm.backends.cpu.shard import CpuShard
from gpusvm.backends.cpu.store import StoredValues
from gpusvm.backends.cpu.sweeps import Sweeper
from gpusvm.backends.cpu.symmetry import multiply_by_symmetry
from gpusvm.backends.cpu.values import KernelValues, Values
from gpusvm.backends.cpu.workspace import CpuWorkspace
from gpusvm.backends.locality import LEAST_ROWS, is_local
from gpusvm.backends.protocol import Product, Workspace, renumbered
from gpusvm.core.arrays import Array, Precision, round_up
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import Batch, State
from gpusvm.runtime.jit import read_only
from gpusvm.runtime.memory import host_budget
from gpusvm.runtime.threads import each_in_parallel, free_threads, in_parallel, thread_count

_LARGEST_WHOLE = 2048
_LARGEST_LAZY = 4096
_WHOLE_WORK = 3e8  # multiply-adds
_PROBLEMS_PER_CALL = 10  # Ctrl-C is noticed between calls
_STORE_FRACTION = 0.875  # of the budget; the rest is for blocks
_WORTH_SORTING = 2e5  # kernel values
_WORTH_NEIGHBOURHOODS = 10  # times rows^1.5 values; finding them takes three times
_SMO_COST = 30  # of a small problem's steps, per entry of its block, in multiply-adds


class CpuMatrix:
    def __init__(
        self, X: Matrix, kernel: Kernel, cache_bytes: int | None, shared: PreparedRows | None = None
    ) -> None:
        self._X, self._kernel, self._cache_bytes = X, kernel, cache_bytes
        self._rows, self._is_shared = shared or PreparedRows(X, kernel), shared is not None
        self._latest_shared = shared
        self._scratch: Scratch | None = None  # of the problems that get all threads
        self._skips = False  # whether far neighbourhoods are left out of products

    def with_kernel(self, kernel: Kernel) -> "CpuMatrix":
        if self._latest_shared is None or self._latest_shared.frame != frame_of(kernel):
            self._latest_shared = None  # its stores go before the budget is read
            store_bytes = int(host_budget(self._cache_bytes) * _STORE_FRACTION)
            self._latest_shared = PreparedRows(self._X, kernel, store_bytes)
        return CpuMatrix(self._X, kernel, self._cache_bytes, self._latest_shared)

    def run_each(self, solve: Callable[[int], object], count: int) -> None:
        each_in_parallel(solve, count, free_threads() if self._rows.in_any_order else 1)

    @cached_property
    def _budget(self) -> int:
        return host_budget(self._cache_bytes)

    def _block_budget(self, budget: int) -> int:
        return int(budget * (1 - _STORE_FRACTION)) if self._rows.has_store else budget

    def values(self, precision: Precision, sizes: Array | None = None) -> Values:
        """Return the kernel's values over all rows.

        ``sizes`` are those of problems that are about to be solved, and help to decide what is
        stored.
        """
        if self._kernel.is_precomputed:
            return PrecomputedValues(read_only(self._X), np.dtype(precision))
        return self._rows.values(self._kernel, precision, sizes)

    def _values_to_solve(self, precision: Precision, sizes: Array | None = None) -> Values:
        """Going over to float64 frees the float32 rows and their store, unless others need them."""
        if self._scratch is not None and self._scratch.values.dtype != precision:
            self._scratch = None
        if precision is np.float64 and not self._is_shared:
            self._rows.drop(np.float32)
        return self.values(precision, sizes)

    def norms(self) -> Array:
        if self._kernel.is_precomputed:
            return np.abs(self._X.diagonal())
        return self._rows.points(np.float32).norms

    def multiply(
        self, products: Sequence[Product], precision: Precision = np.float64
    ) -> list[Array]:
        if (
            len(products) > 1
            and not self._kernel.is_precomputed
            and all(each.rows is products[0].rows and len(each.columns) == 1 for each in products)
        ):
            return _scaled_columns(
                products, KernelValues(self._kernel, self._rows.points(precision))
            )
        few = None
        if not (self._rows.has(precision) or self._is_shared or self._kernel.is_precomputed):
            needed, narrowed = renumbered(products)
            if 2 * len(needed) <= self._X.shape[0]:
                few, products = (
                    KernelValues(self._kernel, self._rows.some(needed, precision)),
                    narrowed,
                )
        values = few or self.values(precision)
        results = [np.empty(0)] * len(products)
        n_values, large = (
            sum(len(each.rows) * len(each.columns) for each in products),
            values.multiply,
        )
        repays = n_values > _WORTH_NEIGHBOURHOODS * self._X.shape[0] ** 1.5 and self._is_local
        if (self._skips or repays) and isinstance(values, KernelValues):
            near = self._rows.near_values(values)
            large = (near._replace(places=near.places[needed]) if few else near).multiply
        elif isinstance(values, KernelValues) and precision is np.float64:
            large = partial(multiply_by_symmetry, values)

        def run(start: int, stop: int) -> None:
            for k in range(start, stop):
                is_large = len(products[k].rows) * len(products[k].columns) > _WORTH_SORTING
                results[k] = (large if is_large else values.multiply)(*products[k])

        work = n_values * values.cost
        in_parallel(
            run, len(products), work if len(products) > 8 and self._rows.in_any_order else 0
        )
        return results

    def solve_whole(
        self, state: State, problems: Array, precision: Precision, goals: Array, step_limits: Array
    ) -> bool:
        batch, sizes = state.batch, state.batch.sizes[problems]
        values, largest = self._values_to_solve(precision), int(sizes.max())
        budget = self._cache_bytes
        if budget is not None and 8 * largest**2 * thread_count() > self._block_budget(
            self._budget
        ):
            return False
        if isinstance(values, StoredValues):
            rows = np.concatenate([batch.rows[batch.span(each)] for each in problems.tolist()])
            if largest > _LARGEST_LAZY or not values.store.admit(rows):
                return False
            kernel, points = self._kernel, self._rows.points(precision)
        elif isinstance(values, KernelValues) and _beats_rounds(values, sizes):
            kernel, points = values
        else:
            return False
        fixed = variables_of(state, slice(None)), batch.offsets

        def run(start: int, stop: int) -> None:
            source = values.source(largest) if isinstance(values, StoredValues) else None
            own = new_tile(points), kernel, points, small_memory(largest, values.dtype), source
            calls = [
                problems[a : min(a + _PROBLEMS_PER_CALL, stop)]
                for a in range(start, stop, _PROBLEMS_PER_CALL)
            ]
            each_in_parallel(
                lambda k: solve_each(*own, *fixed, calls[k], goals, step_limits, state.steps),
                len(calls),
                1,
            )

        in_parallel(run, len(problems), int(sizes @ sizes) * (values.cost + _SMO_COST))
        return True

    def open_shard(self, state: State, precision: Precision, n_keys: int) -> CpuShard:
        values, size = self._values_to_solve(precision), len(state.f)
        # Workers may share a machine, and its memory would have to hold all kernel rows of one fit.
        budget = self._cache_bytes or self._budget * self._X.shape[0] // n_keys
        scratch = Scratch(values, size, min(budget, self._budget), prefers_whole=True)
        scratch.n_visitors = n_keys
        return CpuShard(scratch, state, self._sweeper(values, size), self._rows, self._kernel)

    def _sweeper(self, values: Values, size: int) -> Sweeper | None:
        """Return what solves by neighbourhood, or None if problems of this size would not gain by
        it.
        """
        if not (isinstance(values, KernelValues) and size > LEAST_ROWS and self._is_local):
            return None
        self._skips = True
        return Sweeper(self._rows.neighbourhoods(), self._rows.near_values(values))

    @cached_property
    def _is_local(self) -> bool:
        return is_local(self._kernel, self._X)

    def in_waves(
        self,
        state: State,
        problems: Array,
        precision: Precision,
        drive: Callable[[Workspace, Array], None],
    ) -> None:
        """Each problem is a wave. Large ones get all threads in turn; the rest get one each."""
        threads, sizes = free_threads(), state.batch.sizes
        values = self._values_to_solve(precision, sizes[problems])
        budget = self._block_budget(self._budget) * threads // thread_count()
        if isinstance(values, StoredValues):
            families = problems[:, None].tolist()
        else:
            families = _families(state.batch, problems)
        families.sort(key=lambda family: -sizes[family[0]])
        costs = np.array([len(family) * float(sizes[family[0]]) ** 2 for family in families])
        is_large = (costs * 2 * threads > costs.sum()) | (not self._rows.in_any_order)

        sweeper = self._sweeper(values, int(sizes[problems].max()))

        def solve(family: list[int], scratch: Scratch) -> None:
            for problem in family:
                drive(CpuWorkspace(scratch, state, problem, sweeper), np.array([problem]))

        for family in compress(families, is_large):
            if self._scratch is None or self._scratch.size < sizes[family[0]]:
                self._scratch = Scratch(values, int(sizes[family[0]]), budget, len(family) > 1)
            solve(family, self._scratch)

        rest, own = list(compress(families, ~is_large)), threading.local()

        def solve_on_one_thread(index: int) -> None:
            if not hasattr(own, "scratch"):
                own.scratch = Scratch(
                    values, int(sizes[rest[0][0]]), budget // threads, len(rest[0]) > 1
                )
            solve(rest[index], own.scratch)

        if rest:
            self._scratch = None
            each_in_parallel(solve_on_one_thread, len(rest), threads)


def _scaled_columns(products: Sequence[Product], values: KernelValues) -> list[Array]:
    """Products of one column each, over the same rows: as a block, the rows are loaded once."""
    rows, stride = products[0].rows, round_up(len(products[0].rows), values.lanes)
    _, columns, weights = zip(*products, strict=True)
    block = np.empty((len(products), stride), values.dtype)
    values.store(rows, np.concatenate(columns), block.ravel(), stride * np.arange(len(products)))
    return list(block[:, : len(rows)] * np.array(weights))


def _beats_rounds(values: KernelValues, sizes: Array) -> bool:
    """Rounds are better where they would skip most of the block, or share it among threads."""
    largest = int(sizes.max())
    enough = values.dtype == np.float64 or len(sizes) >= 2 * free_threads()
    return enough and largest <= _LARGEST_WHOLE and largest**2 * values.cost <= _WHOLE_WORK


def _families(batch: Batch, problems: Array) -> list[list[int]]:
    """Neighbours on the same rows, such as the folds of one problem, can share kernel values."""
    families: list[list[int]] = []
    last_rows = np.empty(0)
    for problem in problems.tolist():
        rows = batch.rows[batch.span(problem)]
        if not np.array_equal(rows, last_rows):
            families.append([])
        families[-1].append(problem)
        last_rows = rows
    return families
