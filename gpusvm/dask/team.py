"""The workers of one fit as Dask actors, and what happens when one is lost."""

import asyncio
import pickle
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from distributed import BaseActorFuture, Client, Future, get_worker
from scipy.sparse import issparse

from gpusvm.cluster.peers import AbandonedError
from gpusvm.cluster.shard import Call, Shard
from gpusvm.cluster.team import ShardLostError, placement
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix
from gpusvm.core.errors import WorkerLostError

_PATIENCE = 0.5  # seconds of waiting, between looks at the scheduler's list of workers
_SCHEDULER_PATIENCE = 2.0
_PATIENCE_WITH_NO_WORKER = 60.0


class ShardActor:
    """Messages are pickled whole, or Dask would give every array in them a frame of its own."""

    def __init__(self, *arguments: Any) -> None:
        self._shard = Shard(*arguments)

    def connect(self, actors: list[Any]) -> None:
        self._shard.connect([partial(_send, actor) for actor in actors])
        # Dask drops a cancelled actor, but a call that waits for a peer would keep its only thread.
        peers, living = self._shard.peers, get_worker().state.actors
        peers.is_wanted = partial(living.__contains__, actors[peers.rank].key)

    def run(self, calls: bytes) -> bytes:
        return pickle.dumps(self._shard.run(pickle.loads(calls)), 5)

    async def deliver(self, exchange: int, sender: int, message: bytes) -> None:
        """Dask runs this on the worker's event loop, and so while ``run`` waits for it."""
        self._shard.peers.deliver(exchange, sender, pickle.loads(message))


def _send(actor: Any, exchange: int, sender: int, message: Any) -> BaseActorFuture:
    return actor.deliver(exchange, sender, pickle.dumps(message, 5))


class Chunk(NamedTuple):
    """What the client knows of some consecutive rows."""

    n_rows: int
    n_entries: int
    n_features: int
    is_sparse: bool
    checksum: int


def _describe(X: Matrix) -> Chunk:
    checksum = 0
    for array in (X.data, X.indices, X.indptr) if issparse(X) else (X,):
        checksum = zlib.crc32(array.ravel(), checksum)
    return Chunk(X.shape[0], X.size, X.shape[1], issparse(X), checksum)


