"""A fit on worker processes of this machine: ``python -m bench.cluster``.

It times one fit on each number of one-thread workers, where 0 is the ordinary estimator on one
thread. The time includes sending the rows out.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_limits

import gpusvm
import gpusvm.dask
from bench.cases import Data

_DIMENSIONS = 32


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


def overlapping_clouds(rows: int, features: int, distance: float = 1.7) -> Data:
    """Four, labelled as in XOR, in up to 32 dimensions. More features are mixtures of those.

    Every size is a sample of the same problem.
    """
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, min(features, _DIMENSIONS)), np.float32)
    corners = random.random((rows, 2)) < 0.5
    X[:, :2] += np.where(corners, distance, -distance)
    if features > _DIMENSIONS:
        X = X @ np.random.default_rng(1).standard_normal((_DIMENSIONS, features), np.float32)
    return X, corners[:, 0] == corners[:, 1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cluster", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000])
    parser.add_argument("--features", type=int, default=32)
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2])
    options = parser.parse_args()
    for count in options.workers:
        with threadpool_limits(1), local_cluster(count) if count else nullcontext():
            model = (gpusvm.dask.SVC if count else gpusvm.SVC)()
            model.fit(*overlapping_clouds(12_000, options.features))  # loads the compiled loops
            for n_rows in options.rows:
                (X, y), started = overlapping_clouds(n_rows, options.features), time.perf_counter()
                model.fit(X, y)
                print(
                    f"{n_rows:,} rows, {count} workers: {time.perf_counter() - started:.2f} s, "
                    f"{len(model.support_):,} vectors, gap {model.kkt_gap_:.1e}, "
                    f"objective {model.dual_objective_:.3f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
