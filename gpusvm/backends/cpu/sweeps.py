"""The blocks of a sweep on the CPU: each is nominated, computed and solved by one thread."""

from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.loops.selection import Variables, nominate
from gpusvm.backends.cpu.loops.simd import aligned_empty
from gpusvm.backends.cpu.loops.smo import SIDE_ARRAYS, solve_block
from gpusvm.backends.cpu.neighbours import NearValues
from gpusvm.backends.locality import SWEEP_REDUCTION, Sweep
from gpusvm.backends.protocol import BLOCK_STEPS_PER_VARIABLE, GOAL_OVERSHOOT, Task
from gpusvm.core.arrays import Array
from gpusvm.core.neighbourhoods import Neighbourhoods
from gpusvm.runtime.threads import each_in_parallel, free_threads


class Sweeper(NamedTuple):
    neighbourhoods: Neighbourhoods
    near: NearValues

    def toured(self, variables: Variables, active: Array, tour: int) -> Array:
        cells = self.neighbourhoods.cells.of_rows[variables.rows[active]]
        return active[np.argsort(self.neighbourhoods.tour(tour)[cells], kind="stable")]

    def nominate(self, variables: Variables, toured: Array, sweep: Sweep) -> list[Array]:
        """The members of each block."""
        blocks, nobody = [], np.zeros(len(variables.rows), np.bool_)
        for start, stop in sweep.edges(len(toured)).tolist():
            nominees = toured[start:stop]
            if len(nominees) > sweep.q:
                nominees = np.empty(sweep.q, np.int32)
                nominate(
                    variables, toured[start:stop], nobody, sweep.tour, np.empty(sweep.q), nominees
                )
            blocks.append(nominees[nominees >= 0])
        return blocks

    def solve(
        self, variables: Variables, blocks: list[Array], task: Task, steps_left: int, memory: Array
    ) -> int:
        """Returns the steps taken. ``memory`` has room for at least one block."""
        assert task.sweep is not None
        values, q, steps = self.near.values, task.sweep.q, np.zeros(len(blocks), np.int64)
        goal = max(task.goal, task.sweep.stop / GOAL_OVERSHOOT)
        threads, spare = min(free_threads(), len(memory) // q**2), SimpleQueue[Array]()
        for k in range(threads):
            spare.put(memory[k * q * q :])

        def solve(k: int) -> None:
            members, f = blocks[k], variables.f[blocks[k]]
            if len(members) < 2 or np.ptp(f) <= goal * GOAL_OVERSHOOT:
                return
            block, side_arrays = spare.get(), aligned_empty(SIDE_ARRAYS * q, values.dtype)
            try:
                values.store_square(variables.rows[members], block)
                allowed = min(BLOCK_STEPS_PER_VARIABLE * q, (steps_left + k) // len(blocks))
                limits = goal, SWEEP_REDUCTION, allowed
                steps[k] = solve_block(block, side_arrays, variables, members, *limits, None)
            finally:
                spare.put(block)

        each_in_parallel(solve, len(blocks), threads)
        return int(steps.sum())
