"""The three forms that a data matrix takes: dense, CSR, and dense on a GPU."""

import zlib
from abc import ABC, abstractmethod
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from gpusvm.core.arrays import Array, Precision

# A C-ordered NumPy array, a canonical CSR matrix or a DeviceArray, of float32 or float64.
Matrix: TypeAlias = Any

_CHUNK = 8192  # few enough for BLAS to stay on one thread
_ONES = np.ones(_CHUNK)


class Summary(NamedTuple):
    peak: float  # the greatest magnitude; infinite if any value is NaN
    variance: float
    largest_norm: float  # squared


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
    def __getitem__(self, rows: Array | slice) -> Any:
        """A slice stays on the device; rows picked by index come to the host."""


def peak(X: Matrix) -> float:
    if isinstance(X, DeviceArray):
        return X.summary.peak
    values = X.data if sparse.issparse(X) else X
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def variance(X: Matrix) -> float:
    """Of all elements, in float64 and with no copy of X."""
    if isinstance(X, DeviceArray):
        return X.summary.variance
    values, size = X.data if sparse.issparse(X) else X.ravel(), X.shape[0] * X.shape[1]
    mean, square = _moments(values, size, 0.0)
    if mean**2 > 0.99 * square:  # the difference below would cancel
        mean, square = _moments(values, size, mean)
    return max(square - mean**2, 0.0)


def _moments(values: Array, size: int, shift: float) -> tuple[float, float]:
    """The mean and mean square of ``values``, padded with zeros to ``size``, less ``shift``."""
    total, squares = -shift * (size - len(values)), shift**2 * (size - len(values))
    for start in range(0, len(values), _CHUNK):
        part = values[start : start + _CHUNK].astype(np.float64, copy=False)
        part = part - shift if shift else part
        total += float(part @ _ONES[: len(part)])
        squares += float(part @ part)
    return total / size, squares / size


class Measures:
    """The figures of X that kernels depend on, each found once."""

    def __init__(self, X: Matrix) -> None:
        self.X = X

    @cached_property
    def peak(self) -> float:
        return peak(self.X)

    @cached_property
    def largest_norm(self) -> float:
        X = self.X
        return (
            X.summary.largest_norm if isinstance(X, DeviceArray) else float(squared_norms(X).max())
        )

    def variance(self, rows: Array | None = None) -> float:
        """Of the given rows of a host matrix, or of all."""
        if rows is None:
            return variance(self.X)
        mean, square = self._row_moments[:, rows].mean(axis=1)
        return variance(self.X[rows]) if mean**2 > 0.99 * square else float(square - mean**2)

    @cached_property
    def _row_moments(self) -> Array:
        X = self.X
        sums = np.ravel(
            X.astype(np.float64).sum(axis=1)
            if sparse.issparse(X)
            else X.sum(axis=1, dtype=np.float64)
        )
        return np.array([sums, squared_norms(X)]) / X.shape[1]


def squared_norms(X: Matrix) -> Array:
    if not sparse.issparse(X):
        return np.einsum("ij,ij->i", X, X, dtype=np.float64)
    norms, filled = np.zeros(X.shape[0]), np.flatnonzero(np.diff(X.indptr))
    norms[filled] = np.add.reduceat(np.square(X.data[: X.nnz], dtype=np.float64), X.indptr[filled])
    return norms


def row_checksums(X: Matrix) -> Array:
    """One for each row, so that they do not depend on how the rows are chunked or placed."""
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


def as_dense(X: Matrix) -> Array:
    return X.toarray() if sparse.issparse(X) else X


def stacked(parts: list[Matrix]) -> Matrix:
    """Host matrices of one form, one below another. A lone one is not copied."""
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts)


def listed_rows(X: Matrix, precision: Precision) -> tuple[Array, Array, Array, Array]:
    """A CSR matrix as the tile loops read it: values, features, row starts and squared norms."""
    with np.errstate(over="ignore"):  # infinite norms rule float32 out
        values: Array = np.require(X.data, precision, ["C", "W"])
        norms: Array = squared_norms(X).astype(precision)
    return values, np.require(X.indices, np.int32, ["C", "W"]), X.indptr.astype(np.int64), norms


class Vocabulary:
    """Renumbers the columns of a very wide sparse matrix, so that memory follows its entries."""

    def __init__(self, X: Matrix) -> None:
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
        rest = np.sqrt(np.bincount(rows[~known], np.square(X.data[~known], dtype=np.float64)))
        has_rest = np.flatnonzero(rest)
        at = np.r_[rows[known], has_rest], np.r_[places[known], np.full(len(has_rest), spare)]
        return sparse.csr_array((np.r_[X.data[known], rest[has_rest]], at), (X.shape[0], spare + 1))
