"""The forms that a data matrix takes: dense, CSR, dense on a GPU, and computed on demand."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpusvm.core.arrays import Array, Precision, spread

# A C-ordered NumPy array, a canonical CSR matrix or a DeviceArray, of float32 or float64. Dense
# rows to predict may also be booleans or integers, and are then widened a block at a time.
type Matrix = Any

_SAMPLED_COLUMNS = 4
_CHUNK = 1 << 15  # elements; they stay in the second-level cache


class Summary(NamedTuple):
    peak: float  # the greatest magnitude; infinite if any value is NaN
    variance: float
    largest_norm: float  # squared
    has_negatives: bool


class DeviceArray(ABC):
    """A caller's dense matrix on a GPU."""

    shape: tuple[int, int]
    dtype: np.dtype
    device_name: str

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def to_host(self) -> Array:
        return self[np.arange(self.shape[0])]

    @property
    @abstractmethod
    def summary(self) -> Summary: ...

    @abstractmethod
    def deviation(self) -> float:
        """Return the mean distance of the elements from their mean."""

    @abstractmethod
    def picked(self, rows: Array) -> "DeviceArray":
        """A copy of these rows, on the device."""

    @abstractmethod
    def __getitem__(self, rows: Array | slice) -> Any:
        """A slice stays on the device; rows picked by index come to the host."""


class LazyGram:
    """A kernel's values, of which any block is ``function(rows(down), rows(along))``."""

    def __init__(
        self, n_rows: int, rows: Callable[[Array], Any], function: Callable[[Any, Any], Array]
    ) -> None:
        self.shape, self.size = (n_rows, n_rows), n_rows**2
        self.rows, self._function = rows, function

    def __getitem__(self, places: tuple[Array, ...]) -> Array:
        """``places`` come from np.ix_."""
        return self._function(*(self.rows(each.ravel()) for each in places))

    def sample(self) -> Array:
        """A few whole columns, which stand for the matrix."""
        return self[np.ix_(np.arange(self.shape[0]), spread(self.shape[0], _SAMPLED_COLUMNS))]


def peak(X: Matrix) -> float:
    """The greatest magnitude; of a LazyGram, that of a sample."""
    if isinstance(X, LazyGram):
        return peak(X.sample())
    if isinstance(X, DeviceArray):
        return X.summary.peak
    values = X.data if sparse.issparse(X) else X
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


class Measures:
    """The figures of X that kernels depend on, from one pass over it."""

    def __init__(self, X: Matrix, row_totals: Callable[[float], Array] | None = None) -> None:
        """``row_totals`` is the function of that name for X, if a device can do it faster."""
        self.X, self._find_totals = X, row_totals

    @cached_property
    def largest_norm(self) -> float:
        if isinstance(self.X, DeviceArray):
            return self.X.summary.largest_norm
        return float(self._row_totals[1].max())

    def variance(self, rows: Array | None = None) -> float:
        """Return the variance of all elements, or of those in the given rows of a host matrix."""
        if isinstance(self.X, DeviceArray):
            return self.X.summary.variance
        totals = self._row_totals if rows is None else self._row_totals[:, rows]
        size = totals.shape[1] * self.X.shape[1]
        mean, square = (totals / size).sum(axis=1).tolist()
        if mean**2 > 0.99 * square:  # the difference below would cancel
            totals = self._totals_from(mean)[:, slice(None) if rows is None else rows]
            mean, square = (totals / size).sum(axis=1).tolist()
        return max(square - mean**2, 0.0)

    def deviation(self, rows: Array | None = None) -> float:
        """The mean distance of the same elements from their mean."""
        if isinstance(self.X, DeviceArray):
            return self.X.deviation()
        picked = slice(None) if rows is None else rows
        mean = self._row_totals[0, picked].mean() / self.X.shape[1]
        return float(row_deviations(self.X, mean)[picked].mean() / self.X.shape[1])

    @cached_property
    def has_negatives(self) -> bool:
        if isinstance(self.X, DeviceArray):
            return self.X.summary.has_negatives
        values = self.X.data if sparse.issparse(self.X) else self.X
        return values.dtype.kind not in "bu" and bool(values.min(initial=0) < 0)

    @cached_property
    def _row_totals(self) -> Array:
        return self._totals_from(0.0)

    def _totals_from(self, shift: float) -> Array:
        return self._find_totals(shift) if self._find_totals else row_totals(self.X, shift)


