"""Rows of small whole numbers, packed so that their inner products are exact and cheap.

Bits go 32 to a float32 word, and every term is then a count of shared bits. Counts and pixels, also
times one common unit, go two to a word. A word has the type of the arithmetic, though it is never
used as a number.
"""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.costs import COSTS
from gpusvm.backends.cpu.loops.points import BITS, COPY_COST, PAIRS, Points, readable
from gpusvm.backends.cpu.loops.simd import HAS_PAIR_PRODUCTS, MASK_BITS, bit_count, differing
from gpusvm.core.arrays import Array, Precision, round_up, spread
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import PRODUCT, Kernel
from gpusvm.core.whole_numbers import MOST_UNITS, ROUNDINGS, unit_of
from gpusvm.runtime.jit import compiled, reordered
from gpusvm.runtime.threads import in_parallel

_MOST_BITS = 1 << 24  # that float32 can count
_WORTH_A_LOOK = 1 << 14  # elements
_SAMPLE = 63  # rows
WORDS_PER_STEP = 4  # of bits
_WORDS_TO_TOTAL = 10  # adding up the counts takes as long as so many words


class Packing(NamedTuple):
    term: int  # BITS or PAIRS
    unit: float = 1.0


def packing_for(X: Matrix, kernel: Kernel, origin: Array, is_sparse: bool) -> Packing | None:
    """The cheapest that a sample of the rows allows, if it beats their plain form."""
    if not isinstance(X, np.ndarray) or X.size < _WORTH_A_LOOK:
        return None
    if kernel.is_linear or kernel.by_differences:  # these need the values themselves
        return None
    sample, width = X[spread(len(X), _SAMPLE)], X.shape[1]
    plain = np.count_nonzero(sample != origin) / len(sample) * COSTS.sparse_entry
    plain = plain if is_sparse else width
    bits = (round_up(-(-width // 32), WORDS_PER_STEP) + _WORDS_TO_TOTAL) * COSTS.word_of_bits
    if bits < min(plain, width / 2) and width <= _MOST_BITS and np.isin(sample, (0, 1)).all():
        return Packing(BITS)
    pairs = round_up(width, 4) / 2 * COSTS.word_of_pairs
    if HAS_PAIR_PRODUCTS and kernel.term == PRODUCT and pairs + 2 < plain:
        return Packing(PAIRS, unit) if (unit := unit_of(sample - origin)) else None
    return None


def pack(X: Array, rows: Array, origin: Array, precision: Precision, packing: Packing) -> Points:
    """The given rows. The norm of one that the packing cannot hold is NaN."""
    X, origin = readable(X, origin)
    norms, work = np.empty(len(rows)), len(rows) * X.shape[1] * COPY_COST
    words: Array
    if packing.term == BITS:
        n_bytes = round_up(-(-X.shape[1] // 8), WORDS_PER_STEP * np.dtype(precision).itemsize)
        words, other = np.zeros((len(rows), n_bytes // 8), np.int64), 1 - origin
        in_parallel(
            lambda a, b: _pack_bits(X, rows[a:b], origin, other, words[a:], norms[a:]),
            len(rows),
            work / 4,
        )
    else:
        words = np.zeros((len(rows), round_up(X.shape[1], 4)), np.int16)
        given = origin.astype(np.float64), packing.unit, ROUNDINGS * float(np.finfo(precision).eps)
        in_parallel(
            lambda a, b: _pack_pairs(X, rows[a:b], *given, words[a:], norms[a:]), len(rows), work
        )
    width = words.view(precision).shape[1]
    starts, squared = np.arange(len(rows) + 1, dtype=np.int64) * width, packing.unit**2
    with np.errstate(over="ignore"):  # infinite norms rule float32 out
        norms = (norms * squared).astype(precision)
    return Points(
        words.view(precision).ravel(),
        np.empty(0, np.int32),
        starts,
        norms,
        width,
        False,
        width,
        packing.term,
        squared,
    )


@compiled
def _pack_bits(
    X: Array, rows: Array, origin: Array, other: Array, words: Array, norms: Array
) -> None:
    """A bit is set where a row has ``other``. Those differences all have one sign in a column."""
    whole = X.shape[1] - X.shape[1] % MASK_BITS
    for r in range(len(rows)):
        x, count, neither = X[rows[r]], 0, 0
        for k in range(0, whole, MASK_BITS):
            words[r, k // MASK_BITS] = word = differing(x, origin, k)
            neither |= word & differing(x, other, k)
            count += bit_count(word)
        for k in range(whole, len(x)):
            bit = 1 if x[k] != origin[k] else 0
            words[r, k // MASK_BITS] |= bit << (k - whole)
            neither |= bit & (x[k] != other[k])
            count += bit
        norms[r] = np.nan if neither else count


@compiled
def _pack_pairs(
    X: Array, rows: Array, origin: Array, unit: float, tolerance: float, words: Array, norms: Array
) -> None:
    for r in range(len(rows)):
        norm, error = _round_row(X[rows[r]], origin, 1 / unit, words[r])
        norms[r] = norm if error <= tolerance**2 * norm else np.nan


@reordered
def _round_row(x: Array, origin: Array, scale: float, out: Array) -> tuple[float, float]:
    """Returns the squared lengths of the rounded row and of what the rounding left out."""
    norm = error = 0.0
    for k in range(len(x)):
        value = (np.float64(x[k]) - origin[k]) * scale
        whole = np.rint(value if abs(value) <= MOST_UNITS else 0.0)
        out[k] = np.int32(whole)
        norm += whole * whole
        error += (value - whole) * (value - whole)
    return norm, error
