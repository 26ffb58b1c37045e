"""The workers of one fit, as the client calls them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np

from gpusvm.cluster.peers import ABANDON, AbandonedError
from gpusvm.cluster.shard import Call, Shard
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix
from gpusvm.core.errors import WorkerLostError

_CHUNKS_PER_GPU = 16  # dealt out in turn, which mixes sorted rows


class ShardLostError(WorkerLostError):
    """The fit can go on once the team has started again. The message names what was lost."""


class Team(Protocol):
    shape: tuple[int, int]  # of X
    n_entries: int
    threads: list[int]  # of each worker

    def start(self) -> Array:
        """Give each worker a fresh shard, and return the worker of each row.

        After a ShardLostError it is called again, and raises WorkerLostError if there is no way on.
        """

    def call(self, calls: Sequence[list[Call]]) -> list[Any]:
        """Each worker runs its calls, all at once. Returns the result of each one's last."""


def placement(threads: Sequence[int], sizes: Sequence[int] | Array) -> Array:
    """A worker for each piece of work: the largest first, each to the one with the most room.

    A round waits for the slowest worker, and Dask's own placement is neither even nor repeatable.
    """
    room, homes = np.array(threads) * sum(sizes) / sum(threads), np.empty(len(sizes), int)
    for chunk in np.argsort(np.negative(sizes), kind="stable"):
        homes[chunk] = room.argmax()
        room[homes[chunk]] -= sizes[chunk]
    return homes


class ThreadTeam:
    """A thread of this process for each of these devices."""

    def __init__(self, X: Matrix, devices: Sequence[str], cache_bytes: int | None) -> None:
        self._X, self.shape, self.n_entries = X, X.shape, X.size
        self._devices, self._cache_bytes = devices[: X.shape[0]], cache_bytes
        self.threads = [1] * len(self._devices)

    def _deal(self) -> Array:
        n_rows, n_devices = self.shape[0], len(self._devices)
        n_chunks = min(_CHUNKS_PER_GPU * n_devices, n_rows)
        return np.arange(n_rows) * n_chunks // n_rows % n_devices

    def start(self) -> Array:
        owners = self._deal()
        self._shards = [
            Shard([self._X[owners == rank]], rank, 1, device, self._cache_bytes)
            for rank, device in enumerate(self._devices)
        ]
        for shard in self._shards:
            shard.connect([each.peers.deliver for each in self._shards])
        return owners

    def call(self, calls: Sequence[list[Call]]) -> list[Any]:
        with ThreadPoolExecutor(len(calls), thread_name_prefix="gpusvm-device") as threads:
            try:
                futures = list(map(threads.submit, [each.run for each in self._shards], calls))
                errors = [error for each in futures if (error := each.exception())]
            except BaseException:  # Ctrl-C
                for shard in self._shards:
                    shard.peers.deliver(ABANDON, 0, None)
                raise
        if errors:  # most say only that another has failed
            raise min(errors, key=lambda error: isinstance(error, AbandonedError))
        return [each.result() for each in futures]
