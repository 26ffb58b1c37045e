"""Kernel values, a tile at a time.

One vector's worth of rows is transposed into a *panel*, so that a feature of all of them is one
load. Against the panel runs a *strip* of columns, each read where it lies and broadcast. A strip
stays in the first-level cache from its inner products to its last use.
"""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.loops.kernel_function import apply_kernel, other_term
from gpusvm.backends.cpu.loops.packing import WORDS_PER_STEP
from gpusvm.backends.cpu.loops.points import BITS, PAIRS, Points
from gpusvm.backends.cpu.loops.simd import (
    HAS_PAIR_PRODUCTS,
    SQUARE,
    Vector,
    add_bit_counts,
    add_pair_products,
    aligned_empty,
    byte_total,
    fma,
    lane_count,
    lanes_of,
    load,
    load_slim,
    pair_total,
    slim_lanes,
    splat,
    splat_slim,
    store,
    transpose_square,
)
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import HARMONIC, OVERLAP, Kernel
from gpusvm.runtime.jit import called, inlined

STRIP = 48  # columns; a multiple of the six that share a pass over the panel
_FEATURES_PER_PASS = 128  # stays in the first-level cache; short sums also round less
_WORDS_PER_PASS = 31 * WORDS_PER_STEP  # of bits: a step adds up to 8 to a byte


class Tile(NamedTuple):
    """One thread's working memory.

    A panel of sparse rows has a slot only for each feature that one of them has, so that its size
    does not depend on the data's width. All other features share slot 0, which is zero.
    """

    panel: Array  # a vector for each slot
    norms: Array  # one vector
    strip: Array  # STRIP vectors
    starts: Array  # (lanes,) int64
    slot_of: Array  # (features,) uint32; empty unless sparse
    feature_of: Array  # (slots,) uint32: the count of slots in use, then the feature of each
    column: Array  # (slots,): one sparse row, spread over the panel's slots


def new_tile(points: Points) -> Tile:
    """Allocate the working memory for panels of rows from ``points``."""
    dtype = points.values.dtype
    lanes = lanes_of(dtype)
    slots = min(points.n_features, lanes * points.longest_row) + 1
    memory = aligned_empty((STRIP + 1 + slots) * lanes, dtype)
    indices = np.zeros(slots + points.n_features if points.is_sparse else 0, np.uint32)
    return Tile(
        memory[(STRIP + 1) * lanes :],
        memory[:lanes],
        memory[lanes : (STRIP + 1) * lanes],
        np.empty(lanes, np.int64),
        indices[slots:],
        indices[:slots],
        np.empty(slots if points.is_sparse else 0, dtype),
    )


@called
def load_panel(tile: Tile, points: Points, rows: Array) -> None:
    """Transpose the first vector's worth of ``rows``. Spare lanes repeat the last row."""
    if points.is_sparse:
        _clear_slots(tile)
    panel, n_features, lanes = tile.panel, points.n_features, lane_count(tile.panel)
    squared = 0 if points.is_sparse else n_features - n_features % SQUARE
    for lane in range(lanes):
        row = rows[min(lane, len(rows) - 1)]
        start = tile.starts[lane] = points.starts[row]
        tile.norms[lane] = points.norms[row]
        if points.is_sparse:
            for entry in range(start, points.starts[row + 1]):
                panel[_slot_for(tile, points.features[entry]) * lanes + lane] = points.values[entry]
        else:
            for k in range(squared, n_features):
                panel[k * lanes + lane] = points.values[start + k]
    for lane in range(0, lanes, SQUARE):
        starts = tile.starts[lane:]
        for k in range(0, squared, SQUARE):
            transpose_square(points.values, starts, k, panel, k * lanes + lane, lanes)


@inlined
def _clear_slots(tile: Tile) -> None:
    for slot in range(1, tile.feature_of[0] + 1):
        tile.slot_of[tile.feature_of[slot]] = 0
    tile.feature_of[0] = 0
    store(tile.panel, 0, splat(tile.panel, 0.0))


@inlined
def _slot_for(tile: Tile, feature: int) -> int:
    slot = np.int64(tile.slot_of[feature])
    if slot == 0:
        slot = np.int64(tile.feature_of[0]) + 1
        tile.feature_of[0] = tile.slot_of[feature] = slot
        tile.feature_of[slot] = feature
        store(tile.panel, slot * lane_count(tile.panel), splat(tile.panel, 0.0))
    return int(slot)


