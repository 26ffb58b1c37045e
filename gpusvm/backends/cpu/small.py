"""Small problems, each solved as one float64 block with no return to Python in between."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.jit import compiled
from gpusvm.backends.cpu.points import Points
from gpusvm.backends.cpu.products import store_square
from gpusvm.backends.cpu.selection import Variables
from gpusvm.backends.cpu.simd import add_to_float64, aligned_empty, lane_count, lanes_of, load
from gpusvm.backends.cpu.smo import LINES, padded, solve_block
from gpusvm.backends.cpu.tiles import Tile
from gpusvm.core.arrays import Array, round_up
from gpusvm.core.kernel import Kernel


class SmallMemory(NamedTuple):
    block: Array
    lines: Array
    before: Array
    members: Array
    rows: Array


def small_memory(size: int) -> SmallMemory:
    stride = round_up(size, lanes_of(np.float64))
    memory = aligned_empty((LINES + stride) * stride, np.float64)
    lines, block = memory[: LINES * stride], memory[LINES * stride :]
    return SmallMemory(
        block, lines, np.empty(size), np.empty(size, np.int32), np.empty(stride, np.int32)
    )


@compiled
def solve_whole(
    tile: Tile,
    kernel: Kernel,
    points: Points,
    memory: SmallMemory,
    variables: Variables,
    offsets: Array,
    problems: Array,
    goal: float,
    step_limits: Array,
    steps: Array,
) -> None:
    """``variables``, ``offsets``, ``step_limits`` and ``steps`` cover the whole batch."""
    block, change = memory.block, memory.lines
    for problem in problems:
        first, size = offsets[problem], offsets[problem + 1] - offsets[problem]
        stride = padded(size, block)
        for k in range(size):
            memory.members[k] = first + k
            memory.before[k] = variables.beta[first + k]
        for k in range(stride):
            memory.rows[k] = variables.rows[first + min(k, size - 1)]
        store_square(tile, kernel, points, memory.rows[:stride], 0, stride, block)
        allowed = step_limits[problem] - steps[problem]
        members = memory.members[:size]
        steps[problem] += solve_block(block, memory.lines, variables, members, goal, 0.0, allowed)

        # From the net change, so that the rounding of many steps does not reach f.
        for k in range(stride):
            change[k] = 0.0
        for c in range(size):
            delta = variables.beta[first + c] - memory.before[c]
            if delta != 0:
                for k in range(0, stride, lane_count(block)):
                    add_to_float64(change, k, load(block, c * stride + k) * delta)
        for k in range(size):
            variables.f[first + k] += change[k]
