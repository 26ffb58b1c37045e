"""The kernel formulas, from sums of terms and norms. See core/kernel.py."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from gpusvm.backends.cpu.loops.simd import (
    VECTOR_BYTES,
    Vector,
    absolute,
    as_exponent,
    fma,
    if_above,
    lane_count,
    load,
    maximum,
    minimum,
    splat,
    square_root,
    store,
)
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import (
    COSINE,
    DISTANCE_NOISE,
    FLOAT32_FLOOR_BITS,
    MATERN32,
    MATERN_REACH,
    OVERLAP,
    POLY,
    RBF,
    SIGMOID,
    TANIMOTO,
    TRAITS,
    Kernel,
)
from gpusvm.runtime.jit import inlined

_FORMULAS = np.array([each.formula for each in TRAITS])
_LOG2_E = math.log2(math.e)


def _exp2_series(terms: int) -> list[float]:
    """Return the coefficients of a polynomial for 2ˣ on [-½, ½] that is exactly 1 at zero.

    Cutting the series in Chebyshev form gives the same accuracy from fewer terms.
    """
    slope = Polynomial([math.log(2) ** n / math.factorial(n) for n in range(1, 20)])
    cut = slope.convert([-0.5, 0.5], Chebyshev).truncate(terms - 1)
    return [1.0, *cut.convert(kind=Polynomial).coef]


_SINGLE_TERMS, _DOUBLE_TERMS = 7, 12
_SERIES = tuple(_exp2_series(_SINGLE_TERMS) + _exp2_series(_DOUBLE_TERMS))


@inlined
def _is_single(like: Array) -> bool:
    return lane_count(like) * 4 == VECTOR_BYTES


@inlined
def _floor_bits(like: Array) -> float:
    return FLOAT32_FLOOR_BITS if _is_single(like) else 900.0  # subnormal numbers are slow


@inlined
def _in_range(x: Vector, like: Array) -> Vector:
    """The upper end is as good as zero, with which LLVM would take two steps."""
    return minimum(maximum(x, -_floor_bits(like)), 1e-30)


@inlined
def _exp2(x: Vector, like: Array) -> Vector:
    """2^min(x, 0)."""
    return _exp2_in_range(_in_range(x, like), like)


@inlined
def _exp2_in_range(x: Vector, like: Array) -> Vector:
    """Compute 2ˣ to the last bit or two, as 2^round(x) times a series in the remainder."""
    single, floor = _is_single(like), 2.0 ** -_floor_bits(like)
    # Adding this rounds to a whole number, and gives it the bias of an exponent.
    rounder = 1.5 * 2.0**23 + 127 if single else 1.5 * 2.0**52 + 1023
    first, terms = (0, _SINGLE_TERMS) if single else (_SINGLE_TERMS, _DOUBLE_TERMS)
    biased = x + rounder
    remainder = x - (biased - rounder)
    series = splat(like, _SERIES[first + terms - 1])
    for n in range(2, terms + 1):
        series = fma(series, remainder, _SERIES[first + terms - n])
    return fma(series, as_exponent(biased), -floor)  # far rows count for exactly nothing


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
def other_term(term: int, x: Vector, y: Vector, like: Array) -> Vector:
    """Compute the OVERLAP or HARMONIC term of core/kernel.py."""
    if term == OVERLAP:
        return absolute(maximum(minimum(x, maximum(y, 0.0)), minimum(y, 0.0)))
    least_normal = 2.0**-126 if _is_single(like) else 2.0**-1022
    # In this order nothing overflows, and swapping x and y changes no bit.
    return minimum(x, y) * (maximum(x, y) / fma(x + y, 0.5, least_normal))


@inlined
def _norms_of(lane_norms: Vector, norms: Array | None, column: int, like: Array) -> Vector:
    if norms is None:
        return lane_norms
    return splat(like, norms[column])


@inlined
def _distance(kernel: Kernel, sums: Vector, both_norms: Vector, like: Array) -> Vector:
    if not _is_single(like) and kernel.by_differences:
        return sums
    distance = fma(sums, -2.0, both_norms)
    if _is_single(like):
        return distance
    return if_above(both_norms * DISTANCE_NOISE, distance, 0.0, distance)


@inlined
def apply_kernel(
    kernel: Kernel, strip: Array, lane_norms: Vector, norms: Array | None, columns: Array
) -> None:
    """Turn the strip's sums of terms, one vector for each of ``columns``, into kernel values.

    With no ``norms``, each lane is paired with itself.
    """
    lanes, formula = lane_count(strip), _FORMULAS[kernel.kind]
    if formula == RBF:
        for c in range(len(columns)):
            both = lane_norms + _norms_of(lane_norms, norms, columns[c], strip)
            distance = _distance(kernel, load(strip, c * lanes), both, strip)
            store(strip, c * lanes, _in_range(distance * (-kernel.gamma * _LOG2_E), strip))
        for c in range(len(columns)):  # two short chains overlap better than one long one
            store(strip, c * lanes, _exp2_in_range(load(strip, c * lanes), strip))
    elif formula == POLY:
        for c in range(len(columns)):
            base = fma(load(strip, c * lanes), kernel.gamma, kernel.coef0)
            store(strip, c * lanes, _power(base, kernel.degree, strip))
    elif formula == SIGMOID:
        for c in range(len(columns)):
            argument = fma(load(strip, c * lanes), kernel.gamma, kernel.coef0)
            sign = if_above(argument, 0.0, 1.0, -1.0)
            faded = _exp2(argument * sign * (-2 * _LOG2_E), strip)
            store(strip, c * lanes, sign * (1.0 - faded) / (1.0 + faded))
    elif formula == TANIMOTO:
        for c in range(len(columns)):
            shared = load(strip, c * lanes)
            either = lane_norms + _norms_of(lane_norms, norms, columns[c], strip) - shared
            value = if_above(either, 0.0, shared / either, 1.0)
            # A row so long that its square overflows has next to nothing in common with a vector.
            store(strip, c * lanes, if_above(math.inf, either, value, 0.0))
    elif formula == COSINE:
        for c in range(len(columns)):
            others = _norms_of(lane_norms, norms, columns[c], strip)
            lengths = square_root(lane_norms) * square_root(others)
            # A length that has overflowed gives NaN, since the row's direction still matters.
            value = if_above(lengths, 0.0, load(strip, c * lanes) / lengths, 0.0)
            store(strip, c * lanes, fma(lengths, 0.0, value))
    elif formula == MATERN32:
        order, bend = (3.0, 0.0) if kernel.kind == MATERN32 else (5.0, 1 / 3)
        for c in range(len(columns)):
            both = lane_norms + _norms_of(lane_norms, norms, columns[c], strip)
            distance = _distance(kernel, load(strip, c * lanes), both, strip)
            r = square_root(maximum(minimum(distance * (order * kernel.gamma), MATERN_REACH), 0.0))
            store(strip, c * lanes, fma(fma(r, bend, 1.0), r, 1.0) * _exp2(r * -_LOG2_E, strip))
