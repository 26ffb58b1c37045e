"""Rows in the forms that LIBSVM's Python functions take."""

from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from gpusvm.core.arrays import Array, offsets_of
from gpusvm.io.text.parsing import LARGEST_INDEX


def as_rows(x: Any, first_index: int) -> sparse.csr_array:
    """Column j is index j. A dict's keys are indices, and other rows start at ``first_index``."""
    width = 1  # at least
    if isinstance(x, list | tuple):
        rows = [_entries(row, first_index) for row in x]
        starts = offsets_of([len(values) for _, values in rows])
        indices, values = (
            np.fromiter(chain.from_iterable(row[part] for row in rows), float, starts[-1])
            for part in (0, 1)
        )
    else:
        if np.ndim(x) != 2:
            raise TypeError("x must be a list of rows, a matrix or a sparse matrix.")
        X = sparse.csr_array(x if sparse.issparse(x) else np.asarray(x, float))
        starts, indices, values = X.indptr.copy(), X.indices + first_index, X.data.astype(float)
        width = X.shape[1] + first_index if sparse.issparse(x) or not first_index else 1
    _check(starts, (indices % 1 == 0) & (indices >= 0) & (indices <= LARGEST_INDEX), "an index")
    _check(starts, np.isfinite(values), "a value")
    # The default gamma goes by the width, to which LIBSVM counts no zeros but a kernel matrix's.
    last = (indices[values != 0] if first_index else indices).max(initial=0)
    width = max(width, int(last) + 1)
    kind = np.int32 if len(values) < 2**31 else np.int64
    arrays = values, np.minimum(indices, width - 1).astype(kind), starts.astype(kind)
    X = sparse.csr_array(arrays, (len(starts) - 1, width))
    X.eliminate_zeros()
    X.sum_duplicates()
    return X


def _entries(row: Any, first_index: int) -> tuple[Any, Any]:
    if isinstance(row, dict):
        return row.keys(), row.values()
    if isinstance(row, tuple) and len(row) == 2 and isinstance(row[0], np.ndarray):
        return row[0] + first_index, row[1]
    if not isinstance(row, list | tuple | np.ndarray):
        raise TypeError(f"Each row of x must be a dict, a list or an array, not {row!r}.")
    return range(first_index, first_index + len(row)), row


def _check(starts: Array, is_right: Array, what: str) -> None:
    for entry in np.flatnonzero(~is_right)[:1]:
        row = np.searchsorted(starts, entry, "right") - 1
        raise ValueError(f"x[{row}] has {what} that is not a finite number in range.")