@inlined
def _dense_products(of_pairs: bool, tile: Tile, points: Points, columns: Array) -> None:
    panel, values = tile.panel, points.values
    lanes, last = lane_count(panel), len(columns) - 1
    for first in range(0, points.n_features, _FEATURES_PER_PASS):
        count = min(_FEATURES_PER_PASS, points.n_features - first)
        for c in range(0, len(columns), 6):
            x0 = values[points.starts[columns[c]] + first :]
            x1 = values[points.starts[columns[min(c + 1, last)]] + first :]
            x2 = values[points.starts[columns[min(c + 2, last)]] + first :]
            x3 = values[points.starts[columns[min(c + 3, last)]] + first :]
            x4 = values[points.starts[columns[min(c + 4, last)]] + first :]
            x5 = values[points.starts[columns[min(c + 5, last)]] + first :]
            for lane in range(0, lanes, slim_lanes(panel)):
                s0 = s1 = s2 = s3 = s4 = s5 = splat_slim(panel, 0.0)
                for k in range(count):
                    feature = load_slim(panel, (first + k) * lanes + lane)
                    s0 = _add_product(of_pairs, feature, x0[k], s0)
                    s1 = _add_product(of_pairs, feature, x1[k], s1)
                    s2 = _add_product(of_pairs, feature, x2[k], s2)
                    s3 = _add_product(of_pairs, feature, x3[k], s3)
                    s4 = _add_product(of_pairs, feature, x4[k], s4)
                    s5 = _add_product(of_pairs, feature, x5[k], s5)
                at, unit = c * lanes + lane, points.squared_unit
                _put(of_pairs, tile.strip, at, s0, unit, first)
                _put(of_pairs, tile.strip, at + lanes, s1, unit, first)
                _put(of_pairs, tile.strip, at + 2 * lanes, s2, unit, first)
                _put(of_pairs, tile.strip, at + 3 * lanes, s3, unit, first)
                _put(of_pairs, tile.strip, at + 4 * lanes, s4, unit, first)
                _put(of_pairs, tile.strip, at + 5 * lanes, s5, unit, first)


@inlined
def _add_product(of_pairs: bool, feature: Vector, value: float, sums: Vector) -> Vector:
    if HAS_PAIR_PRODUCTS:  # noqa: SIM102 - alone, so that Numba leaves the branch out
        if of_pairs:
            return add_pair_products(feature, value, sums)
    return fma(feature, value, sums)


@inlined
def _put(of_pairs: bool, strip: Array, at: int, sums: Vector, unit: float, before: int) -> None:
    """Adds the sums of one pass to those of the features ``before`` it."""
    sums = pair_total(sums) * unit if of_pairs else sums
    store(strip, at, sums + load_slim(strip, at) if before else sums)


@inlined
def _sparse_products(tile: Tile, points: Points, columns: Array) -> None:
    """Two columns at a time, since each sum has to wait for its last term."""
    lanes, starts = lane_count(tile.panel), points.starts
    for c in range(0, len(columns), 2):
        one, other = columns[c], columns[min(c + 1, len(columns) - 1)]
        a, b, a_stop, b_stop = starts[one], starts[other], starts[one + 1], starts[other + 1]
        both = min(a_stop - a, b_stop - b)
        first = second = splat(tile.panel, 0.0)
        for k in range(both):
            first = _add_entry(tile, points, a + k, first)
            second = _add_entry(tile, points, b + k, second)
        for entry in range(a + both, a_stop):
            first = _add_entry(tile, points, entry, first)
        for entry in range(b + both, b_stop):
            second = _add_entry(tile, points, entry, second)
        store(tile.strip, c * lanes, first)
        store(tile.strip, (c + 1) * lanes, second)


@inlined
def _add_entry(tile: Tile, points: Points, entry: int, sums: Vector) -> Vector:
    return fma(_facing(tile, points, entry), points.values[np.uint64(entry)], sums)


@inlined
def _facing(tile: Tile, points: Points, entry: int) -> Vector:
    """The panel's values of a sparse entry's feature."""
    feature = np.uint32(points.features[np.uint64(entry)])  # unsigned: no wrap-around
    return load(tile.panel, np.int64(tile.slot_of[feature]) * lane_count(tile.panel))


