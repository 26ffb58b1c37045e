"""Calls from the client to the shards, each of which is a Dask actor on one worker."""

import asyncio
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from distributed import BaseActorFuture, Client, Future

from gpusvm.core.errors import WorkerLostError

_PATIENCE = 0.5  # seconds of waiting, between looks at the scheduler's list of workers
_SCHEDULER_PATIENCE = 2.0


class Call(NamedTuple):
    """A method of a worker's shard or, given a slot, of what the shard has open in it."""

    worker: int
    slot: int | None
    method: str
    arguments: tuple[Any, ...] = ()


class Crew:
    """The workers of one fit.

    Dask would wait for a lost worker's tasks for ever, so all waiting is done here.
    """

    def __init__(self, client: Client) -> None:
        self.client, self.threads = client, dict(sorted(client.nthreads().items()))
        if not self.threads:
            raise RuntimeError("The Dask cluster has no workers. See Client.wait_for_workers.")
        self._futures: list[Future] = []
        self._shards: list[Future] = []
        self._actors: list[Any] = []
        self._posted: list[Call] = []

    def __len__(self) -> int:
        return len(self._actors)

    def hire(self, make_shard: Callable[..., Any], chunks: dict[str, list[Future]]) -> None:
        """Start a shard on each of these workers. The others are no longer watched."""
        self.threads = {address: self.threads[address] for address in chunks}
        submit = partial(self.client.submit, make_shard, actor=True, pure=False)
        self._shards = [
            submit(chunks[address], threads, workers=[address])
            for address, threads in self.threads.items()
        ]
        self._actors = self.gather(self._shards)

    def dismiss(self) -> None:
        self._actors, self._posted = [], []
        if self.client.status == "running":
            self.client.cancel(self._futures)

    def gather(self, futures: list[Future]) -> list[Any]:
        """The futures' results. They are cancelled in the end, so nobody else may need them."""
        self._futures += futures
        return self.watch(self.client.gather, futures)

    def watch(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call a blocking method of the client, and raise if a worker is lost meanwhile."""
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

    def post(self, call: Call) -> None:
        """Have a call that returns nothing go with the next ``ask``, which saves a trip."""
        self._posted.append(call)

    def ask(self, calls: Sequence[Call]) -> list[Any]:
        """The calls' results. Each worker gets one message, and they all work at once."""
        posted, self._posted = self._posted, []
        everything = [*posted, *calls]
        by_worker: dict[int, list[Any]] = {}
        for call in everything:
            by_worker.setdefault(call.worker, []).append(call[1:])
        # Dask would walk through the lists and give every array a frame of its own.
        replies = self._exchange({k: pickle.dumps(own, 5) for k, own in by_worker.items()})
        results = {worker: iter(pickle.loads(reply)) for worker, reply in replies.items()}
        return [next(results[call.worker]) for call in everything][len(posted) :]

    def ask_all(self, method: str, *arguments: Any) -> list[Any]:
        return self.ask([Call(worker, None, method, arguments) for worker in range(len(self))])

    def _exchange(self, messages: dict[int, bytes]) -> dict[int, bytes]:
        try:
            sent = {worker: self._actors[worker].run(each) for worker, each in messages.items()}
            return {worker: self._await(reply) for worker, reply in sent.items()}
        except OSError as error:
            self._check_workers()
            raise _lost("its connection to a Dask worker") from error
        except Exception:
            self._check_workers()
            raise

    def _await(self, reply: BaseActorFuture) -> Any:
        while True:
            with suppress(TimeoutError):
                return reply.result(_PATIENCE)
            self._check_workers()

    def _check_workers(self) -> None:
        if self.client.status != "running":
            raise _lost("the Dask scheduler") from None
        with suppress(OSError):  # it is busy; if it is gone, the status will say so next time
            present = self.client.nthreads(callback_timeout=_SCHEDULER_PATIENCE)
            if lost := sorted(self.threads.keys() - present.keys()):
                raise _lost(f"the Dask worker {', '.join(lost)}") from None
        if self._actors and any(shard.status != "finished" for shard in self._shards):
            raise _lost("a Dask worker's rows") from None  # it is back, at the same address


def _lost(whom: str) -> WorkerLostError:
    return WorkerLostError(
        f"The fit lost {whom}, and cannot go on. Fit again: with checkpoint=PATH, a fit resumes "
        "from the coefficients that it last saved."
    )
