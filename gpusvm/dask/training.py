"""From what ``fit`` was given to rows on the workers, and a solver for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import numpy as np
from dask.core import flatten
from distributed import Client, Future, get_client
from sklearn.base import OutlierMixin, RegressorMixin, clone
from sklearn.utils.validation import validate_data

from gpusvm.cluster.matrix import ClusterMatrix
from gpusvm.cluster.rows import ShardedMeasures, ShardedRows
from gpusvm.core.data import Matrix
from gpusvm.dask.lazy import as_scipy, blocks_of, in_one_piece, in_row_chunks, is_frame, is_lazy
from gpusvm.dask.team import DaskTeam
from gpusvm.estimators.inputs import check_size, on_host, read_rows, read_targets
from gpusvm.solver.solve import Settings, Solver
from gpusvm.training.kernel_setup import KernelParameters, kernel_for

_CHUNKS = 120  # of rows in memory; most numbers of workers divide it


@contextmanager
def on_workers(
    estimator: Any, X: Any, y: Any, sample_weight: Any
) -> Iterator[tuple[ShardedRows, Any, Any]]:
    """The rows, checked and sharded for as long as the block lasts; y and the weights in memory."""
    team = DaskTeam(_current_client(), estimator.device, estimator._cache_bytes())
    try:
        yield _load(estimator, team, X, y, sample_weight)
    finally:
        team.dismiss()


def solver_for(rows: ShardedRows, parameters: KernelParameters, settings: Settings) -> Solver:
    kernel, value_bound = kernel_for(ShardedMeasures(rows), parameters)
    entries_per_row = rows.size // rows.shape[0]
    return Solver(ClusterMatrix(rows, kernel), kernel, entries_per_row, settings, value_bound)


def _current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise RuntimeError(
            "A fit on a cluster needs a distributed.Client, and there is none. Start one, or use "
            "gpusvm's own estimator to fit in this process."
        ) from None


def _load(
    estimator: Any, team: DaskTeam, X: Any, y: Any, sample_weight: Any
) -> tuple[ShardedRows, Any, Any]:
    client, read = team.client, partial(_read_chunk, clone(estimator))
    if is_lazy(X):
        X = in_row_chunks(X)
        check_size((0, 0) if is_frame(X) else X.shape)
        parts, send = list(map(dask.delayed(read), flatten(blocks_of(X)))), None
    else:
        parts = (send := partial(_scatter, team, read(X)))()
    # In one graph, so that what they share is computed once. Other values pass through.
    beside = [y, sample_weight]
    futures = client.compute([*parts, *map(in_one_piece, beside)], traverse=False)
    team.load(futures[: len(parts)], send)
    check_size(team.shape)
    y, sample_weight = (
        team.gather([future])[0] if is_lazy(given) else given
        for given, future in zip(beside, futures[len(parts) :], strict=True)
    )
    rows = ShardedRows(team)
    if not isinstance(estimator, OutlierMixin):
        y = read_targets(estimator, rows, y, several=isinstance(estimator, RegressorMixin))
    named = X._meta if is_frame(X) else X if hasattr(X, "columns") else rows
    validate_data(estimator, named, skip_check_array=True, y=y)
    return rows, y, sample_weight


def _scatter(team: DaskTeam, X: Matrix) -> list[Future]:
    """The chunks do not depend on the workers, who may be others when they are sent again."""
    edges = (np.arange(_CHUNKS + 1) * X.shape[0] // _CHUNKS).tolist()
    return team.watch(team.client.scatter, [X[a:b] for a, b in pairwise(edges)], hash=False)


def _read_chunk(estimator: Any, chunk: Any) -> Matrix:
    return read_rows(estimator, on_host(as_scipy(chunk)), reset=True, ensure_min_samples=0)