@inlined
def _sums_of(term: int, tile: Tile, points: Points, columns: Array) -> None:
    """Such a term takes so many instructions that one column at a time keeps the processor busy."""
    panel, lanes = tile.panel, lane_count(tile.panel)
    for c in range(len(columns)):
        start, stop = points.starts[columns[c]], points.starts[columns[c] + 1]
        total = splat(panel, 0.0)
        for first in range(start, stop, _FEATURES_PER_PASS):
            sums = splat(panel, 0.0)
            for entry in range(first, min(first + _FEATURES_PER_PASS, stop)):
                if points.is_sparse:
                    x = _facing(tile, points, entry)
                else:
                    x = load(panel, (entry - start) * lanes)
                y = splat(panel, points.values[np.uint64(entry)])
                sums = sums + other_term(term, x, y, panel)
            total = total + sums
        store(tile.strip, c * lanes, total)


@inlined
def _distances(tile: Tile, points: Points, columns: Array) -> None:
    lanes = lane_count(tile.panel)
    for c in range(len(columns)):
        x, sums = points.values[points.starts[columns[c]] :], splat(tile.panel, 0.0)
        for k in range(points.n_features):
            difference = load(tile.panel, k * lanes) - x[k]
            sums = fma(difference, difference, sums)
        store(tile.strip, c * lanes, sums)


@inlined
def _sparse_distances(tile: Tile, points: Points, columns: Array) -> None:
    lanes, n_slots = lane_count(tile.panel), np.int64(tile.feature_of[0]) + 1
    for c in range(len(columns)):
        for slot in range(n_slots):
            tile.column[slot] = 0.0
        alone = 0.0  # from the features that no row of the panel has
        for entry in range(points.starts[columns[c]], points.starts[columns[c] + 1]):
            own, value = tile.slot_of[points.features[entry]], points.values[entry]
            tile.column[own] = value
            alone += value * value if own == 0 else 0.0
        sums = splat(tile.panel, alone)
        for slot in range(1, n_slots):
            difference = load(tile.panel, slot * lanes) - tile.column[slot]
            sums = fma(difference, difference, sums)
        store(tile.strip, c * lanes, sums)


@inlined
def _shared_bits(panel: Array, points: Points, columns: Array, strip: Array) -> None:
    """Words are first added bit by bit, so that only one in four has to have its bits counted."""
    lanes, zero = lane_count(panel), splat(panel, 0.0)
    for c in range(len(columns)):
        words = points.values[points.starts[columns[c]] :]
        ones = twos = total = zero
        for first in range(0, points.n_features, _WORDS_PER_PASS):
            counts = zero
            for k in range(first, min(first + _WORDS_PER_PASS, points.n_features), WORDS_PER_STEP):
                ones, carry = _add_bits(ones, _both(panel, words, k), _both(panel, words, k + 1))
                ones, other = _add_bits(
                    ones, _both(panel, words, k + 2), _both(panel, words, k + 3)
                )
                twos, fours = _add_bits(twos, carry, other)
                counts = add_bit_counts(counts, fours)
            total = fma(byte_total(counts), 4.0, total)
        rest = add_bit_counts(add_bit_counts(add_bit_counts(zero, ones), twos), twos)
        store(strip, c * lanes, total + byte_total(rest))


@inlined
def _both(panel: Array, words: Array, k: int) -> Vector:
    return load(panel, k * lane_count(panel)) & words[np.uint64(k)]


@inlined
def _add_bits(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector]:
    """Each place's sum of three bits, as its low bit and its carry."""
    odd = b ^ c
    return a ^ odd, (b & c) | (a & odd)


@called
def fill_strip(tile: Tile, kernel: Kernel, points: Points, columns: Array) -> None:
    """strip[c] = K(the panel's rows, points[columns[c]]), for at most STRIP columns.

    Features are added in one order, so K(x, y) and K(y, x) are the same bits.
    """
    if kernel.by_differences and tile.strip.itemsize == 8:
        if points.is_sparse:
            _sparse_distances(tile, points, columns)
        else:
            _distances(tile, points, columns)
    elif points.term == BITS:
        _shared_bits(tile.panel, points, columns, tile.strip)
    elif points.term == PAIRS:
        _dense_products(True, tile, points, columns)
    elif points.term == OVERLAP:
        _sums_of(OVERLAP, tile, points, columns)
    elif points.term == HARMONIC:
        _sums_of(HARMONIC, tile, points, columns)
    elif points.is_sparse:
        _sparse_products(tile, points, columns)
    else:
        _dense_products(False, tile, points, columns)
    apply_kernel(kernel, tile.strip, load(tile.norms, 0), points.norms, columns)
