"""Rows of zeros and ones, packed into words. On them every term is a count of shared bits.

The counts are exact, so kernel values are the same as from unpacked rows.
"""

import numpy as np

from gpusvm.backends.cpu.jit import inlined
from gpusvm.backends.cpu.points import SHARED_BITS, Points, value_cost
from gpusvm.backends.cpu.simd import (
    Vector,
    add_bit_counts,
    byte_total,
    fma,
    lane_count,
    load,
    splat,
    store,
)
from gpusvm.core.arrays import Array, Precision, round_up
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import Kernel

_MOST_BITS = 1 << 24  # that float32 can count
_WORDS_PER_STEP = 4
_WORDS_PER_PASS = 31 * _WORDS_PER_STEP  # a step adds up to 8 to a byte


def are_bits(X: Matrix) -> bool:
    """Whether these are bytes that can be packed as they are."""
    if not isinstance(X, np.ndarray) or X.itemsize > 1:
        return False
    return X.dtype == np.bool_ or bool(X.view(np.uint8).max() <= 1)


def packed(X: Array, precision: Precision) -> Points:
    """The words have the type of the arithmetic, though they are never used as numbers."""
    bits = np.packbits(X, axis=1)
    n_bytes = round_up(bits.shape[1], _WORDS_PER_STEP * np.dtype(precision).itemsize)
    words: Array = np.zeros((len(X), n_bytes), np.uint8).view(precision)
    words.view(np.uint8)[:, : bits.shape[1]] = bits
    norms: Array = np.bitwise_count(words.view(np.uint32)).sum(axis=1).astype(precision)
    width, no_features = words.shape[1], np.empty(0, np.int32)
    starts = np.arange(len(X) + 1, dtype=np.int64) * width
    return Points(words.ravel(), no_features, starts, norms, width, False, width, SHARED_BITS)


def packed_if_faster(vectors: Matrix, kernel: Kernel, unpacked: Points) -> Points | None:
    """None also if they are not bits, or are measured from another origin than zero."""
    if not isinstance(vectors, np.ndarray) or vectors.shape[1] > _MOST_BITS:
        return None
    bits = vectors == 1
    if kernel.by_differences or (bits != vectors).any() or kernel.origin(vectors).any():
        return None
    points = packed(bits, unpacked.values.dtype.type)
    return points if value_cost(points) < value_cost(unpacked) else None


@inlined
def count_shared_bits(panel: Array, points: Points, columns: Array, strip: Array) -> None:
    """Words are first added bit by bit, so that only one in four has to have its bits counted."""
    lanes, zero = lane_count(panel), splat(panel, 0.0)
    for c in range(len(columns)):
        words = points.values[points.starts[columns[c]] :]
        ones = twos = total = zero
        for first in range(0, points.n_features, _WORDS_PER_PASS):
            counts = zero
            for k in range(first, min(first + _WORDS_PER_PASS, points.n_features), _WORDS_PER_STEP):
                ones, carry = _add(ones, _shared(panel, words, k), _shared(panel, words, k + 1))
                ones, other = _add(ones, _shared(panel, words, k + 2), _shared(panel, words, k + 3))
                twos, fours = _add(twos, carry, other)
                counts = add_bit_counts(counts, fours)
            total = fma(byte_total(counts), 4.0, total)
        rest = add_bit_counts(add_bit_counts(add_bit_counts(zero, ones), twos), twos)
        store(strip, c * lanes, total + byte_total(rest))


@inlined
def _shared(panel: Array, words: Array, k: int) -> Vector:
    return load(panel, k * lane_count(panel)) & words[np.uint64(k)]


@inlined
def _add(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector]:
    """Each place's sum of three bits, as its low bit and its carry."""
    odd = b ^ c
    return a ^ odd, (b & c) | (a & odd)
