"""Dask collections as input, and predictions that are computed chunk by chunk when asked for."""

from collections.abc import Callable
from copy import copy
from functools import partial, wraps
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from gpusvm.core.arrays import Array
from gpusvm.estimators.fitted import Decisions


def is_lazy(value: Any) -> bool:
    return hasattr(value, "__dask_graph__")


def is_frame(value: Any) -> bool:
    """Whether it is a Dask data frame or series."""
    return is_lazy(value) and hasattr(value, "to_dask_array")


def in_row_chunks(X: Any) -> Any:
    """A Dask array or data frame whose chunks are whole rows."""
    if getattr(X, "ndim", None) != 2:
        raise ValueError(
            "X must be a two-dimensional Dask array or a Dask data frame, and is a "
            f"{type(X).__name__} with ndim={getattr(X, 'ndim', None)}."
        )
    if is_frame(X) or X.numblocks[1] == 1:
        return X
    import dask.array as da

    # Unlike rechunk, this needs no sizes.
    width = {"k": (X.shape[1],)}
    return da.blockwise(as_scipy, "ik", X, "ij", new_axes=width, concatenate=True, meta=X._meta)


def as_scipy(chunk: Any) -> Any:
    """Dask's sparse chunks are often those of the ``sparse`` package."""
    return chunk.tocsr() if hasattr(chunk, "tocsr") else chunk


def computed(*values: Any) -> tuple[Any, ...]:
    """Lazy ones are computed together, so that what they share is read once."""
    if not any(map(is_lazy, values)):
        return values
    import dask

    return dask.compute(*(in_one_piece(each) for each in values), traverse=False)


def in_one_piece(value: Any) -> Any:
    """A lazy value as one new task, which gives a NumPy array.

    Dask computes collections of different kinds apart, and may return them out of order.
    """
    if not is_lazy(value):
        return value
    import dask

    return dask.delayed(np.concatenate if is_frame(value) else np.block)(blocks_of(value))


def blocks_of(value: Any) -> Any:
    """Return the chunks as nested lists of delayed values.

    Optimising would give X and y each its own copy of the steps that they have in common, and after
    a random one their rows would not match.
    """
    blocks = value.to_delayed(optimize_graph=False)
    return blocks if is_frame(value) else blocks.tolist()


def lazily(method: Callable[..., Array]) -> Callable[..., Any]:
    """Wrap a model's method so that it gives a Dask array for Dask input."""

    @wraps(method)
    def lazy_method(self: Any, X: Any) -> Any:
        if not is_lazy(X):
            return method(self, X)
        import dask

        check_is_fitted(self)
        X = in_row_chunks(X)
        if is_frame(X) or not np.isnan(X.shape[1]):  # else only the chunks can be checked
            validate_data(self, X._meta if is_frame(X) else X, reset=False, skip_check_array=True)
        X = X.astype(np.float64).to_dask_array() if is_frame(X) else X
        model = copy(self)  # a later fit must not change this result
        vars(model).pop("feature_names_in_", None)
        empty = method(model, Decisions(np.zeros((1, len(model.intercept_)))))[:0]
        return X.map_blocks(
            partial(_predict_chunk, method.__name__, empty),
            dask.delayed(model, traverse=False),
            token=method.__name__,
            chunks=(X.chunks[0], *((size,) for size in empty.shape[1:])),
            drop_axis=[1] if empty.ndim == 1 else [],
            meta=empty,
        )

    return lazy_method


def _predict_chunk(method: str, empty: Array, chunk: Any, model: Any) -> Array:
    return getattr(model, method)(as_scipy(chunk)) if chunk.shape[0] else empty
