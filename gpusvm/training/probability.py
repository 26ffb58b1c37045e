"""Probabilities from decision values: Platt's sigmoid for each pair, then pairwise coupling.

The sigmoid is fitted as by Lin, Lin and Weng (2007), and the coupling is the second method of
Wu, Lin and Weng (2004). Both are what LIBSVM does.
"""

import numpy as np
from scipy.special import expit

from gpusvm.core.arrays import Array
from gpusvm.training.multiclass import class_pairs

CERTAIN = (-50.0, 0.0)  # the sigmoid of a pair whose values are a fixed ±1
_LEAST_PROBABILITY = 1e-7


def fit_sigmoids(offsets: Array, values: Array, first: Array) -> Array:
    """A and B of each problem, such that P(first class) = 1 / (1 + exp(A · value + B)), A ≤ 0."""
    sizes, starts = np.diff(offsets), offsets[:-1]

    def total(terms: Array) -> Array:
        return np.add.reduceat(terms, starts)

    n_first = total(first * 1.0)
    n_second = sizes - n_first
    high = np.repeat((n_first + 1) / (n_first + 2), sizes)
    low = np.repeat(1 / (n_second + 2), sizes)
    targets = np.where(first, high, low)
    flat = np.log(sizes / total(targets) - 1)  # the best B when A is zero

    def loss(A: Array, B: Array) -> tuple[Array, Array]:
        x = np.repeat(A, sizes) * values + np.repeat(B, sizes)
        return total(np.log1p(np.exp(-np.abs(x))) + np.maximum(x, 0) - (1 - targets) * x), x

    A, B = np.zeros(len(sizes)), flat
    current, x = loss(A, B)
    for _ in range(100):
        p = expit(-x)
        miss, bend = targets - p, p * (1 - p)
        gA, gB = total(miss * values), total(miss)
        hAA, hAB, hBB = total(bend * values**2) + 1e-12, total(bend * values), total(bend) + 1e-12
        determinant = np.maximum(hAA * hBB - hAB**2, 1e-12 * hAA * hBB)
        dA, dB = (hAB * gB - hBB * gA) / determinant, (hAB * gA - hAA * gB) / determinant
        promised = gA * dA + gB * dB
        step = 1.0 * (promised < -1e-10 * sizes)
        if not step.any():
            break
        for _ in range(40):
            trial, x = loss(A + step * dA, B + step * dB)
            too_far = trial > current + 1e-4 * step * promised
            if not too_far.any():
                break
            step[too_far] /= 2
        A, B, current = A + step * dA, B + step * dB, trial
    # On few rows, held-out values can run against the labels. They must not turn the model over.
    return np.array([np.minimum(A, 0), np.where(A > 0, flat, B)])


def class_probabilities(values: Array, A: Array, B: Array, n_classes: int) -> Array:
    """(rows, classes): the p that best fits r[j, i] p[i] = r[i, j] p[j] over all pairs."""
    r = np.clip(expit(-(values * A + B)), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    if n_classes == 2:
        return np.column_stack([r, 1 - r])
    first, second = class_pairs(n_classes)
    beaten = np.zeros((len(values), n_classes, n_classes))  # [i, j]: that j beats i
    beaten[:, first, second], beaten[:, second, first] = 1 - r, r
    # Adding 1 everywhere makes the matrix regular and leaves the minimiser on Σp = 1 where it is.
    system = 1 - beaten * beaten.transpose(0, 2, 1)
    np.einsum("rii->ri", system)[:] += np.square(beaten).sum(axis=2)
    p = np.maximum(np.linalg.solve(system, np.ones((len(values), n_classes, 1)))[..., 0], 1e-300)
    return p / p.sum(axis=1, keepdims=True)
