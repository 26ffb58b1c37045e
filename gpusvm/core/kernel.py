"""Kernel functions, as data. Each backend holds the formulas."""

from typing import NamedTuple

import numpy as np

from gpusvm.core.arrays import Array, spread

# kernels_cuda/kernel_function.cuh uses the same numbers, which are LIBSVM's.
LINEAR, POLY, RBF, SIGMOID = range(4)
KINDS = {"linear": LINEAR, "poly": POLY, "rbf": RBF, "sigmoid": SIGMOID}


class Kernel(NamedTuple):
    kind: int
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3

    def origin(self, X: Array) -> Array:
        """The point to subtract from every row before taking inner products.

        Distances are computed as |x|² + |y|² - 2 x·y, which cancels badly far from the origin.
        A median lies within a standard deviation of the mean and, unlike it, keeps zeros zero.
        """
        if self.kind != RBF:
            return np.zeros(X.shape[1])
        sample = np.sort(X[spread(len(X), 63)], axis=0)
        return sample[len(sample) // 2].astype(np.float64)
