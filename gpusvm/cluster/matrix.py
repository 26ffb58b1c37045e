"""The kernel matrix of sharded rows: which problems are solved together, and which apart."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from scipy.sparse import issparse

from gpusvm.backends.locality import is_local
from gpusvm.backends.protocol import Product, Workspace
from gpusvm.cluster.rows import ShardedRows
from gpusvm.cluster.team import placement
from gpusvm.cluster.workspace import ClusterWorkspace
from gpusvm.core.arrays import Array, Precision, distinct, pieces, spread
from gpusvm.core.data import Matrix, row_norms
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import State
from gpusvm.solver.rounds import Rounds

_ORIGIN_SAMPLE = 63
_ELEMENTS_PER_PIECE = 1 << 20
_BYTES_PER_ENTRY = 64  # of a row that a worker gets and prepares, with as much again to spare
_VARIABLES_PER_CALL = 1 << 18  # for each worker; progress is shown and saved between calls
_SMALL = 8192  # variables; on fewer, rounds take less time than their messages
_LONGEST_UNSAVED = 30_000  # variables of a problem that goes without checkpoints


class ClusterMatrix:
    def __init__(self, X: ShardedRows, kernel: Kernel) -> None:
        self._X, self._kernel = X, kernel

    def with_kernel(self, kernel: Kernel) -> "ClusterMatrix":
        return ClusterMatrix(self._X, kernel)

    def norms(self) -> Array:
        return self._norms

    @cached_property
    def _norms(self) -> Array:
        sample, power = self._X[spread(self._X.shape[0], _ORIGIN_SAMPLE)], self._kernel.norm_power
        if issparse(sample):
            return self._X.by_row(partial(row_norms, power=power))
        return self._X.by_row(partial(_norms_from, self._kernel.origin(sample), power))

    def multiply(
        self, products: Sequence[Product], precision: Precision = np.float64
    ) -> list[Array]:
        return self._X.surviving(partial(self._multiply, products, precision))

    def _multiply(self, products: Sequence[Product], precision: Precision) -> list[Array]:
        """Each worker takes its own rows. Products with the very same rows keep them in common."""
        lists = {id(each.rows): each.rows for each in products}
        homes = {key: self._X.split(rows) for key, rows in lists.items()}
        calls = []
        for worker in range(self._X.n_workers):
            own = {key: rows[homes[key][worker]] for key, rows in lists.items()}
            parts = [each._replace(rows=own[id(each.rows)]) for each in products]
            calls.append((self._kernel, parts, precision))
        results = [np.empty(len(each.rows)) for each in products]
        for worker, sums in enumerate(self._X.ask_each("multiply", calls)):
            for product, result, part in zip(products, results, sums, strict=True):
                result[homes[id(product.rows)][worker]] = part
        return results

    def solve_whole(
        self, state: State, problems: Array, precision: Precision, goals: Array, step_limits: Array
    ) -> bool:
        return False

    def in_waves(
        self,
        state: State,
        problems: Array,
        precision: Precision,
        drive: Callable[[Workspace, Array], None],
    ) -> None:
        assert isinstance(drive, Rounds)
        X, sizes = self._X, state.batch.sizes[problems]
        apart = self._go_apart(sizes, drive)
        for problem in problems[~apart].tolist():
            X.surviving(partial(self._solve_together, state, problem, precision, drive))
        problems, sizes = problems[apart], sizes[apart]
        room = min(_VARIABLES_PER_CALL * X.n_workers, int(sizes.sum()))
        for some in pieces(np.minimum(sizes, max(room // (2 * X.n_workers), 1)), room):
            X.surviving(partial(self._solve_apart, state, problems[some], precision, drive))
            if drive.checkpointer and drive.checkpointer.is_due():
                drive.checkpointer.save()

    def _go_apart(self, sizes: Array, drive: Rounds) -> Array:
        """A mask of the problems that each go to one worker, which then needs all their rows."""
        X, work = self._X, sizes.astype(float) ** 2
        most_rows = min(X.shape[0], int(sizes.sum()) // X.n_workers + int(sizes.max()))
        has_room = most_rows * X.size / X.shape[0] * _BYTES_PER_ENTRY <= X.least_memory
        one_of_many = work * X.n_workers <= work.sum()
        may_wait = sizes <= (_LONGEST_UNSAVED if drive.checkpointer else np.inf)
        return has_room & ((one_of_many & may_wait) | (sizes <= _SMALL))

    def _solve_together(
        self, state: State, problem: int, precision: Precision, drive: Rounds
    ) -> None:
        if local := is_local(self._kernel, self._X):
            self._X.deal_by_neighbourhood()
        own = state.part(slice(problem, problem + 1))
        drive(
            space := ClusterWorkspace(self._X, self._kernel, precision, own, local),
            np.array([problem]),
        )
        space.collect()

    def _solve_apart(
        self, state: State, problems: Array, precision: Precision, drive: Rounds
    ) -> None:
        X, batch = self._X, state.batch
        homes = placement(X.threads, batch.sizes[problems].astype(float) ** 2)
        dealt = [problems[homes == worker] for worker in range(X.n_workers)]
        parts = [state.of_problems(own) if len(own) else None for own in dealt]
        wanted = [distinct(part.batch.rows)[0] if part else problems[:0] for part in parts]
        calls = []
        for own, part, rows in zip(dealt, parts, _by_owner(X, wanted), strict=True):
            limits = drive.sizes[own], drive.step_limits[own], drive.goals[own], drive.shrinking
            calls.append((rows, self._kernel, precision, part, Rounds(*limits)))
        for own, solved in zip(dealt, X.ask_each("solve_alone", calls), strict=True):
            if solved:
                variables = batch.variables_of(own)
                state.beta[variables], state.f[variables], state.steps[own] = solved
                state.unapplied[variables] = 0
        if drive.observe:
            for problem in problems.tolist():
                done = state.part(slice(problem, problem + 1))
                drive.observe(problem, float(done.gaps()[0]), int(np.count_nonzero(done.beta)))


def _by_owner(X: ShardedRows, wanted: list[Array]) -> Iterator[list[Array]]:
    """Yield, for each worker, the rows of its own that each of the workers wants."""
    homes = list(map(X.split, wanted))
    for owner in range(X.n_workers):
        yield [rows[own[owner]] for rows, own in zip(wanted, homes, strict=True)]


def _norms_from(origin: Array, power: int, X: Matrix) -> Array:
    parts = np.array_split(X, X.size // _ELEMENTS_PER_PIECE + 1)
    return np.concatenate([row_norms(part - origin, power) for part in parts])
