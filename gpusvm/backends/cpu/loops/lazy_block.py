"""A block whose rows are made from those of a store when SMO first needs them."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.loops.kernel_function import apply_kernel
from gpusvm.backends.cpu.loops.simd import CACHE_LINE, lane_count, load, prefetch
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import Kernel
from gpusvm.runtime.jit import called, compiled, inlined

_DENSE = 6


class Source(NamedTuple):
    kernel: Kernel
    # Of the store, by place:
    stored: Array
    row_starts: Array
    row_norms: Array
    # Of the block, by member and padded to whole vectors:
    rows: Array
    norms: Array
    diagonal: Array
    filled: Array


@compiled
def open_block(source: Source, rows: Array) -> None:
    """Start on K[rows, rows], whose side is whole vectors.

    Rows that the store lacks count as filled, and are left to the caller with their diagonal.
    """
    for k in range(len(rows)):
        row = source.rows[k] = rows[k]
        start = source.row_starts[row]
        source.norms[k], source.filled[k] = source.row_norms[row], start < 0
        source.diagonal[k] = 0.0 if start < 0 else source.stored[start + row]
    for k in range(0, len(rows), lane_count(source.norms)):
        apply_kernel(source.kernel, source.diagonal[k:], load(source.norms, k), None, rows[:1])


@inlined
def fetch_row(source: Source | None, block: Array, side: int, c: int) -> None:
    """Make sure that row c of the block is filled in. A block with no source is already whole."""
    if source is not None:
        _fill_row(source, block, side, c)


@called
def _fill_row(source: Source, block: Array, side: int, c: int) -> None:
    if source.filled[c]:
        return
    source.filled[c] = True
    products, out = source.stored[source.row_starts[source.rows[c]] :], block[c * side :]
    if _DENSE * side >= len(source.row_starts):  # in order, the whole row comes sooner
        for k in range(0, len(source.row_starts), CACHE_LINE // products.itemsize):
            prefetch(products, k)
    for k in range(side):
        out[k] = products[np.uint32(source.rows[k])]
    own = source.rows[c : c + 1]
    for k in range(0, side, lane_count(block)):
        apply_kernel(source.kernel, out[k:], load(source.norms, k), source.row_norms, own)


@compiled
def fetch_rows(source: Source, block: Array, side: int, members: Array) -> None:
    for c in members:
        fetch_row(source, block, side, c)
