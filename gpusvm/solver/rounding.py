"""A bound on what float32 kernel values do to a sum Σ βⱼ K(x, vⱼ).

Each value has a rounding error whose size follows from the two rows' norms. The errors of
different vectors are taken as independent, so they add in squares, and the bound is about five
standard deviations of their sum:

    row_factor(x) · √Σ (βⱼ · vector_factor(vⱼ))²

Every vector counts, so a pair with huge opposite coefficients cannot be missed. Errors that share a
sign are not covered; callers also measure some, at the vectors that weigh most in the bound.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import COSINE, INTERSECTION, MATERN32, POLY, SIGMOID, TANIMOTO, Kernel

_UNIT = 4 * 2.0**-24  # four roundings of float32
_OWN_ROUNDINGS = 2  # of the kernel function, the weight and the short sum that follows
_MATERN_STEEPNESS = 1.5  # the most that log K falls by, as gamma times the squared distance gains 1
DENSE_SUM = 128  # terms, after which the backends start a new sum
_LEAST_NORM = 1e-30  # below it, float32 cannot tell a row from an empty one


def longest_sum(X: Matrix) -> int:
    """The most terms that an inner product of these rows adds up in one run."""
    if issparse(X):
        return int(np.diff(X.indptr).max(initial=1))
    width = X.shape[1]
    return max(min(width, DENSE_SUM), width // 4)  # rows that are mostly zero count as sparse


class Rounding(NamedTuple):
    """Norms are those of the kernel's term, and from its origin."""

    kernel: Kernel
    longest_sum: int = DENSE_SUM

    @property
    def fades(self) -> bool:
        """Whether no row, however long, can have a larger error than those near the vectors."""
        kernel = self.kernel
        return kernel.is_radial or kernel.formula == TANIMOTO or kernel.kind == INTERSECTION

    def row_factors(self, norms: Array) -> Array:
        """By the Cauchy–Schwarz inequality, each row brings the root of its own worst case."""
        kernel = self.kernel
        if self.fades:
            return np.ones(len(norms))
        if kernel.kind == COSINE:  # it needs the row's length, which may be out of range
            return np.where((norms > _LEAST_NORM) & (norms < 1 / _LEAST_NORM), 1.0, 1 / _UNIT)
        if kernel.kind not in (POLY, SIGMOID):
            return np.sqrt(norms, dtype=np.float64)
        with np.errstate(over="ignore"):
            argument = kernel.gamma * norms.astype(np.float64) + abs(kernel.coef0)
            return argument ** (kernel.degree / 2) if kernel.kind == POLY else np.sqrt(1 + argument)

    def vector_factors(self, norms: Array) -> Array:
        kind = self.kernel.kind
        if self.kernel.is_radial:  # the worst row is a little further out than the vector
            base, slope = self.near_factors(norms)
            return base + slope * norms + 0.5 * _UNIT * self._product_roundings
        if self.kernel.formula in (TANIMOTO, COSINE):
            usual = _UNIT * (_OWN_ROUNDINGS + 3 * self._product_roundings)
            return np.where(norms < _LEAST_NORM, 1.0, usual)
        power = self.kernel.degree if kind == POLY else 1
        # An intersection is at most the vector's own norm, whatever the row.
        size = norms.astype(np.float64) if kind == INTERSECTION else self.row_factors(norms)
        return _UNIT * (_OWN_ROUNDINGS + power * self._product_roundings) * size

    def near_factors(self, norms: Array) -> tuple[Array, float]:
        """For a radial kernel, an error is more closely K(x, v) · (base[v] + slope · x's norm)."""
        steepness = _MATERN_STEEPNESS if self.kernel.formula == MATERN32 else 1
        slope = _UNIT * self._product_roundings * self.kernel.gamma * steepness
        return _UNIT * _OWN_ROUNDINGS + slope * norms.astype(np.float64), slope

    @property
    def _product_roundings(self) -> float:
        return 1 + 0.14 * self.longest_sum**0.5
