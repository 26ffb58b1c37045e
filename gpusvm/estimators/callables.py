"""A kernel that is the caller's own function: asked for whole within the budget, else in blocks."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing, check_array, indexable

from gpusvm.core.arrays import Array
from gpusvm.core.data import DeviceArray, LazyGram, Matrix, as_dense
from gpusvm.estimators.inputs import count_rows, in_place
from gpusvm.runtime.memory import ALWAYS_THERE, host_budget

Function = Callable[[Any, Any], Any]
_VALUES_PER_BLOCK = 1 << 20


def training_gram(function: Function, X: Any, device: str, cache_bytes: int | None) -> Matrix:
    """K(X, X), as a LazyGram if it would not fit the budget."""
    n_rows = count_rows(X)
    if _fits(n_rows**2, cache_bytes):
        return _values(function, X, X, device)
    (X,) = indexable(X)
    return LazyGram(n_rows, partial(_taken, X), partial(_values, function, device="cpu"))


def grams_to_predict(
    function: Function, X: Any, kept_rows: Any, device: str, cache_bytes: int | None
) -> Iterator[Matrix]:
    """K(X, kept_rows): whole if it fits the budget, and else some rows at a time."""
    n_rows, n_kept = count_rows(X), count_rows(kept_rows)
    if not n_kept:  # a constant model, and the function may refuse an empty set
        yield np.empty((n_rows, 0))
    elif _fits(n_rows * n_kept, cache_bytes):
        yield _values(function, X, kept_rows, device)
    else:
        (X,), step = indexable(X), max(_VALUES_PER_BLOCK // n_kept, 1)
        for top in range(0, n_rows, step):
            rows = _taken(X, np.arange(top, min(top + step, n_rows)))
            yield _values(function, rows, kept_rows, device)


def _taken(X: Any, rows: Array) -> Any:
    """Take these rows of an array, a sparse matrix, a data frame or a list, in the same form."""
    return X[rows] if hasattr(X, "__dlpack_device__") else _safe_indexing(X, rows)


def _fits(n_values: int, cache_bytes: int | None) -> bool:
    is_small = cache_bytes is None and 8 * n_values <= ALWAYS_THERE
    return is_small or 8 * n_values <= host_budget(cache_bytes)


def _values(function: Function, A: Any, B: Any, device: str) -> Matrix:
    """Values that are on a GPU stay there, unless the device is the CPU."""
    values = in_place(as_dense(function(A, B)), device)
    if not isinstance(values, DeviceArray):
        values = check_array(values, dtype=[np.float64, np.float32], order="C", input_name="kernel")
    if values.shape != (expected := (count_rows(A), count_rows(B))):
        raise ValueError(f"The kernel function returned the shape {values.shape}, not {expected}.")
    return values
