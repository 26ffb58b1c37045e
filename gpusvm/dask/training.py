"""From what ``fit`` was given to rows on the workers, and a solver for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.core import flatten
from distributed import Client, Future, get_client
from scipy.sparse import issparse
from sklearn.base import OutlierMixin, RegressorMixin, clone
from sklearn.utils.validation import validate_data

from gpusvm.backends.cluster.crew import Crew
from gpusvm.backends.cluster.matrix import ClusterMatrix
from gpusvm.backends.cluster.rows import Chunk, ShardedMeasures, ShardedRows
from gpusvm.core.data import Matrix
from gpusvm.dask.lazy import as_scipy, blocks_of, in_one_piece, in_row_chunks, is_lazy, is_table
from gpusvm.estimators.inputs import check_size, on_host, read_rows, read_targets
from gpusvm.solver.solve import Settings, Solver
from gpusvm.training.kernel_setup import KernelParameters, kernel_for


class _Form(NamedTuple):
    n_rows: int
    n_entries: int
    n_features: int
    is_sparse: bool


@contextmanager
def on_workers(
    estimator: Any, X: Any, y: Any, sample_weight: Any
) -> Iterator[tuple[ShardedRows, Any, Any]]:
    """The rows, checked and sharded for as long as the block lasts; y and the weights in memory."""
    crew = Crew(_current_client())
    try:
        yield _load(estimator, crew, X, y, sample_weight)
    finally:
        crew.dismiss()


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
    estimator: Any, crew: Crew, X: Any, y: Any, sample_weight: Any
) -> tuple[ShardedRows, Any, Any]:
    client, read = crew.client, partial(_read_chunk, clone(estimator))
    if is_lazy(X):
        X = in_row_chunks(X)
        check_size((0, 0) if is_table(X) else X.shape)
        parts = list(map(dask.delayed(read), flatten(blocks_of(X))))
    else:
        whole, ends = read(X), np.cumsum([0, *crew.threads.values()])
        edges = (ends * whole.shape[0] // ends[-1]).tolist()
        parts = crew.watch(client.scatter, [whole[a:b] for a, b in pairwise(edges)], hash=False)
    # In one graph, so that what they share is computed once. Other values pass through.
    beside = [y, sample_weight]
    futures = client.compute([*parts, *map(in_one_piece, beside)], traverse=False)
    chunks, shape = _chunks_of(crew, futures[: len(parts)])
    y, sample_weight = (
        crew.gather([future])[0] if is_lazy(given) else given
        for given, future in zip(beside, futures[len(parts) :], strict=True)
    )
    rows = ShardedRows(crew, chunks, shape[1], estimator.device)
    if not isinstance(estimator, OutlierMixin):
        y = read_targets(estimator, rows, y, several=isinstance(estimator, RegressorMixin))
    named = X._meta if is_table(X) else X if hasattr(X, "columns") else rows
    validate_data(estimator, named, skip_check_array=True, y=y)
    return rows, y, sample_weight


def _read_chunk(estimator: Any, chunk: Any) -> Matrix:
    return read_rows(estimator, on_host(as_scipy(chunk)), reset=True, ensure_min_samples=0)


def _form_of(X: Matrix) -> _Form:
    return _Form(X.shape[0], X.size, X.shape[1], issparse(X))


def _chunks_of(crew: Crew, futures: list[Future]) -> tuple[list[Chunk], tuple[int, int]]:
    """Those that have rows, and the shape that they make."""
    forms = crew.gather(crew.client.map(_form_of, futures))
    filled = [(future, form) for future, form in zip(futures, forms, strict=True) if form.n_rows]
    if not filled:
        raise ValueError("X has 0 samples, and a fit needs at least one.")
    if len(kinds := {(form.n_features, form.is_sparse) for _, form in filled}) > 1:
        found = [f"{'sparse' if sparse else 'dense'} with {n} columns" for n, sparse in kinds]
        raise ValueError(f"The chunks of X differ: some are {' and some '.join(sorted(found))}.")
    shape = sum(form.n_rows for form in forms), filled[0][1].n_features
    check_size(shape)
    return [Chunk(future, form.n_rows, form.n_entries) for future, form in filled], shape
