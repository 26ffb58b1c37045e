"""The loop that reads LIBSVM text: lines of a few leading numbers, then index:value pairs."""

from typing import Any, NamedTuple

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.io.text.decimals import REACH, powers_of_ten, times_power_of_ten
from gpusvm.runtime.jit import called, compiled, inlined, read_only

LARGEST_INDEX = 2**31 - 3
FINE, BAD_LEADING, BAD_INDEX, LARGE_INDEX, DESCENDING_INDEX, BAD_VALUE = range(6)
# As in LIBSVM, a label may be nan, the index -1 ends a model's line, and Python sorts the indices.
DATA, MODEL, ANY_ORDER = range(3)

_TAB, _LF, _CR, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _COLON, _E = b"\t\n\r #+-.0:e"
_ONE, _A, _N = b"1an"
_LOWER_CASE = 0x20
_EXACT_POWER = 22  # of ten, in float64
_FULL = 10**14  # a part of the mantissa takes no more digits, and so stays exact in float64


class Parsed(NamedTuple):
    leading: Array  # (rows · n_leading,)
    lines: Array  # (rows,) the line of each row, from 0
    ends: Array  # (rows,) where each row's entries end
    indices: Array
    values: Array
    # (numbers, 2): where in the text each number starts that was too close to call and is NaN for
    # now, and its place: in ``values`` or, as ~place, in ``leading``.
    undecided: Array
    n_lines: int
    fault: int
    position: int  # of the fault


