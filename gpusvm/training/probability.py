"""Platt's sigmoid for each class pair, fitted as by Lin, Lin and Weng (2007) and as LIBSVM does.

core/readout.py couples the pairs' probabilities.
"""

import numpy as np

from gpusvm.backends.protocol import LogisticPass
from gpusvm.core.arrays import Array

CERTAIN = (-50.0, 0.0)  # the sigmoid of a pair whose values are a fixed ±1


def fit_sigmoids(offsets: Array, values: Array, first: Array, passes: LogisticPass) -> Array:
    """A and B of each problem, such that P(first class) = 1 / (1 + exp(A · value + B)), A ≤ 0."""
    sizes = np.diff(offsets)
    n_first = np.add.reduceat(first, offsets[:-1], dtype=np.int64)
    n_second = sizes - n_first
    targets = np.column_stack([1 / (n_second + 2), (n_first + 1) / (n_first + 2)])
    flat = np.log(sizes / (n_second * targets[:, 0] + n_first * targets[:, 1]) - 1)  # B if A is 0
    sums_at = passes(offsets, values, first, targets)

    A, B = np.zeros(len(sizes)), flat
    sums = sums_at(A, B)
    for _ in range(100):
        current, gA, gB, hAA, hAB, hBB = sums.T
        hAA, hBB = hAA + 1e-12, hBB + 1e-12
        determinant = np.maximum(hAA * hBB - hAB**2, 1e-12 * hAA * hBB)
        dA, dB = (hAB * gB - hBB * gA) / determinant, (hAB * gA - hAA * gB) / determinant
        promised = gA * dA + gB * dB
        step = 1.0 * (promised < -1e-10 * sizes)
        if not step.any():
            break
        for _ in range(40):
            sums = sums_at(A + step * dA, B + step * dB)
            too_far = sums[:, 0] > current + 1e-4 * step * promised
            if not too_far.any():
                break
            step[too_far] /= 2
        A, B = A + step * dA, B + step * dB
    # On few rows, held-out values can run against the labels. They must not turn the model over.
    return np.array([np.minimum(A, 0), np.where(A > 0, flat, B)])
