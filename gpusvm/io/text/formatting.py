"""The loops that write LIBSVM text, with the bytes of printf's %g."""

import math

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.io.text.decimals import REACH, powers_of_ten, times_power_of_ten
from gpusvm.runtime.jit import called, compiled

_LF, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _COLON, _E = b"\n +-.0:e"
_ALL_DIGITS = 17
_LONGEST_ENTRY = 36  # bytes
_A, _N = b"an"
_UNDECIDED, _UNKNOWN = -1, -2


def format_rows(leading: Array, starts: Array, indices: Array, values: Array, digits: int) -> bytes:
    """Lines of (rows, n) leading numbers with 17 digits, then CSR entries with ``digits``."""
    text = np.empty(_LONGEST_ENTRY * (leading.size + len(values)) + len(leading), np.uint8)
    numbers = _rounded(leading.ravel(), _ALL_DIGITS), _rounded(values, digits)
    starts, indices = starts.astype(np.int64), indices.astype(np.int64)
    return text[: _lay_out(*numbers, digits, leading.shape[1], starts, indices, text)].tobytes()


def _rounded(values: Array, digits: int) -> Array:
    """Round each value to three integers: its sign, its digits, and the exponent of its first
    digit.
    """
    parts = np.empty((len(values), 3), np.int64)
    _round(np.array(values, np.float64), digits, powers_of_ten(), parts)
    undecided = np.flatnonzero(parts[:, 1] == _UNDECIDED)
    if len(undecided):
        sizes, places = np.unique(np.abs(values[undecided]), return_inverse=True)
        exact = [f"{size:.{digits - 1}e}".replace(".", "").split("e") for size in sizes]
        parts[undecided, 1:] = np.array(exact, np.int64)[places]
    return parts


@compiled
def _round(values: Array, digits: int, powers: Array, parts: Array) -> None:
    least = int(powers[REACH + digits - 1, 0])
    for k in range(len(values)):
        size = abs(values[k])
        parts[k, 0], parts[k, 1], parts[k, 2] = math.copysign(1, values[k]) < 0, 0, 0
        if size == 0:
            continue
        parts[k, 1] = _UNDECIDED if size == size else _UNKNOWN
        if not powers[_ALL_DIGITS, 0] < size < powers[2 * REACH, 0]:
            continue
        exponent = math.floor(math.log10(size))
        product, error = times_power_of_ten(size, digits - 1 - exponent, powers)
        rest = product - int(product) + error
        below, fraction = int(product) + math.floor(rest), rest - math.floor(rest)
        # Python settles near ties, and values whose exponent the logarithm got wrong.
        if least <= below < 10 * least - 1 and abs(fraction - 0.5) > 1e-9:
            parts[k, 1], parts[k, 2] = below + (fraction > 0.5), exponent


@compiled
def _lay_out(
    leading: Array,
    values: Array,
    digits: int,
    n_leading: int,
    starts: Array,
    indices: Array,
    text: Array,
) -> int:
    at = 0
    for row in range(len(starts) - 1):
        for k in range(row * n_leading, (row + 1) * n_leading):
            at = _put_number(text, at, leading[k, 0], leading[k, 1], leading[k, 2], _ALL_DIGITS)
        for k in range(starts[row], starts[row + 1]):
            at = _put_digits(text, at, indices[k], 0, 1)
            text[at] = _COLON
            at = _put_number(text, at + 1, values[k, 0], values[k, 1], values[k, 2], digits)
        text[at] = _LF
        at += 1
    return at


@called
def _put_number(text: Array, at: int, negative: int, whole: int, exponent: int, digits: int) -> int:
    """Write one number, followed by a space."""
    if whole == _UNKNOWN:
        text[at], text[at + 1], text[at + 2], text[at + 3] = _N, _A, _N, _SPACE
        return at + 4
    text[at] = _MINUS
    plain = -4 <= exponent < digits
    decimals = digits - 1 - (exponent if plain else 0)
    while decimals and whole % 10 == 0:
        whole, decimals = whole // 10, decimals - 1
    at = _put_digits(text, at + negative, whole, decimals, decimals + 1)
    if not plain:
        text[at], text[at + 1] = _E, _MINUS if exponent < 0 else _PLUS
        at = _put_digits(text, at + 2, abs(exponent), 0, 2)
    text[at] = _SPACE
    return at + 1


@called
def _put_digits(text: Array, at: int, whole: int, decimals: int, least: int) -> int:
    """Write at least ``least`` digits, the last ``decimals`` of them after a point."""
    count, bound = 1, 10
    while bound <= whole:
        count, bound = count + 1, 10 * bound
    end = at + max(count, least) + (decimals > 0)
    for place in range(end - 1, at - 1, -1):
        if decimals and place == end - 1 - decimals:
            text[place] = _POINT
        else:
            text[place], whole = _ZERO + whole % 10, whole // 10
    return end
