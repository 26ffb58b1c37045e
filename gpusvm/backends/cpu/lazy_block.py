"""A block whose lines are made from those of a store when SMO first needs them."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.jit import called, compiled, inlined
from gpusvm.backends.cpu.kernel_function import apply_kernel
from gpusvm.backends.cpu.simd import CACHE_LINE, lane_count, load, prefetch
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import Kernel

_DENSE = 6


class Source(NamedTuple):
    kernel: Kernel
    # Of the store, by place:
    stored: Array
    line_starts: Array
    row_norms: Array
    # Of the block, by member and padded to whole vectors:
    rows: Array
    norms: Array
    diagonal: Array
    filled: Array


@compiled
def open_block(source: Source, rows: Array) -> None:
    """Start on K[rows, rows], whose side is whole vectors.

    Lines that the store lacks count as filled, and are left to the caller with their diagonal.
    """
    for k in range(len(rows)):
        row = source.rows[k] = rows[k]
        start = source.line_starts[row]
        source.norms[k], source.filled[k] = source.row_norms[row], start < 0
        source.diagonal[k] = 0.0 if start < 0 else source.stored[start + row]
    for k in range(0, len(rows), lane_count(source.norms)):
        apply_kernel(source.kernel, source.diagonal[k:], load(source.norms, k), None, rows[:1])


@inlined
def fetch_line(source: Source | None, block: Array, side: int, c: int) -> None:
    """Make sure that row c of the block is filled in. A block with no source is already whole."""
    if source is not None:
        _fill_line(source, block, side, c)


@called
def _fill_line(source: Source, block: Array, side: int, c: int) -> None:
    if source.filled[c]:
        return
    source.filled[c] = True
    products, line = source.stored[source.line_starts[source.rows[c]] :], block[c * side :]
    if _DENSE * side >= len(source.line_starts):  # in order, the whole line comes sooner
        for k in range(0, len(source.line_starts), CACHE_LINE // products.itemsize):
            prefetch(products, k)
    for k in range(side):
        line[k] = products[np.uint32(source.rows[k])]
    own = source.rows[c : c + 1]
    for k in range(0, side, lane_count(block)):
        apply_kernel(source.kernel, line[k:], load(source.norms, k), source.row_norms, own)


@compiled
def fetch_lines(source: Source, block: Array, side: int, lines: Array) -> None:
    for c in lines:
        fetch_line(source, block, side, c)
