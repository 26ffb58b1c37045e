"""Second-order SMO within one block of kernel values.

A step raises the variable i with the least gradient and lowers the partner j that promises the
greatest fall in the objective, (g[j] - g[i])² / curvature. Ties go to the highest index, as in
LIBSVM. With two groups, steps alternate between them.
"""

import numpy as np

from gpusvm.backends.cpu.loops.lazy_block import Source, fetch_row
from gpusvm.backends.cpu.loops.selection import Variables, extremes
from gpusvm.backends.cpu.loops.simd import (
    Vector,
    fma,
    if_at_least,
    lane_count,
    lane_numbers,
    largest,
    load_slim,
    maximum,
    slim_lanes,
    splat,
    splat_slim,
    store,
)
from gpusvm.backends.protocol import FLOAT32_REDUCTION, GOAL_OVERSHOOT, LEAST_CURVATURE
from gpusvm.core.arrays import Array
from gpusvm.runtime.jit import compiled, inlined

# The block's side arrays, each as long as a padded row. A barrier is 0 where a variable of
# that group can move that way and -inf elsewhere, so adding it rules a candidate out.
_GRADIENT, _DIAGONAL, _RISE_BARRIER, _FALL_BARRIER = 0, 1, 2, 4
SIDE_ARRAYS = 6


@inlined
def padded(size: int, like: Array) -> int:
    return -(-size // lane_count(like)) * lane_count(like)


@inlined
def _set_barriers(side_arrays: Array, stride: int, variables: Variables, v: int, k: int) -> None:
    beta, at = variables.beta[v], variables.group[v] * stride + k
    side_arrays[_RISE_BARRIER * stride + at] = 0.0 if beta < variables.upper[v] else -np.inf
    side_arrays[_FALL_BARRIER * stride + at] = 0.0 if beta > variables.lower[v] else -np.inf


@inlined
def _diagonal(source: Source | None, block: Array, stride: int, k: int) -> float:
    if source is None:
        return block[k * stride + k]
    return source.diagonal[k]


@inlined
def _winner(best: Vector, starts: Vector) -> tuple[int, float]:
    """The index and value of the greatest lane, given where each lane's vector started."""
    top = largest(best)
    return int(largest(if_at_least(best, top, starts + lane_numbers(best), 0.0))), top


@inlined
def _move_and_find_first(
    block: Array, side_arrays: Array, stride: int, i: int, j: int, step: float, group: int
) -> tuple[int, float]:
    """Apply a step to the gradient; return the group's rising variable with the least gradient."""
    best, starts = splat_slim(block, -np.inf), splat_slim(block, 0.0)
    for k in range(0, stride, slim_lanes(block)):
        change = load_slim(block, i * stride + k) - load_slim(block, j * stride + k)
        gradient = fma(change, step, load_slim(side_arrays, _GRADIENT * stride + k))
        store(side_arrays, _GRADIENT * stride + k, gradient)
        key = load_slim(side_arrays, (_RISE_BARRIER + group) * stride + k) - gradient
        best, starts = maximum(key, best), if_at_least(key, best, k, starts)
    index, top = _winner(best, starts)
    return index, -top


@inlined
def _find_partner(
    block: Array, side_arrays: Array, stride: int, i: int, least: float, group: int
) -> tuple[int, float]:
    """The best partner for i, whose gradient is ``least``, and the group's gap."""
    best_square = starts = gap = splat_slim(block, 0.0)
    best_curvature, own = splat_slim(block, 1.0), side_arrays[_DIAGONAL * stride + i]
    for k in range(0, stride, slim_lanes(block)):
        gradient = load_slim(side_arrays, _GRADIENT * stride + k)
        rise = maximum(
            gradient - least + load_slim(side_arrays, (_FALL_BARRIER + group) * stride + k), 0.0
        )
        curvature = fma(
            load_slim(block, i * stride + k),
            -2.0,
            load_slim(side_arrays, _DIAGONAL * stride + k) + own,
        )
        square, curvature = rise * rise, maximum(curvature, LEAST_CURVATURE)
        gap = maximum(rise, gap)
        # Gains are compared crosswise, since a division would take longer than all the rest.
        new, old = square * best_curvature, best_square * curvature
        best_square = if_at_least(new, old, square, best_square)
        best_curvature = if_at_least(new, old, curvature, best_curvature)
        starts = if_at_least(new, old, k, starts)
    index, top = _winner(best_square / best_curvature, starts)
    return index, largest(gap) if top > 0 else 0.0


@compiled
def solve_block(
    block: Array,
    side_arrays: Array,
    variables: Variables,
    members: Array,
    goal: float,
    reduction: float,
    max_steps: int,
    source: Source | None,
) -> int:
    """Improve the members' β until their gap is ``reduction`` of what it was, or under ``goal``.

    Leaves f alone, and returns the number of steps.
    """
    size = len(members)
    stride = padded(size, block)
    for k in range(0, SIDE_ARRAYS * stride, lane_count(side_arrays)):
        store(side_arrays, k, splat(side_arrays, 0.0 if k < _RISE_BARRIER * stride else -np.inf))
    stop = goal * GOAL_OVERSHOOT
    reduction = max(reduction, FLOAT32_REDUCTION if block.itemsize == 4 else 0.0)
    for group in range(variables.n_groups):
        low, high = extremes(variables, members, group)
        stop = max(stop, reduction * (high - low))
        # Only differences matter, and float32 keeps those best near zero.
        middle = (low + high) / 2 if high > low and block.itemsize == 4 else 0.0
        for k in range(size):
            if variables.group[members[k]] == group:
                side_arrays[_GRADIENT * stride + k] = variables.f[members[k]] - middle
                side_arrays[_DIAGONAL * stride + k] = _diagonal(source, block, stride, k)
                _set_barriers(side_arrays, stride, variables, members[k], k)

    steps = settled_groups = group = i = j = 0
    step = 0.0
    fetch_row(source, block, stride, 0)  # the first step is of zero, but reads this row
    while steps < max_steps and settled_groups < variables.n_groups:
        i, least = _move_and_find_first(block, side_arrays, stride, i, j, step, group)
        i = min(i, size - 1)  # with no candidate, the padding wins
        fetch_row(source, block, stride, i)
        j, gap = _find_partner(block, side_arrays, stride, i, least, group)
        group = variables.n_groups - 1 - group
        if not gap > stop:
            j, step = i, 0.0
            settled_groups += 1
            continue
        fetch_row(source, block, stride, j)
        up, down, beta = members[i], members[j], variables.beta
        diagonals = side_arrays[_DIAGONAL * stride + i] + side_arrays[_DIAGONAL * stride + j]
        curvature = max(diagonals - 2.0 * block[i * stride + j], LEAST_CURVATURE)
        room_up, room_down = variables.upper[up] - beta[up], beta[down] - variables.lower[down]
        step = min((side_arrays[_GRADIENT * stride + j] - least) / curvature, room_up, room_down)
        beta[up] = variables.upper[up] if step == room_up else beta[up] + step
        beta[down] = variables.lower[down] if step == room_down else beta[down] - step
        _set_barriers(side_arrays, stride, variables, up, i)
        _set_barriers(side_arrays, stride, variables, down, j)
        steps += 1
        settled_groups = 0
    return steps
