"""Scans of one problem's active variables: for the working set, and for the report."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.loops.simd import leading_zeros
from gpusvm.backends.protocol import BANDS, FIRST_MARGIN
from gpusvm.core.arrays import Array
from gpusvm.core.problem import State
from gpusvm.runtime.jit import compiled, inlined


class Variables(NamedTuple):
    """Views of a stretch of a batch and its state."""

    rows: Array
    beta: Array
    f: Array
    lower: Array
    upper: Array
    group: Array
    unapplied: Array
    n_groups: int


def variables_of(state: State, span: slice) -> Variables:
    batch = state.batch
    arrays = (batch.rows, state.beta, state.f, batch.lower, batch.upper, batch.group)
    rows, beta, f, lower, upper, group = (array[span] for array in arrays)
    return Variables(rows, beta, f, lower, upper, group, state.unapplied[span], batch.n_groups)


@inlined
def _rising_and_falling(variables: Variables, v: int) -> tuple[float, float]:
    """f as a candidate for ``low`` and for ``high``; infinite where the variable cannot move."""
    f, beta = variables.f[v], variables.beta[v]
    return f if beta < variables.upper[v] else np.inf, f if beta > variables.lower[v] else -np.inf


@inlined
def extremes(variables: Variables, members: Array, group: int) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for k in range(len(members)):
        rising, falling = _rising_and_falling(variables, members[k])
        if variables.group[members[k]] == group:
            low, high = min(low, rising), max(high, falling)
    return low, high


@compiled
def nominate(
    variables: Variables, active: Array, held: Array, seed: int, best: Array, nominees: Array
) -> None:
    """Each segment's worst rising and falling variable that is not held; see reference.select."""
    segments = len(nominees) // 2 // variables.n_groups
    for slot in range(len(nominees)):
        nominees[slot], best[slot] = -1, np.inf
    for stripe in range(-(-len(active) // segments)):
        segment = (((stripe + seed) * 2654435761 & 0xFFFFFFFF) >> 16) % segments
        for position in range(stripe * segments, min((stripe + 1) * segments, len(active))):
            v = active[position]
            slot = 2 * (variables.group[v] * segments + segment)
            rising, falling = _rising_and_falling(variables, v)
            if rising < best[slot] and not held[v]:
                nominees[slot], best[slot] = v, rising
            if -falling < best[slot + 1] and not held[v]:
                nominees[slot + 1], best[slot + 1] = v, -falling
            segment = segment + 1 if segment + 1 < segments else 0
    for slot in range(0, len(nominees), 2):
        if nominees[slot + 1] == nominees[slot]:
            nominees[slot + 1] = -1


@compiled
def find_extremes(variables: Variables, active: Array, ends: Array) -> None:
    """``ends`` gets each group's ``low`` and ``high``."""
    for group in range(variables.n_groups):
        ends[group, 0], ends[group, 1] = extremes(variables, active, group)


@compiled
def count_bands(
    variables: Variables,
    active: Array,
    held: Array,
    ends: Array,
    bands: Array,
    counts: Array,
) -> tuple[float, float]:
    """Write each active variable's band and add to ``counts``; return the gap and its magnitude."""
    first, second = (ends[0, 0], ends[0, 1]), (ends[-1, 0], ends[-1, 1])
    low, high = second if second[1] - second[0] > first[1] - first[0] else first
    if not high > low:
        return 0.0, 0.0
    scale = 1 / ((high - low) * FIRST_MARGIN)
    for position in range(len(active)):
        v = active[position]
        own_low, own_high = second if variables.group[v] else first
        rising, falling = _rising_and_falling(variables, v)
        slack = min(rising - own_high, own_low - falling)
        margins = np.int64(max(min(2.0**BANDS, slack * scale), 0.0))
        band = 0 if slack < 0 or held[v] else min(65 - leading_zeros(margins), BANDS)
        bands[position] = band
        counts[band] += 1
    return high - low, max(abs(low), abs(high))