class DaskTeam:
    """Dask would wait for a lost worker's actor for ever, so all waiting is done here."""

    shape: tuple[int, int]
    n_entries: int

    def __init__(self, client: Client, device: str, cache_bytes: int | None) -> None:
        self.client, self._options = client, (device, cache_bytes)
        if not client.nthreads():
            raise RuntimeError("The Dask cluster has no workers. See Client.wait_for_workers.")
        self.threads: list[int] = []
        self._addresses: list[str] = []
        self._shards: list[Future] = []
        self._actors: list[Any] = []
        self._futures: list[Future] = []
        self._last_seen = time.monotonic()  # any worker

    def load(self, futures: list[Future], again: Callable[[], list[Future]] | None) -> None:
        """Take on the chunks of X. Unless Dask can compute them anew, they are sent ``again``."""
        self._rows, self._again, self._is_fresh = futures, again, True
        self._chunks = chunks = self._describe_rows()
        if not (filled := [chunk for chunk in chunks if chunk.n_rows]):
            raise ValueError("X has 0 samples, and a fit needs at least one.")
        if len(kinds := {(chunk.n_features, chunk.is_sparse) for chunk in filled}) > 1:
            found = [f"{'sparse' if sparse else 'dense'} with {n} columns" for n, sparse in kinds]
            raise ValueError(
                f"The chunks of X differ: some are {' and some '.join(sorted(found))}."
            )
        self.shape = sum(chunk.n_rows for chunk in chunks), filled[0].n_features
        self.n_entries = sum(chunk.n_entries for chunk in chunks)

    def start(self) -> Array:
        if not self._is_fresh:
            self._reload()
        self._is_fresh, workers = False, sorted(self._workers().items())
        filled = [k for k, chunk in enumerate(self._chunks) if chunk.n_rows]
        sizes = [self._chunks[k].n_rows for k in filled]
        used, homes = np.unique(placement([n for _, n in workers], sizes), return_inverse=True)
        self._addresses, self.threads = map(list, zip(*(workers[k] for k in used), strict=True))
        submit = partial(self.client.submit, ShardActor, actor=True, pure=False)
        for rank, (address, threads) in enumerate(zip(self._addresses, self.threads, strict=True)):
            chunks = [self._rows[filled[k]] for k in np.flatnonzero(homes == rank)]
            self._shards.append(submit(chunks, rank, threads, *self._options, workers=[address]))
        self._actors = self.watch(self.client.gather, self._shards)
        self._ask("connect", [self._actors] * len(self._actors))
        return np.repeat(homes, sizes)

    def _reload(self) -> None:
        self._dismiss_shards()
        while not self._workers():
            time.sleep(_PATIENCE)
        self._rows = self._again() if self._again else self._rows
        try:
            chunks = self._describe_rows()
        except CancelledError:
            raise _cannot_go_on("chunks of X that had been scattered, so have no graph") from None
        if chunks != self._chunks:
            raise _cannot_go_on("chunks of X whose graph gives other rows each time")

    def _describe_rows(self) -> list[Chunk]:
        return self.gather(self.client.map(_describe, self._rows, pure=False))

    def call(self, calls: Sequence[list[Call]]) -> list[Any]:
        return list(map(pickle.loads, self._ask("run", [pickle.dumps(own, 5) for own in calls])))

    def dismiss(self) -> None:
        self._dismiss_shards()
        if self.client.status == "running":
            self.client.cancel(self._futures)

    def _dismiss_shards(self) -> None:
        if self.client.status == "running":
            self.client.cancel(self._shards, force=True)
        self._addresses, self._shards, self._actors = [], [], []

    def gather(self, futures: list[Future]) -> list[Any]:
        """The futures' results. They are cancelled in the end, so nobody else may need them."""
        self._futures += futures
        return self.watch(self.client.gather, futures)

    def watch(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call a blocking method of the client, and raise if a shard is lost meanwhile."""
        loop: Any = self.client.loop
        with self.client.as_current():  # an actor's handle binds itself to the current client
            coroutine = method(*arguments, **options, asynchronous=True)
            outcome = asyncio.run_coroutine_threadsafe(coroutine, loop.asyncio_loop)
        try:
            while not wait([outcome], _PATIENCE).done:
                self._check_workers()
            return outcome.result()
        except Exception:
            self._check_workers()
            raise

    def _ask(self, method: str, messages: list[Any]) -> list[Any]:
        try:
            pairs = zip(self._actors, messages, strict=True)
            replies = [getattr(actor, method)(message) for actor, message in pairs]
            results = list(map(self._await, replies))
        except OSError as error:
            self._check_workers()
            raise ShardLostError("a connection to a Dask worker") from error
        except Exception:
            self._check_workers()
            raise
        if any(isinstance(each, AbandonedError) for each in results):
            raise ShardLostError("a connection to a Dask worker")
        return results

    def _await(self, reply: BaseActorFuture) -> Any:
        while True:
            try:
                return reply.result(_PATIENCE)
            except AbandonedError as error:  # another worker's reply should say why
                return error
            except TimeoutError:
                self._check_workers()

    def _workers(self) -> dict[str, int]:
        """The threads of each."""
        if self.client.status != "running":
            raise _cannot_go_on("the Dask scheduler") from None
        if workers := self.client.nthreads(callback_timeout=_SCHEDULER_PATIENCE):
            self._last_seen = time.monotonic()
        elif time.monotonic() > self._last_seen + _PATIENCE_WITH_NO_WORKER:
            raise _cannot_go_on("all Dask workers") from None
        return workers

    def _check_workers(self) -> None:
        with suppress(OSError):  # the scheduler is busy; if it is gone, the status will say so
            if lost := sorted(self._addresses - self._workers().keys()):
                self._last_seen = time.monotonic()
                raise ShardLostError(f"the Dask worker {', '.join(lost)}") from None
        if self._actors and any(shard.status != "finished" for shard in self._shards):
            raise ShardLostError("a Dask worker's rows") from None  # it is back, at its address


def _cannot_go_on(lost: str) -> WorkerLostError:
    return WorkerLostError(
        f"The fit lost {lost}, and cannot go on. Fit again: with checkpoint=PATH, a fit resumes "
        "from the coefficients that it last saved."
    )
