"""A data matrix whose rows lie on the workers, as the client sees it."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from distributed import Future
from scipy.sparse import issparse

from gpusvm.backends.cluster.crew import Call, Crew
from gpusvm.backends.cluster.shard import Shard
from gpusvm.core import data
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix


class Chunk(NamedTuple):
    """Consecutive rows, as a Matrix on some worker."""

    future: Future
    n_rows: int
    n_entries: int


class ShardedRows:
    """Each worker that gets chunks joins them into its *shard*."""

    def __init__(self, crew: Crew, chunks: list[Chunk], n_features: int, device: str) -> None:
        sizes = [chunk.n_rows for chunk in chunks]
        self.crew, self.shape = crew, (sum(sizes), n_features)
        self.size = sum(chunk.n_entries for chunk in chunks)
        addresses, homes = np.unique(_placement(crew.threads, sizes), return_inverse=True)
        crew.hire(
            partial(Shard, device=device, n_rows=self.shape[0]),
            {
                address: [chunks[k].future for k in np.flatnonzero(homes == worker)]
                for worker, address in enumerate(addresses.tolist())
            },
        )
        self._owners = np.repeat(homes.astype(np.uint16), sizes)
        self.places = np.empty(self.shape[0], np.int32)  # of each row, within its shard
        for own in self.split(np.arange(self.shape[0])):
            self.places[own] = np.arange(len(own))

    @cached_property
    def device_name(self) -> str:
        return ", ".join(sorted(set(self.crew.ask_all("device"))))

    def split(self, rows: Array) -> list[Array]:
        """For each worker, the positions in ``rows`` of those that it holds."""
        owners = self._owners[rows]
        counts = np.bincount(owners, minlength=len(self.crew))
        return np.split(np.argsort(owners, kind="stable"), np.cumsum(counts[:-1]))

    def __getitem__(self, rows: Array) -> Matrix:
        """These rows, brought to the client."""
        shares = self.split(rows)
        calls = [Call(k, None, "fetch", (self.places[rows[own]],)) for k, own in enumerate(shares)]
        return data.stacked(self.crew.ask(calls))[np.argsort(np.concatenate(shares))]

    def by_shard(self, function: Callable[[Matrix], Any]) -> list[Any]:
        return self.crew.ask_all("measure", function)

    def by_row(self, function: Callable[[Matrix], Array]) -> Array:
        """The function's value for each row, in the order of X."""
        values = np.concatenate(self.by_shard(function))
        ordered = np.empty_like(values)
        ordered[np.argsort(self._owners, kind="stable")] = values
        return ordered


class ShardedMeasures(data.Measures):
    def __init__(self, rows: ShardedRows) -> None:
        super().__init__(rows[np.arange(0)])  # which shows the width, and whether X is sparse
        self._rows = rows

    @cached_property
    def largest_norm(self) -> float:
        return max(self._rows.by_shard(_largest_norm))

    def variance(self, rows: Array | None = None) -> float:
        counts, means, variances = np.transpose(self._rows.by_shard(_moments))
        between = np.square(means - np.average(means, weights=counts))
        return float(np.average(variances + between, weights=counts))

    def deviation(self, rows: Array | None = None) -> float:
        counts, means, _ = np.transpose(self._rows.by_shard(_moments))
        totals = self._rows.by_shard(partial(_total_deviation, np.average(means, weights=counts)))
        return sum(totals) / (self._rows.shape[0] * self._rows.shape[1])

    @cached_property
    def has_negatives(self) -> bool:
        return any(self._rows.by_shard(_has_negatives))


def _has_negatives(X: Matrix) -> bool:
    return data.Measures(X).has_negatives


def _total_deviation(centre: float, X: Matrix) -> float:
    return float(data.row_deviations(X, centre).sum())


def _largest_norm(X: Matrix) -> float:
    return data.Measures(X).largest_norm


def _moments(X: Matrix) -> tuple[int, float, float]:
    total = (X.data if issparse(X) else X).sum(dtype=np.float64)
    return X.shape[0], total / (X.shape[0] * X.shape[1]), data.Measures(X).variance()


def _placement(threads: dict[str, int], sizes: list[int]) -> list[str]:
    """A worker for each chunk: the largest first, each to the one with the most room.

    A round waits for the slowest worker, and Dask's own placement is neither even nor repeatable.
    Moving a chunk once costs little beside a fit. Equal chunks are dealt out in turn, which mixes
    sorted rows.
    """
    room = {address: sum(sizes) * own / sum(threads.values()) for address, own in threads.items()}
    homes = [""] * len(sizes)
    for k in sorted(range(len(sizes)), key=lambda k: -sizes[k]):
        homes[k] = max(room, key=room.__getitem__)
        room[homes[k]] -= sizes[k]
    return homes