def parse(text: bytes, n_leading: int, manner: int) -> Parsed:
    """``text`` must end with a line break. Reading stops at the first fault."""
    most = len(text) // 2 + 1  # a number and what ends it take two bytes, and an entry four
    leading, values = np.empty(most), np.empty(most // 2 + 1)
    lines, ends = np.empty((2, most), np.int64)
    indices, undecided = np.empty(len(values), np.int32), np.empty((most, 2), np.int64)
    arrays: tuple[Any, ...] = (leading, lines, ends, indices, values, undecided)
    rows, entries, n_undecided, *outcome = _parse(
        read_only(np.frombuffer(text, np.uint8)), n_leading, manner, powers_of_ten(), *arrays
    )
    sizes = (rows * n_leading, rows, rows, entries, entries, n_undecided)
    return Parsed(*(each[:size].copy() for each, size in zip(arrays, sizes, strict=True)), *outcome)


@compiled
def _parse(
    text: Array,
    n_leading: int,
    manner: int,
    powers: Array,
    leading: Array,
    lines: Array,
    ends: Array,
    indices: Array,
    values: Array,
    undecided: Array,
) -> tuple[int, int, int, int, int, int]:
    at = line = rows = entries = n_undecided = 0
    while at < len(text):
        seen, previous = 0, -1
        at = _skip_blanks(text, at)
        while not _ends_line(text[at]):
            start, is_entry = at, seen >= n_leading
            if is_entry:
                index = 0
                while _is_digit(text[at]):
                    index = min(10 * index + text[at] - _ZERO, LARGEST_INDEX + 1)
                    at += 1
                if at == start or text[at] != _COLON:
                    # The rare forms are looked for only here, to keep the usual path short.
                    if text[start] == _PLUS and _is_digit(text[start + 1]):
                        at = start + 1
                        continue
                    if manner == MODEL and _is_terminator(text, start):
                        break
                    return rows, entries, n_undecided, line, BAD_INDEX, start
                if not previous < index <= LARGEST_INDEX and (
                    manner != ANY_ORDER or index > LARGEST_INDEX
                ):
                    fault = LARGE_INDEX if index > LARGEST_INDEX else DESCENDING_INDEX
                    return rows, entries, n_undecided, line, fault, start
                indices[entries] = previous = index
                at = _skip_blanks(text, at + 1)
            value, end = _number(text, at, powers)
            if end == at or not _ends_word(text[end]):
                value, end = np.nan, _end_of_nan(text, at)
                if is_entry or manner == MODEL or end == 0:
                    fault = BAD_VALUE if is_entry else BAD_LEADING
                    return rows, entries, n_undecided, line, fault, start
            place = entries if is_entry else rows * n_leading + seen
            if value != value:
                undecided[n_undecided, 0] = at
                undecided[n_undecided, 1] = place if is_entry else ~place
                n_undecided += 1
            if is_entry:
                values[place] = value
                entries += 1
            else:
                leading[place] = value
            seen += 1
            at = _skip_blanks(text, end)
        if 0 < seen < n_leading:
            return rows, entries, n_undecided, line, BAD_LEADING, at
        if seen:
            lines[rows], ends[rows] = line, entries
            rows += 1
        while text[at] != _LF and text[at] != _CR:
            at += 1
        at += 2 if text[at] == _CR and at + 1 < len(text) and text[at + 1] == _LF else 1
        line += 1
    return rows, entries, n_undecided, line, FINE, at


@inlined
def _number(text: Array, start: int, powers: Array) -> tuple[float, int]:
    """The nearest float64, or NaN if unsure; and where it ends, which is ``start`` for none."""
    sign = -1.0 if text[start] == _MINUS else 1.0
    first = at = start + (text[start] == _MINUS or text[start] == _PLUS)
    head = tail = tail_digits = exponent = after_point = 0
    while True:
        if _is_digit(text[at]):
            exponent -= after_point
            if head < _FULL:
                head = 10 * head + text[at] - _ZERO
            elif tail_digits < 15:
                tail, tail_digits = 10 * tail + text[at] - _ZERO, tail_digits + 1
            else:
                exponent += 1
        elif text[at] == _POINT and not after_point:
            after_point = 1
        else:
            break
        at += 1
    if at == first + after_point:
        return 0.0, start
    if text[at] | _LOWER_CASE == _E:
        direction, written = -1 if text[at + 1] == _MINUS else 1, 0
        at += 2 if text[at + 1] == _MINUS or text[at + 1] == _PLUS else 1
        if not _is_digit(text[at]):
            return 0.0, start
        while _is_digit(text[at]):
            written = min(10 * written + text[at] - _ZERO, 1 << 40)
            at += 1
        exponent += direction * written
    if not tail_digits and abs(exponent) <= _EXACT_POWER:  # exact operands, so one rounding
        power = powers[REACH + abs(exponent), 0]
        return sign * (head / power if exponent < 0 else head * power), at
    return sign * _in_double_precision(float(head), float(tail), tail_digits, exponent, powers), at


@called
def _end_of_nan(text: Array, start: int) -> int:
    """0 if the word is another."""
    at = start + (text[start] == _MINUS)
    for letter in (_N, _A, _N):
        if text[at] | _LOWER_CASE != letter:
            return 0
        at += 1
    return at if _ends_word(text[at]) else 0


@inlined
def _is_terminator(text: Array, at: int) -> bool:
    return text[at] == _MINUS and text[at + 1] == _ONE and text[at + 2] == _COLON


@called
def _in_double_precision(
    head: float, tail: float, tail_digits: int, exponent: int, powers: Array
) -> float:
    """(head · 10^tail_digits + tail) · 10^exponent, carried in two floats; NaN near a tie."""
    if abs(exponent) > REACH:
        return np.nan
    shifted, shift_error = times_power_of_ten(head, tail_digits, powers)
    high = shifted + tail
    low = tail - (high - shifted) + shift_error
    product, error = times_power_of_ten(high, exponent, powers)
    error += low * powers[REACH + exponent, 0]
    doubt = product * 2.0**-90  # covers digits past the thirtieth, and the roundings above
    return product + error if product + (error + doubt) == product + (error - doubt) else np.nan


@inlined
def _skip_blanks(text: Array, at: int) -> int:
    while _is_blank(text[at]):
        at += 1
    return at


@inlined
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@inlined
def _is_blank(byte: int) -> bool:
    return byte in (_SPACE, _TAB)


@inlined
def _ends_word(byte: int) -> bool:
    return _is_blank(byte) or _ends_line(byte)


@inlined
def _ends_line(byte: int) -> bool:
    return byte in (_LF, _CR, _HASH)
