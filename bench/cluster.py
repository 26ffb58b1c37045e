"""A fit on worker processes of this machine: ``python -m bench.cluster {rounds,workers} ...``.

``rounds`` measures the bytes and time of a round as the rows grow. ``workers`` times one fit on
each number of one-thread workers, where 0 is the ordinary estimator. The client has one thread.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from threadpoolctl import threadpool_limits

import gpusvm
import gpusvm.dask
from gpusvm.backends.cluster.crew import Crew
from gpusvm.backends.cluster.workspace import ClusterWorkspace

_CHUNKS = 8


@contextmanager
def local_cluster(workers: int, direct: bool = False, **options: Any) -> Iterator[Client]:
    """By default one-thread worker processes, on loopback and on ports that the system picks."""
    with (
        LocalCluster(
            n_workers=workers,
            protocol="tcp",
            host="127.0.0.1",
            memory_limit=0,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **{"threads_per_worker": 1, **options},
        ) as cluster,
        Client(cluster, direct_to_workers=direct) as client,
    ):
        yield client


class Meter:
    """While it is open, lists the seconds and bytes, both ways, of each call of a workspace's
    methods. A round's traffic is all in ``report``."""

    def __init__(self) -> None:
        self.bytes: dict[str, list[int]] = defaultdict(list)
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.total_bytes, self._patches = 0, ExitStack()

    def __enter__(self) -> "Meter":
        exchange = Crew._exchange

        def counted(crew: Crew, messages: dict[int, bytes]) -> dict[int, bytes]:
            replies = exchange(crew, messages)
            self.total_bytes += sum(map(len, [*messages.values(), *replies.values()]))
            return replies

        self._patches.enter_context(patch.object(Crew, "_exchange", counted))
        for name in ("__init__", "report", "solve", "update", "widen", "finish"):
            metered = self._metered(name, getattr(ClusterWorkspace, name))
            self._patches.enter_context(patch.object(ClusterWorkspace, name, metered))
        return self

    def __exit__(self, *_: object) -> None:
        self._patches.close()

    def _metered(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(workspace: ClusterWorkspace, *arguments: Any) -> Any:
            before, started = self.total_bytes, time.perf_counter()
            result = method(workspace, *arguments)
            if name in ("__init__", "widen"):  # what they post would be charged to a round
                workspace._crew.ask([])
            self.bytes[name].append(self.total_bytes - before)
            self.seconds[name].append(time.perf_counter() - started)
            return result

        return call


def _data(rows: int, features: int) -> tuple[Any, Any]:
    """Four overlapping clouds, labelled as in XOR. Every size is a sample of the same problem."""
    random = np.random.default_rng(0)
    X, corners = (
        random.standard_normal((rows, features), np.float32),
        random.random((rows, 2)) < 0.5,
    )
    X[:, :2] += np.where(corners, 1.7, -1.7)
    return X, corners[:, 0] == corners[:, 1]


def _on_workers(client: Client, X: Any) -> Any:
    parts = client.scatter(np.array_split(X, _CHUNKS), hash=False)
    shapes = [each.shape for each in np.array_split(X, _CHUNKS)]
    lazy = da.concatenate(list(map(da.from_delayed, parts, shapes, [X.dtype] * _CHUNKS))).persist()
    wait(lazy)
    return lazy


def _rounds(rows: list[int], features: int, direct: bool) -> None:
    print("rows | rounds | kB a round: median, most | ms a round: trips, client | MB: all rounds,")
    print("widening, opening and finishing, the rest | X in MB | fit in s")
    with local_cluster(2, direct) as client:
        gpusvm.dask.SVC().fit(*_data(5000, features))
        for n_rows in rows:
            X, y = _data(n_rows, features)
            lazy, started = _on_workers(client, X), time.perf_counter()
            with Meter() as meter:
                gpusvm.dask.SVC().fit(lazy, y)
            seconds, trips = time.perf_counter() - started, meter.bytes["report"]
            count = len(meter.seconds["solve"])
            client_ms = sum(sum(meter.seconds[k]) for k in ("solve", "update")) * 1e3
            state = meter.bytes["__init__"] + meter.bytes["finish"]
            parts = [sum(trips), sum(meter.bytes["widen"]), sum(state)]
            totals = ", ".join(f"{k / 1e6:.1f}" for k in [*parts, meter.total_bytes - sum(parts)])
            print(
                f"{n_rows:,} | {count} | {np.median(trips) / 1e3:.0f}, {max(trips) / 1e3:.0f} | "
                f"{sum(meter.seconds['report']) * 1e3 / count:.1f}, {client_ms / count:.1f} | "
                f"{totals} | {X.nbytes / 1e6:.1f} | {seconds:.2f}",
                flush=True,
            )


def _workers(rows: list[int], features: int, direct: bool, counts: list[int]) -> None:
    for count in counts:
        with ExitStack() as stack:
            client = stack.enter_context(local_cluster(count, direct)) if count else None
            model = (gpusvm.dask.SVC if client else gpusvm.SVC)().fit(*_data(5000, features))
            for n_rows in rows:
                X, y = _data(n_rows, features)
                X, started = _on_workers(client, X) if client else X, time.perf_counter()
                model.fit(X, y)
                print(
                    f"{n_rows:,} rows, {count} workers: {time.perf_counter() - started:.2f} s, "
                    f"{len(model.support_):,} vectors, gap {model.kkt_gap_:.1e}, "
                    f"objective {model.dual_objective_:.3f}",
                    flush=True,
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["rounds", "workers"])
    parser.add_argument("--rows", type=int, nargs="+", default=[25_000, 100_000, 400_000])
    parser.add_argument("--features", type=int, default=32)
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--direct", action="store_true", help="call workers, not by the scheduler")
    options = parser.parse_args()
    with threadpool_limits(1):
        if options.what == "rounds":
            _rounds(options.rows, options.features, options.direct)
        else:
            _workers(options.rows, options.features, options.direct, options.workers)


if __name__ == "__main__":
    main()
