"""The pass over held-out values that fits Platt's sigmoids. See reference.logistic_pass."""

import math
from collections.abc import Callable

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.runtime.jit import compiled
from gpusvm.runtime.threads import in_parallel

_VALUE_COST = 500  # in multiply-adds
_LARGEST_PRODUCT = 1e300


def logistic_pass(
    offsets: Array, values: Array, first: Array, targets: Array
) -> Callable[[Array, Array], Array]:
    def sums_at(A: Array, B: Array) -> Array:
        sums = np.empty((len(A), 6))
        in_parallel(
            lambda a, b: _sum(offsets[a:], values, first, targets[a:], A[a:], B[a:], sums[a:b]),
            len(A),
            len(values) * _VALUE_COST,
        )
        return sums

    return sums_at


@compiled
def _sum(
    offsets: Array, values: Array, first: Array, targets: Array, A: Array, B: Array, sums: Array
) -> None:
    for k in range(len(sums)):
        loss = by_A = by_B = by_AA = by_AB = by_BB = 0.0
        product = 1.0  # one logarithm serves many terms
        for at in range(offsets[k], offsets[k + 1]):
            value, target = values[at], targets[k, 1] if first[at] else targets[k, 0]
            x = A[k] * value + B[k]
            faded = math.exp(-abs(x))
            p = (faded if x > 0 else 1.0) / (1 + faded)
            loss, product = loss + max(x, 0.0) - (1 - target) * x, product * (1 + faded)
            if product > _LARGEST_PRODUCT:
                loss, product = loss + math.log(product), 1.0
            miss, bend = target - p, p * (1 - p)
            by_A, by_B = by_A + miss * value, by_B + miss
            by_AA, by_AB, by_BB = by_AA + bend * value * value, by_AB + bend * value, by_BB + bend
        sums[k, 0], sums[k, 1], sums[k, 2] = loss + math.log(product), by_A, by_B
        sums[k, 3], sums[k, 4], sums[k, 5] = by_AA, by_AB, by_BB
