"""Kernel functions, as data. Each backend holds the formulas."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpusvm.core.arrays import Array, spread
from gpusvm.core.data import Matrix

NAMES = ("linear", "poly", "rbf", "sigmoid", "precomputed", "tanimoto")  # LIBSVM's order, then ours
LINEAR, POLY, RBF, SIGMOID, PRECOMPUTED, TANIMOTO = range(len(NAMES))
KINDS = {name: kind for kind, name in enumerate(NAMES)}

# In float64, a squared distance under this share of the two squared norms is rounding, and counts
# as zero. A row is then at no distance from itself, however large gamma is.
DISTANCE_NOISE = 2.0**-50


class Kernel(NamedTuple):
    kind: int
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3
    # For RBF in float64: sum squared differences, which is slower but cannot cancel.
    by_differences: bool = False

    def origin(self, X: Matrix) -> Array:
        """The point to subtract from every row before taking inner products.

        Distances are computed as |x|² + |y|² - 2 x·y, which cancels badly far from the origin.
        A median lies within a standard deviation of the mean and, unlike it, keeps zeros zero.
        """
        if self.kind != RBF or issparse(X):
            return np.zeros(X.shape[1])
        sample = np.sort(X[spread(X.shape[0], 63)], axis=0)
        return sample[len(sample) // 2].astype(np.float64)
