"""The kernel formulas, from inner products and squared norms."""

import math

from gpusvm.backends.cpu.jit import inlined
from gpusvm.backends.cpu.simd import (
    VECTOR_BYTES,
    Vector,
    fma,
    if_above,
    lane_count,
    load,
    maximum,
    minimum,
    shift_exponent,
    splat,
    store,
)
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import DISTANCE_NOISE, POLY, RBF, SIGMOID, TANIMOTO, Kernel

_LOG2_E = math.log2(math.e)
_EXP2_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in range(14))


@inlined
def _is_single(like: Array) -> bool:
    return lane_count(like) * 4 == VECTOR_BYTES


@inlined
def _exp2(x: Vector, like: Array) -> Vector:
    """2^min(x, 0) to the last bit or two, as 2^round(x) times a series in the remainder."""
    single = _is_single(like)
    limit = 80.0 if single else 900.0  # clear of subnormal numbers, which are slow
    rounder = 1.5 * 2.0**23 if single else 1.5 * 2.0**52  # adding it rounds to a whole number
    terms = 8 if single else 14
    x = minimum(maximum(x, -limit), 0.0)
    biased = x + rounder
    remainder = x - (biased - rounder)
    series = splat(like, _EXP2_SERIES[terms - 1])
    for n in range(2, terms + 1):
        series = fma(series, remainder, _EXP2_SERIES[terms - n])
    return shift_exponent(series, biased) - 2.0**-limit  # far-off rows count for exactly nothing


@inlined
def falling_logistic(x: Vector, like: Array) -> Vector:
    """1 / (1 + eˣ)."""
    faded = _exp2(maximum(x, 0.0 - x) * -_LOG2_E, like)
    return if_above(x, 0.0, faded, 1.0) / (1.0 + faded)


@inlined
def _power(base: Vector, exponent: int, like: Array) -> Vector:
    result = splat(like, 1.0)
    while exponent > 0:
        if exponent & 1:
            result = result * base
        base = base * base
        exponent >>= 1
    return result


@inlined
def _rbf(kernel: Kernel, distance: Vector, like: Array) -> Vector:
    return _exp2(distance * (-kernel.gamma * _LOG2_E), like)


@inlined
def apply_rbf_to_distances(kernel: Kernel, strip: Array, n_columns: int) -> None:
    for at in range(0, n_columns * lane_count(strip), lane_count(strip)):
        store(strip, at, _rbf(kernel, load(strip, at), strip))


@inlined
def apply_kernel(
    kernel: Kernel, strip: Array, lane_norms: Vector, norms: Array, columns: Array
) -> None:
    """Turn the strip's inner products, one vector for each of ``columns``, into kernel values."""
    lanes = lane_count(strip)
    if kernel.kind == RBF:
        for c in range(len(columns)):
            both = lane_norms + norms[columns[c]]
            distance = fma(load(strip, c * lanes), -2.0, both)
            if not _is_single(strip):
                distance = if_above(both * DISTANCE_NOISE, distance, 0.0, distance)
            store(strip, c * lanes, _rbf(kernel, distance, strip))
    elif kernel.kind == POLY:
        for c in range(len(columns)):
            base = fma(load(strip, c * lanes), kernel.gamma, kernel.coef0)
            store(strip, c * lanes, _power(base, kernel.degree, strip))
    elif kernel.kind == SIGMOID:
        for c in range(len(columns)):
            argument = fma(load(strip, c * lanes), kernel.gamma, kernel.coef0)
            sign = if_above(argument, 0.0, 1.0, -1.0)
            faded = _exp2(argument * sign * (-2 * _LOG2_E), strip)
            store(strip, c * lanes, sign * (1.0 - faded) / (1.0 + faded))
    elif kernel.kind == TANIMOTO:
        for c in range(len(columns)):
            shared = load(strip, c * lanes)
            either = lane_norms + norms[columns[c]] - shared
            value = if_above(either, 0.0, shared / either, 1.0)
            # A row so long that its square overflows has next to nothing in common with a vector.
            store(strip, c * lanes, if_above(math.inf, either, value, 0.0))
