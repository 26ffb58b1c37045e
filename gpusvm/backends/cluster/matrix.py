"""The kernel matrix of sharded rows."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import groupby

import numpy as np
from scipy.sparse import issparse

from gpusvm.backends.cluster import workspace
from gpusvm.backends.cluster.crew import Call
from gpusvm.backends.cluster.rows import ShardedRows
from gpusvm.backends.cluster.terms import Courier, Terms, loads
from gpusvm.backends.protocol import Product, Workspace
from gpusvm.core.arrays import Array, Precision, pieces, spread
from gpusvm.core.data import Matrix, row_norms
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import State

_PROBLEMS_PER_WAVE = 8
_ORIGIN_SAMPLE = 63
_ELEMENTS_PER_PIECE = 1 << 20


class ClusterMatrix:
    def __init__(self, X: ShardedRows, kernel: Kernel) -> None:
        self._X, self._kernel = X, kernel

    def with_kernel(self, kernel: Kernel) -> "ClusterMatrix":
        return ClusterMatrix(self._X, kernel)

    def norms(self) -> Array:
        return self._norms

    @cached_property
    def _norms(self) -> Array:
        sample = self._X[spread(self._X.shape[0], _ORIGIN_SAMPLE)]
        if issparse(sample):
            return self._X.by_row(partial(row_norms, power=self._kernel.norm_power))
        return self._X.by_row(
            partial(_norms_from, self._kernel.origin(sample), self._kernel.norm_power)
        )

    def multiply(
        self, products: Sequence[Product], precision: Precision = np.float64
    ) -> list[Array]:
        """Whichever side is shorter travels. A check of f has few rows and many columns."""
        courier = Courier(self._X, self._kernel, precision)
        n_rows, n_columns = (sum(len(each[side]) for each in products) for side in (0, 1))
        if n_rows < n_columns and not self._kernel.is_linear:  # which sums its columns first
            return self._by_sending_rows(courier, products)
        return self._by_sending_columns(courier, products)

    def _by_sending_rows(self, courier: Courier, products: Sequence[Product]) -> list[Array]:
        X, results = self._X, [np.zeros(len(each.rows)) for each in products]
        parts = [
            (result[some], Product(each.rows[some], each.columns, each.weights))
            for result, each in zip(results, products, strict=True)
            for some in loads(len(result))
        ]
        for trip in courier.trips([product.rows for _, product in parts]):
            calls, destinations = [], []
            for index, visitors in trip:
                sums, (_, columns, weights) = parts[index]
                for worker, own in enumerate(X.split(columns)):
                    arguments = visitors, self._kernel, X.places[columns[own]], weights[own]
                    calls.append(Call(worker, None, "weigh", arguments))
                    destinations.append(sums)
            for sums, share in zip(destinations, X.crew.ask(calls), strict=True):
                sums += share
        return results

    def _by_sending_columns(self, courier: Courier, products: Sequence[Product]) -> list[Array]:
        """Neighbours with the very same ``rows`` are the outputs of one expansion."""
        X, crew = self._X, self._X.crew
        groups = [list(same) for _, same in groupby(products, lambda each: id(each.rows))]
        shares = [X.split(group[0].rows) for group in groups]
        for worker in range(len(crew)):
            sums = [
                (X.places[group[0].rows[own[worker]]], len(group))
                for group, own in zip(groups, shares, strict=True)
            ]
            crew.post(Call(worker, None, "open_sums", (sums,)))
        terms = list(map(_terms_of, range(len(groups)), groups, shares))
        courier.fetch_and_post(terms)
        calls = [Call(k, each.slot, "result") for each in terms for k in each.workers.tolist()]
        results = [np.empty((len(group), len(group[0].rows))) for group in groups]
        for (worker, slot, *_), part in zip(calls, crew.ask(calls), strict=True):
            assert slot is not None
            results[slot][:, shares[slot][worker]] = part.T
        return [line for result in results for line in result]

    def solve_whole(
        self, state: State, problems: Array, precision: Precision, goals: Array, step_limits: Array
    ) -> bool:
        return False  # a problem that fits one working set is solved in its first round

    def in_waves(
        self,
        state: State,
        problems: Array,
        precision: Precision,
        drive: Callable[[Workspace, Array], None],
    ) -> None:
        """Small problems share their trips. Workers copy a wave's rows, so it has about as many
        variables as X has rows."""
        limit = max(self._X.shape[0], _PROBLEMS_PER_WAVE * workspace.WORKING_SET)
        needs = np.maximum(state.batch.sizes[problems], limit // _PROBLEMS_PER_WAVE)
        courier = Courier(self._X, self._kernel, precision)
        for wave in pieces(needs, limit):
            drive(workspace.ClusterWorkspace(courier, state, problems[wave]), problems[wave])


def _terms_of(slot: int, products: list[Product], shares: list[Array]) -> Terms:
    _, columns, weights = zip(*products, strict=True)
    outputs = np.repeat(np.arange(len(products)), list(map(len, columns)))
    workers = np.flatnonzero(list(map(len, shares)))
    return Terms(
        slot, workers, np.concatenate(columns), np.concatenate(weights), outputs, len(products)
    )


def _norms_from(origin: Array, power: int, X: Matrix) -> Array:
    parts = np.array_split(X, X.size // _ELEMENTS_PER_PIECE + 1)
    return np.concatenate([row_norms(part - origin, power) for part in parts])
