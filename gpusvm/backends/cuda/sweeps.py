"""The rounds of a sweep on a GPU: each block has a multiprocessor. See sweeps.cu."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpusvm.backends.cuda.device import Device, Launch
from gpusvm.backends.cuda.points import THREADS
from gpusvm.backends.cuda.programs import Variant, record
from gpusvm.backends.cuda.tuning import WARP
from gpusvm.backends.cuda.values import RectangleBounds
from gpusvm.backends.locality import CYCLE, Prices, stretches_of
from gpusvm.backends.protocol import GOAL_OVERSHOOT, Task
from gpusvm.core.arrays import Array, Precision, offsets_of
from gpusvm.core.neighbourhoods import Neighbourhoods

BYTES_PER_VARIABLE = 112  # the arrays below and the lists of near columns, rounded up
_TOUR_THREADS = 1024
_OF_BLOCKS = ("tasks", "progress", "rectangles", "members", "changed", "delta")


class Sweeping(NamedTuple):
    """What a workspace needs to go by neighbourhood."""

    neighbourhoods: Neighbourhoods
    prices: Prices  # its ``most_blocks`` are for all problems together

    def blocks_for(self, sizes: Array) -> Array:
        """The most that each problem may have. Those that have one are never sorted."""
        prices, wanted = self.prices, np.ones(len(sizes), int)
        for slot in np.flatnonzero(sizes > prices.least_active).tolist():
            wanted[slot] = stretches_of(int(sizes[slot]), prices)
        return np.maximum(np.minimum(wanted, prices.most_blocks * sizes // sizes.sum()), 1)


class CudaSweeper:
    """Turns a workspace's tasks into those of their blocks, and joins the blocks' steps."""

    def __init__(self, device: Device, sweeping: Sweeping, sizes: Array, real: Precision) -> None:
        self._device, self._found, self._real = device, sweeping.neighbourhoods, real
        self._sizes, self._most_blocks = sizes, sweeping.blocks_for(sizes)
        self.prices = sweeping.prices._replace(most_blocks=int(self._most_blocks.max()))
        self.q, self._cells = self.prices.largest_block, np.argsort(self._found.tour(0))
        self._places = self._found.tour(0)[self._found.cells.of_rows]
        self.block_values = int(self._most_blocks.sum()) * self.q**2

    def first_order(self, rows: Array) -> Array:
        """Return the wave's variables sorted by cell, given the data row of each."""
        order, firsts = np.arange(len(rows), dtype=np.int32), offsets_of(self._sizes).tolist()
        for slot in np.flatnonzero(self._most_blocks > 1).tolist():
            own = slice(firsts[slot], firsts[slot + 1])
            order[own] = np.argsort(self._places.take(rows[own]), kind="stable") + own.start
        return order

    def buffers(self, parts: int) -> tuple[dict[str, Array], dict[str, tuple[int, DTypeLike]]]:
        """Return the arrays that sweeps need: those with contents, and the size and type of the
        rest.
        """
        n, slots, blocks = int(self._sizes.sum()), len(self._sizes), int(self._most_blocks.sum())
        given = {"places": self._places, "block_progress": np.zeros(blocks, record("Progress"))}
        return given, {
            **dict.fromkeys(("toured", "block_changed"), (n, np.int32)),
            **dict.fromkeys(("beta_before", "f_before"), (n, np.float64)),
            **dict.fromkeys(("slopes", "curvatures"), (slots * parts * THREADS // WARP, float)),
            "block_delta": (n, self._real),
            "block_members": (blocks * self.q, np.int32),
            "block_tasks": (blocks, record("Task")),
            "block_rectangles": (blocks, record("Rectangle")),
            "teams": (slots, record("Team")),
            "path": (len(self._cells), np.int16),
        }

    def plan(
        self, values: Mapping[str, Any], tasks: Sequence[Task], slots: Array, steps_left: Array
    ) -> tuple[RectangleBounds, RectangleBounds]:
        """Lay out the blocks of the rounds up to the next report.

        Returns bounds on the blocks and on the updates.

        A task that has no sweep gets one block, so that it need not sit these rounds out.
        """
        active, goals = np.array([task.active for task in tasks]), [task.goal for task in tasks]
        counts = np.array([task.sweep.stretches if task.sweep else 1 for task in tasks])
        counts = np.minimum(counts, self._most_blocks[slots])
        stops = np.array([task.sweep.stop if task.sweep else 0 for task in tasks])
        team, firsts = np.repeat(np.arange(len(tasks)), counts), offsets_of(counts)[:-1]
        number = np.arange(len(team)) - firsts[team]
        starts, ends = ((number + each) * active[team] // counts[team] for each in (0, 1))
        steps = steps_left // (CYCLE * counts)

        blocks = np.zeros(len(team), record("Task"))
        blocks["goal"] = np.maximum(goals, stops / GOAL_OVERSHOOT)[team]
        blocks["step_limit"], blocks["slot"] = steps[team], np.arange(len(team))
        blocks["first"] = offsets_of(self._sizes)[slots][team] + starts
        blocks["active"] = ends - starts
        teams = np.empty(len(tasks), record("Team"))
        teams["first"], teams["blocks"] = firsts, counts
        self._device.write(values["block_tasks"], blocks)
        self._device.write(values["teams"], teams)
        self._n_tasks = len(tasks)
        sides = np.minimum(ends - starts, self.q)
        return RectangleBounds.within(ends - starts, sides), RectangleBounds.within(
            active, np.add.reduceat(sides, firsts)
        )

    def set_tour(self, values: Mapping[str, Any], tour: int) -> None:
        path = np.argsort(self._found.tour(tour)[self._cells])
        self._device.write(values["path"], path.astype(np.int16))

    def of_blocks(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The workspace's arrays as the blocks' own kernels see them."""
        own = {name: values[f"block_{name}"] for name in _OF_BLOCKS}
        return {**values, **own, "order": values["toured"], "held": None, "q": self.q}

    def bind_tour(self, values: Mapping[str, Any], parts: int) -> Launch:
        grid, values = (-(-parts // 4), self._n_tasks), {**values, "n_cells": len(self._cells)}
        return self._device.bind("take_tour", grid, _TOUR_THREADS, values, Variant(self._real))

    def bind_merge(self, values: Mapping[str, Any]) -> Launch:
        grid = (self.prices.most_blocks, self._n_tasks)
        return self._device.bind("merge_changes", grid, THREADS, values, Variant(self._real))

    def bind_join(self, values: Mapping[str, Any], parts: int) -> list[Launch]:
        shape, variant = ((parts, self._n_tasks), THREADS), Variant(self._real)
        kernels = ("measure_step", "cut_step")
        return [self._device.bind(each, *shape, values, variant) for each in kernels]
