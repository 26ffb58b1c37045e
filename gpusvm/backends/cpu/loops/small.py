"""Small problems, each solved as one block with no return to Python in between."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.loops.lazy_block import Source, fetch_row, open_block
from gpusvm.backends.cpu.loops.points import Points
from gpusvm.backends.cpu.loops.products import store_square
from gpusvm.backends.cpu.loops.selection import Variables
from gpusvm.backends.cpu.loops.simd import add_to_float64, aligned_empty, lane_count, lanes_of, load
from gpusvm.backends.cpu.loops.smo import SIDE_ARRAYS, padded, solve_block
from gpusvm.backends.cpu.loops.tiles import Tile
from gpusvm.core.arrays import Array, round_up
from gpusvm.core.kernel import Kernel
from gpusvm.runtime.jit import called, compiled


class SmallMemory(NamedTuple):
    block: Array
    side_arrays: Array
    change: Array  # float64
    members: Array
    rows: Array


def small_memory(size: int, dtype: np.dtype) -> SmallMemory:
    stride = round_up(size, lanes_of(dtype))
    memory = aligned_empty((SIDE_ARRAYS + stride) * stride, dtype)
    side_arrays, block = memory[: SIDE_ARRAYS * stride], memory[SIDE_ARRAYS * stride :]
    return SmallMemory(
        block, side_arrays, np.empty(stride), np.empty(size, np.int32), np.empty(stride, np.int32)
    )


@compiled
def solve_each(
    tile: Tile,
    kernel: Kernel,
    points: Points,
    memory: SmallMemory,
    source: Source | None,
    variables: Variables,
    offsets: Array,
    problems: Array,
    goals: Array,
    step_limits: Array,
    steps: Array,
) -> None:
    """Solve each of ``problems`` as one block.

    The other arrays cover the whole batch. Consecutive problems on the same rows reuse the block.
    """
    last_size = 0
    for problem in problems:
        first, size = offsets[problem], offsets[problem + 1] - offsets[problem]
        stride, members = padded(size, memory.block), memory.members[:size]
        same_rows = size == last_size
        for k in range(stride):
            row = variables.rows[first + min(k, size - 1)]
            same_rows &= memory.rows[k] == row
            memory.rows[k] = row
        if not same_rows:
            if source is None:
                store_square(tile, kernel, points, memory.rows[:stride], 0, stride, memory.block)
            else:
                open_block(source, memory.rows[:stride])
        last_size = size

        beta, unapplied = variables.beta[first:], variables.unapplied[first : first + size]
        _apply(memory, source, unapplied, variables.f[first:])
        for k in range(size):
            members[k], unapplied[k] = first + k, -beta[k]
        allowed = step_limits[problem] - steps[problem]
        steps[problem] += solve_block(
            memory.block,
            memory.side_arrays,
            variables,
            members,
            goals[problem],
            0.0,
            allowed,
            source,
        )
        # From the net change, so that the rounding of many steps does not reach f.
        for k in range(size):
            unapplied[k] += beta[k]
        _apply(memory, source, unapplied, variables.f[first:])


@called
def _apply(memory: SmallMemory, source: Source | None, delta: Array, f: Array) -> None:
    """f += block · delta, leaving delta zero."""
    block, change, stride = memory.block, memory.change, padded(len(delta), memory.block)
    for k in range(stride):
        change[k] = 0.0
    for c in range(len(delta)):
        if delta[c] != 0:
            fetch_row(source, block, stride, c)
            for k in range(0, stride, lane_count(block)):
                add_to_float64(change, k, load(block, c * stride + k) * delta[c])
    for k in range(len(delta)):
        f[k] += change[k]
        delta[k] = 0.0
