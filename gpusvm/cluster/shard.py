"""What a worker holds and does. Every method is called on all workers at once."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from gpusvm.backends.choice import backend_for
from gpusvm.backends.protocol import Backend, Product, ShardMatrix, renumbered
from gpusvm.cluster.known_rows import KnownRows
from gpusvm.cluster.part import Part
from gpusvm.cluster.peers import AbandonedError, Channel, Peers
from gpusvm.core.arrays import Array, Precision, distinct
from gpusvm.core.data import Matrix, Vocabulary, stacked
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import State
from gpusvm.runtime.memory import available_bytes
from gpusvm.runtime.threads import allowing_threads
from gpusvm.solver.rounds import Rounds

Call = tuple[str, tuple[Any, ...]]  # a method of a shard, or with "part." of its open problem


class Shard:
    def __init__(
        self, chunks: list[Matrix], rank: int, threads: int, device: str, cache_bytes: int | None
    ) -> None:
        self._X, self.peers = stacked(chunks), Peers(rank)
        self._threads, self._device, self._cache_bytes = threads, device, cache_bytes
        self._matrix: tuple[Kernel, ShardMatrix] | None = None
        self.part: Part | None = None

    def connect(self, channels: Sequence[Channel]) -> None:
        self.peers.channels = channels

    def run(self, calls: Sequence[Call]) -> Any:
        """Returns the last one's result."""
        try:
            with allowing_threads(self._threads):
                return [attrgetter(name)(self)(*arguments) for name, arguments in calls][-1]
        except AbandonedError:
            raise
        except BaseException:
            with suppress(Exception):  # or it would hide the cause
                self.peers.abandon()
            raise

    def number_rows(self, rows: Array, n_rows: int) -> None:
        self.known = KnownRows(self.peers, self._X, rows, n_rows)

    def redeal(self, owners: Array) -> None:
        """Pass each row to its new owner."""
        known, goes_to = self.known, (owners == rank for rank in range(len(self.peers)))
        parts = self.peers.exchange([(known.rows[some], known.X[some]) for some in goes_to])
        rows = np.concatenate([rows for rows, _ in parts])
        self._X, self._matrix = stacked([X for _, X in parts])[np.argsort(rows)], None
        self.number_rows(np.sort(rows), len(known.places))

    @cached_property
    def _backend(self) -> Backend:
        return backend_for(self._X, self._device, len(self.known.places), kind="fit")

    def describe(self) -> tuple[str, int]:
        """The device's name, and the bytes of memory that the host can still give."""
        return self._backend.name, available_bytes()

    def measure(self, function: Callable[[Matrix], Any]) -> Any:
        return function(self._X)

    def fetch(self, rows: Array) -> Matrix:
        return self.known[rows]

    def multiply(
        self, kernel: Kernel, products: list[Product], precision: Precision
    ) -> list[Array]:
        """The products' rows are this worker's, and their columns are the same on all."""
        self.part = None
        self.known.share(np.concatenate([each.columns for each in products]))
        if not any(len(each.rows) and len(each.columns) for each in products):
            return [np.zeros(len(each.rows)) for each in products]
        rows, products = renumbered(products)
        matrix = self._backend.kernel_matrix(
            self._narrowed(kernel, rows), kernel, self._cache_bytes
        )
        return matrix.multiply(products, precision)

    def open_problem(self, kernel: Kernel, precision: Precision, state: State) -> int:
        """``state`` is of this worker's variables. Returns the size of its working set."""
        self.part = None
        if self._matrix is None or self._matrix[0] != kernel:
            self._matrix = kernel, self._backend.shard_matrix(self._X, kernel, self._cache_bytes)
        self.part = Part(
            self.known, self._matrix[1], kernel, precision, state, self._solve_working_set
        )
        return self.part.working_set_size

    def solve_alone(
        self,
        wanted: list[Array],
        kernel: Kernel,
        precision: Precision,
        state: State | None,
        rounds: Rounds,
    ) -> tuple[Array, Array, Array] | None:
        """Whole problems, if this worker has any, once each has the rows that it ``wanted``."""
        self.part = self._matrix = None
        self.known.exchange(wanted)
        if state is None:
            return None
        (X, state), rounds = (
            self._renumbered(kernel, state),
            replace(rounds, observe=self.peers.check),
        )
        matrix = self._backend.kernel_matrix(X, kernel, self._cache_bytes)
        matrix.in_waves(state, np.arange(len(state.batch)), precision, rounds)
        return state.beta, state.f, state.steps

    def _solve_working_set(
        self, kernel: Kernel, precision: Precision, state: State, rounds: Rounds
    ) -> None:
        """Solve a joint working set.

        It is opened as a shard with no peers, since those are solved in one block up to a larger
        size.
        """
        X, state = self._renumbered(kernel, state)
        matrix = self._backend.shard_matrix(X, kernel, self._cache_bytes)
        rounds(matrix.open_shard(state, precision, X.shape[0]), np.arange(1))

    def _renumbered(self, kernel: Kernel, state: State) -> tuple[Matrix, State]:
        """The state's rows, and the same state in terms of those alone."""
        rows, places = distinct(state.batch.rows)
        return self._narrowed(kernel, rows), replace(state, batch=replace(state.batch, rows=places))

    def _narrowed(self, kernel: Kernel, rows: Array) -> Matrix:
        X = self.known[rows]
        return Vocabulary(X, kernel.norm_power).narrow(X)
