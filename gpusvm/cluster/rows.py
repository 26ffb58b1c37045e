"""A data matrix whose rows lie on the workers, as the client sees it."""

import time
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpusvm.cluster.shard import Call
from gpusvm.cluster.team import ShardLostError, Team
from gpusvm.core import data
from gpusvm.core.arrays import Array, spread
from gpusvm.core.data import Matrix
from gpusvm.core.errors import DeviceWarning, WorkerLostError
from gpusvm.core.neighbourhoods import tour_through

_MOST_LOSSES, _WITHIN_SECONDS = 4, 600.0  # with more, the fit itself is likely to be the cause
_LANDMARKS = 512
_ROWS_AT_ONCE = 4096


class ShardedRows:
    def __init__(self, team: Team) -> None:
        self._team, self.shape, self.size = team, team.shape, team.n_entries
        self._posted: list[Call] = []
        self._losses: list[float] = []  # when they were
        self._has_shards = False
        self.surviving(lambda: None)

    def surviving[T](self, attempt: Callable[[], T]) -> T:
        """If a worker is lost meanwhile, the rows are dealt out anew and it is tried again."""
        while True:
            try:
                if not self._has_shards:
                    self._start()
                return attempt()
            except ShardLostError as lost:
                self._has_shards, now = False, time.monotonic()
                self._losses = [*(at for at in self._losses if at > now - _WITHIN_SECONDS), now]
                if len(self._losses) > _MOST_LOSSES:
                    raise WorkerLostError(
                        f"The fit lost {lost}, after {_MOST_LOSSES} other losses in a few minutes. "
                        "Check whether the workers run out of memory."
                    ) from lost
                warnings.warn(f"The fit lost {lost}, and goes on.", DeviceWarning, stacklevel=1)

    def _start(self) -> None:
        self._posted, self._is_by_neighbourhood = [], False
        self._owners = self._team.start().astype(np.uint16)
        self.threads, self.n_workers = self._team.threads, len(self._team.threads)
        homes = self.split(np.arange(self.shape[0]))
        calls: list[list[Call]] = [
            [("number_rows", (own.astype(np.int32), self.shape[0])), ("describe", ())]
            for own in homes
        ]
        devices, memories = zip(*self._team.call(calls), strict=True)
        self.device_name, self.least_memory = ", ".join(sorted(set(devices))), min(memories)
        self._has_shards = True

    def post(self, method: str, *arguments: Any) -> None:
        """Have a call that returns nothing go to all workers with the next one that does."""
        self._posted.append((method, arguments))

    def ask(self, method: str, *arguments: Any) -> list[Any]:
        return self.ask_each(method, [arguments] * self.n_workers)

    def ask_each(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        posted, self._posted = self._posted, []
        return self._team.call([[*posted, (method, own)] for own in arguments])

    def deal_by_neighbourhood(self) -> None:
        """Each worker gets a stretch of a tour through the rows, so that shards hardly interact."""
        if self._is_by_neighbourhood or self.n_workers == 1:
            return
        landmarks = self[spread(self.shape[0], _LANDMARKS)].astype(np.float64)
        products = data.as_dense(landmarks @ landmarks.T)
        distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
        tour = tour_through(np.maximum(distances, 0), np.random.default_rng(0))
        places = self.by_row(partial(_nearest, landmarks[tour]))
        counts = np.diff(np.cumsum([0, *self.threads]) * self.shape[0] // sum(self.threads))
        owners = np.empty_like(self._owners)
        owners[np.argsort(places, kind="stable")] = np.repeat(np.arange(self.n_workers), counts)
        self.ask_each("redeal", [(owners[own],) for own in self.split(np.arange(self.shape[0]))])
        self._owners, self._is_by_neighbourhood = owners, True

    def split(self, rows: Array) -> list[Array]:
        """Return, for each worker, the positions in ``rows`` of those that it holds."""
        owners = self._owners[rows]
        counts = np.bincount(owners, minlength=self.n_workers)
        return np.split(np.argsort(owners, kind="stable"), np.cumsum(counts[:-1]))

    def __getitem__(self, rows: Array) -> Matrix:
        """Bring these rows to the client."""

        def fetch() -> Matrix:
            homes = self.split(rows)
            parts = self.ask_each("fetch", [(rows[own],) for own in homes])
            return data.stacked(parts)[np.argsort(np.concatenate(homes))]

        return self.surviving(fetch)

    def by_shard(self, function: Callable[[Matrix], Any]) -> list[Any]:
        return self.surviving(partial(self.ask, "measure", function))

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


def _nearest(landmarks: Matrix, X: Matrix) -> Array:
    halves, tops = data.squared_norms(landmarks) / 2, range(0, X.shape[0], _ROWS_AT_ONCE)
    nearness = (data.as_dense(X[top : top + _ROWS_AT_ONCE] @ landmarks.T) - halves for top in tops)
    return np.concatenate([each.argmax(axis=1) for each in nearness]).astype(np.int16)
