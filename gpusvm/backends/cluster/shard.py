"""What a worker holds: its rows, and its part of each open problem or product."""

import pickle
from functools import cached_property
from typing import Any

import numpy as np

from gpusvm.backends.choice import backend_for
from gpusvm.backends.cpu.selection import Variables, count_bands, nominate
from gpusvm.backends.protocol import BANDS
from gpusvm.backends.threads import share_each
from gpusvm.core.arrays import Array, Precision, distinct
from gpusvm.core.data import Matrix, stacked
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel

_ROWS_PER_THREAD = 256
_VECTORS_PER_PASS = 1 << 14


class Shard:
    """``n_rows`` counts the rows of all shards."""

    def __init__(self, chunks: list[Matrix], threads: int, device: str, n_rows: int) -> None:
        self.X = stacked(chunks)
        self._backend = backend_for(self.X, device, n_rows, kind="shard")
        self._threads = threads if self._backend.name == "cpu" else 1
        self._slots: list[Part] | list[Sums] = []

    def run(self, message: bytes) -> bytes:
        """The one method that Dask calls. See Crew.ask."""
        results = [
            getattr(self if slot is None else self._slots[slot], method)(*arguments)
            for slot, method, arguments in pickle.loads(message)
        ]
        return pickle.dumps(results, 5)

    def device(self) -> str:
        return self._backend.name

    def measure(self, function: Any) -> Any:
        return function(self.X)

    def fetch(self, rows: Array) -> Matrix:
        return self.X[rows]

    def weigh(self, visitors: Matrix, kernel: Kernel, rows: Array, weights: Array) -> Array:
        """K[visitors, rows] · weights, in float64."""
        sums = np.zeros(visitors.shape[0])
        for start in range(0, len(rows), _VECTORS_PER_PASS):
            some = slice(start, start + _VECTORS_PER_PASS)
            each = np.arange(len(rows[some]))
            expansion = Expansion(kernel, self.X[rows[some]], 1, each, 0 * each, weights[some])
            sums += self.evaluate(visitors, expansion, np.float64)[:, 0]
        return sums

    def open_problems(self, problems: list[Variables]) -> None:
        self._slots = [Part(self, variables) for variables in problems]

    def open_sums(self, sums: list[tuple[Array, int]]) -> None:
        self._slots = [Sums(self, rows, n_outputs) for rows, n_outputs in sums]

    def on_device(self, rows: Array) -> Matrix:
        """These distinct rows, which ascend."""
        whole = len(rows) == self.X.shape[0]
        return self._whole_on_device if whole else self._backend.resident(self.X[rows])

    @cached_property
    def _whole_on_device(self) -> Matrix:
        return self._backend.resident(self.X)

    def evaluate(self, X: Matrix, expansion: Expansion, precision: Precision) -> Array:
        evaluator = self._backend.evaluator(expansion, precision)
        # Dask limits BLAS, and so the CPU backend, to one thread whatever the worker has.
        threads = min(self._threads, X.shape[0] // _ROWS_PER_THREAD)
        if threads <= 1:
            return evaluator(X)
        values = np.empty((X.shape[0], expansion.n_outputs))

        def run(k: int) -> None:
            some = slice(k * len(values) // threads, (k + 1) * len(values) // threads)
            values[some] = evaluator(X[some])

        share_each(run, threads, threads)
        return values


class Targets:
    """Rows of a shard, perhaps repeated, that stay on its device while expansions come by."""

    def __init__(self, shard: Shard, rows: Array) -> None:
        picked, self._places = distinct(rows)
        self._shard, self._X = shard, shard.on_device(picked)

    def evaluate(self, expansion: Expansion, precision: Precision) -> Array:
        return self._shard.evaluate(self._X, expansion, precision)[self._places]


class Sums:
    """Kernel products for some of a shard's rows, added up as their columns arrive."""

    def __init__(self, shard: Shard, rows: Array, n_outputs: int) -> None:
        self._shard, self._rows, self._sums = shard, rows, np.zeros((len(rows), n_outputs))

    def add(self, expansion: Expansion, precision: Precision) -> None:
        self._sums += Targets(self._shard, self._rows).evaluate(expansion, precision)

    def result(self) -> Array:
        return self._sums


class Part:
    """The variables of one problem whose rows are in this shard. The active ones come first."""

    def __init__(self, shard: Shard, variables: Variables) -> None:
        self._shard, self._variables, size = shard, variables, len(variables.rows)
        self._order = np.arange(size, dtype=np.int32)
        self._held, self._bands = np.zeros(size, np.bool_), np.empty(size, np.int8)
        self._kept = self._order[:0]
        self.aim(0, size)

    def aim(self, start: int, stop: int) -> None:
        """Choose the stretch of the order that the other methods work on."""
        self._active = self._order[start:stop]
        self._targets: Targets | None = None

    def nominate(self, count: int | None, seed: int) -> tuple[Array, Array, Matrix]:
        """Up to ``count`` violators that were not kept, or with None all variables that were not.

        Returns the kept variables followed by those, the f of both, and the new ones' rows.
        """
        variables, kept = self._variables, self._kept
        if count is None:
            fresh = self._active[~self._held[self._active]]
        else:
            nominees = np.empty(count, np.int32)
            nominate(variables, self._active, self._held, seed, np.empty(count), nominees)
            fresh = nominees[nominees >= 0]
        members = np.concatenate([kept, fresh])
        self._held[kept] = False
        self._kept = members if count is None else fresh
        self._held[self._kept] = True
        return members, variables.f[members], self._shard.fetch(variables.rows[fresh])

    def survey(self, first: tuple[float, float], second: tuple[float, float]) -> Array:
        """How many variables are in each band or a lower one, given each group's extremes."""
        counts = np.zeros(BANDS + 1, np.int64)
        count_bands(self._variables, self._active, self._held, first, second, self._bands, counts)
        return counts[:-1].cumsum()

    def shrink(self, band: int) -> None:
        outer = self._active
        keep = self._bands[: len(outer)] <= band
        outer[:] = np.concatenate([outer[keep], outer[~keep]])
        self.aim(0, int(np.count_nonzero(keep)))

    def move(self, variables: Array, beta: Array) -> None:
        self._variables.beta[variables] = beta

    def add(self, expansion: Expansion, precision: Precision) -> None:
        """Add the expansion's values to f."""
        if self._targets is None:
            self._targets = Targets(self._shard, self._variables.rows[self._active])
        self._variables.f[self._active] += self._targets.evaluate(expansion, precision)[:, 0]

    def result(self) -> Array:
        return self._variables.f
