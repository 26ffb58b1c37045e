"""The layout of a one-against-one classifier's coefficients. core/readout.py orders the pairs."""

import numpy as np

from gpusvm.core.arrays import Array, nonzero

MOST_CLASSES = 4096  # eight million pairs


def pairwise_terms(dual_coef: Array, n_support: Array) -> tuple[Array, Array, Array]:
    """The nonzero coefficients as (vector, pair, value)."""
    n_classes = len(n_support)
    lines, vectors = np.divmod(nonzero(dual_coef), max(dual_coef.shape[1], 1))
    own = np.arange(n_classes).repeat(n_support)[vectors]
    other = lines + (lines >= own)
    first, second = np.minimum(own, other), np.maximum(own, other)
    pairs = first * (2 * n_classes - first - 3) // 2 + second - 1
    return vectors, pairs, dual_coef[lines, vectors]
