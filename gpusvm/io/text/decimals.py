"""Powers of ten to some 100 bits, which is what exact decimal conversion nearly always needs."""

from fractions import Fraction
from functools import cache

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.runtime.jit import inlined

REACH = 250  # powers of ten within which no product here overflows or loses bits


@cache
def powers_of_ten() -> Array:
    """Row REACH + k is 10ᵏ as the sum of two floats."""
    exact = [Fraction(10) ** k for k in range(-REACH, REACH + 1)]
    return np.array([(float(each), float(each - Fraction(float(each)))) for each in exact])


@inlined
def times_power_of_ten(value: float, exponent: int, powers: Array) -> tuple[float, float]:
    """Return the product as the sum of two floats, which holds twice the digits of one."""
    product, error = _exact_product(value, powers[REACH + exponent, 0])
    return product, error + value * powers[REACH + exponent, 1]


@inlined
def _exact_product(a: float, b: float) -> tuple[float, float]:
    """The rounded product and its error, by Dekker's splitting."""
    a_spread, b_spread = a * (2.0**27 + 1), b * (2.0**27 + 1)
    a_high, b_high = a_spread - (a_spread - a), b_spread - (b_spread - b)
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