def row_totals(X: Matrix, shift: float) -> Array:
    """Return (2, rows): each row's sum of X - shift and of its squares, in float64 and with no copy
    of X.
    """
    totals, step = np.empty((2, X.shape[0])), max(_CHUNK // X.shape[1], 1)
    with np.errstate(over="ignore", invalid="ignore"):
        if sparse.issparse(X) and not shift:
            return np.array([_sum_by_row(X, X.data), squared_norms(X)])
        for start in range(0, X.shape[0], step):
            part = as_dense(X[start : start + step]).astype(np.float64, copy=False)
            part = part - shift if shift else part
            np.einsum("ij->i", part, out=totals[0, start : start + step])
            np.einsum("ij,ij->i", part, part, out=totals[1, start : start + step])
    return totals


def squared_norms(X: Matrix) -> Array:
    if not sparse.issparse(X):
        return np.einsum("ij,ij->i", X, X, dtype=np.float64)
    return _sum_by_row(X, np.square(X.data, dtype=np.float64))


def row_norms(X: Matrix, power: int) -> Array:
    """Σ |x| or Σ x² of each row."""
    return squared_norms(X) if power == 2 else row_deviations(X, 0.0)


def row_deviations(X: Matrix, centre: float) -> Array:
    """Σ |x - centre| of each row, in float64 and with no copy of a dense X."""
    if sparse.issparse(X):
        listed = _sum_by_row(X, np.abs(X.data - np.float64(centre)))
        return listed + (X.shape[1] - np.diff(X.indptr)) * abs(centre)
    sums, step = np.empty(len(X)), max(_CHUNK // X.shape[1], 1)
    for start in range(0, len(X), step):
        sums[start : start + step] = np.abs(X[start : start + step] - np.float64(centre)).sum(1)
    return sums


def _sum_by_row(X: Matrix, values: Array) -> Array:
    """``values`` has a number for each entry of the CSR matrix X."""
    sums, filled = np.zeros(X.shape[0]), np.flatnonzero(np.diff(X.indptr))
    sums[filled] = np.add.reduceat(values[: X.nnz], X.indptr[filled], dtype=np.float64)
    return sums


def row_checksums(X: Matrix) -> Array:
    """Return a checksum of each row, so that none depends on how the rows are chunked or placed."""
    if isinstance(X, DeviceArray | LazyGram):
        X = X.to_host() if isinstance(X, DeviceArray) else X.sample()
    if not sparse.issparse(X):
        return np.array([zlib.crc32(row) for row in X], np.uint32)
    values, columns = X.data, X.indices.astype(np.int64)
    spans = (slice(*each) for each in pairwise(X.indptr.tolist()))
    return np.array([zlib.crc32(values[s], zlib.crc32(columns[s])) for s in spans], np.uint32)


def canonical(X: Matrix) -> Matrix:
    """X with each row's entries sorted and distinct. The caller's arrays are left alone."""
    if sparse.issparse(X) and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def float_type(dtype: np.dtype) -> np.dtype:
    """The one that values of this type are widened to."""
    return np.promote_types(dtype, np.float32)


def narrowest(X: Matrix) -> Matrix:
    """A host matrix in the smallest type that holds every value exactly."""
    values = X.data if sparse.issparse(X) else X
    with np.errstate(all="ignore"):
        for dtype in (np.uint8, np.int8, np.int16, np.float32):
            # A few values rule out most types at no cost.
            if all((part.astype(dtype) == part).all() for part in (values.flat[:64], values)):
                return X.astype(dtype)
    return X


def as_dense(X: Matrix) -> Array:
    return X.toarray() if sparse.issparse(X) else X


def stacked(parts: list[Matrix]) -> Matrix:
    """Host matrices of one form, one below another. A lone one is not copied."""
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts)


def sparse_arrays(X: Matrix, precision: Precision, power: int) -> tuple[Array, Array, Array, Array]:
    """A CSR matrix as the tile loops read it: values, features, row starts and norms."""
    with np.errstate(over="ignore"):  # infinite norms rule float32 out
        values: Array = np.require(X.data, precision, ["C", "W"])
        norms: Array = row_norms(X, power).astype(precision)
    return values, np.require(X.indices, np.int32, ["C", "W"]), X.indptr.astype(np.int64), norms


class Vocabulary:
    """Renumbers the columns of a very wide sparse matrix, so that memory follows its entries."""

    def __init__(self, X: Matrix, power: int = 2) -> None:
        """``power`` is that of the norm which rows must keep."""
        self._power = power
        wide = sparse.issparse(X) and X.shape[1] > X.nnz
        self.columns = np.unique(X.indices) if wide else None

    def narrow(self, X: Matrix) -> Matrix:
        """Other columns become one spare column, so they still count in a row's norm."""
        if self.columns is None:
            return X
        spare = len(self.columns)
        places = np.searchsorted(self.columns, X.indices)
        places[np.append(self.columns, -1)[places] != X.indices] = spare
        rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
        known = places < spare
        powers = np.abs(X.data[~known], dtype=np.float64) ** self._power
        rest = np.bincount(rows[~known], powers) ** (1 / self._power)
        has_rest = np.flatnonzero(rest)
        at = np.r_[rows[known], has_rest], np.r_[places[known], np.full(len(has_rest), spare)]
        return sparse.csr_array((np.r_[X.data[known], rest[has_rest]], at), (X.shape[0], spare + 1))
