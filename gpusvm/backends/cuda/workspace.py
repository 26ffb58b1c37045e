"""The steps of a round on a GPU, for a wave of problems that advance together.

The state goes up once and comes down once. In between, only a few numbers a problem cross the bus.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpusvm.backends.cuda.device import Device, Launch
from gpusvm.backends.cuda.neighbours import skipping_buffers
from gpusvm.backends.cuda.points import THREADS, warp_grid
from gpusvm.backends.cuda.programs import Variant, record
from gpusvm.backends.cuda.sweeps import CudaSweeper, Sweeping
from gpusvm.backends.cuda.tuning import BOX_BYTES, IN_A_CYCLE, ORDINARY, SOLVE_ITEMS, WARP
from gpusvm.backends.cuda.values import (
    RectangleBounds,
    Values,
    partial_sums,
    rectangles_end_to_end,
    run,
)
from gpusvm.backends.protocol import Combine, Level, Report, Task
from gpusvm.core.arrays import Array, joined_ranges, nonzero, offsets_of, round_up
from gpusvm.core.problem import Batch, State

BYTES_PER_VARIABLE = 80  # the arrays below, rounded up
_ITEMS_PER_THREAD = 4  # of a scan, before it takes more threads


def _threads_for(items: int, most: int) -> int:
    return min(round_up(-(-items // _ITEMS_PER_THREAD), WARP), most)


def _twin_halves(batch: Batch, problems: Array) -> dict[int, int]:
    """Half of each problem's size if, as in regression, all have the same rows in both halves."""
    halves = {}
    for problem in problems.tolist():
        rows = batch.rows[batch.span(problem)]
        halves[problem] = half = len(rows) // 2
        if not np.array_equal(rows[:half], rows[half:]):
            return {}
    return halves


class CudaWorkspace:
    rounds_per_report = 8  # those past a problem's goal return at once

    def __init__(
        self,
        device: Device,
        kernel_values: Values,
        state: State,
        problems: Array,
        q: int,
        sweeping: Sweeping | None = None,
    ) -> None:
        self._device, self._state, self.problems, self._q = device, state, problems, q
        self._kernel_values, real = kernel_values, kernel_values.real
        self._tasks: Sequence[Task] = ()
        self._paired = False  # whether regression's twins are listed for these tasks
        self._launches: dict[Hashable, list[Launch]] = {}  # of each step, for these tasks
        batch, slots = state.batch, len(problems)
        sizes = batch.sizes[problems]
        self._sweeper = sweeper = sweeping and CudaSweeper(device, sweeping, sizes, real)
        self.prices = sweeper.prices if sweeper else None
        self._steps = state.steps[problems]  # at the last report
        self._sweep: tuple[RectangleBounds, RectangleBounds] | None = (
            None  # bounds on its blocks and its updates
        )
        self._has_swept = False  # since the last report
        # Neighbouring problems, as most waves are, go up and come down with no copy on the host.
        first, last = batch.offsets[[problems[0], problems[-1] + 1]]
        in_a_row = (np.diff(problems) == 1).all()
        picked = slice(first, last) if in_a_row else joined_ranges(batch.offsets[problems], sizes)
        self._variables = picked
        self._slot = {problem: slot for slot, problem in enumerate(problems.tolist())}
        firsts, n = offsets_of(sizes)[:-1], int(sizes.sum())
        self._first = dict(zip(self._slot, firsts.tolist(), strict=True))
        self._parts = min(-(-int(sizes.max()) // (THREADS * _ITEMS_PER_THREAD)), THREADS)

        progress = np.zeros(slots, record("Progress"))
        progress["steps"] = state.steps[problems]
        progress["support"] = np.diff(
            np.searchsorted(nonzero(state.beta[picked]), np.append(firsts, n))
        )
        rows = batch.rows[picked]
        given = {
            "rows": rows,
            "lower": batch.lower[picked],
            "upper": batch.upper[picked],
            "group": batch.group[picked],
            "beta": state.beta[picked],
            "f": state.f[picked],
            "order": sweeper.first_order(rows) if sweeper else np.arange(n, dtype=np.int32),
            "held": np.zeros(n, np.bool_),
            "members": np.full(slots * q, -1, np.int32),
            "progress": progress,
            "reports": np.zeros(slots, record("Report")),
        }
        blank: dict[str, tuple[int, DTypeLike]] = {
            "bands": (n, np.int8),
            "changed": (n, np.int32),
            "delta": (n, real),
            "left_out": (n, np.int32),
            "saved_order": (n, np.int32),
            "saved_beta": (n, np.float64),
            "blocks": (max(slots * q * q, sweeper.block_values if sweeper else 0), real),
            "extremes": (slots * batch.n_groups * self._parts, record("Candidate")),
            "tasks": (slots, record("Task")),
            "levels": (slots, record("Level")),
            "rectangles": (slots, record("Rectangle")),
            "w": (slots * kernel_values.weights_per_rectangle, np.float64),
        }
        self._halves = {} if kernel_values.weights_per_rectangle else _twin_halves(batch, problems)
        if self._halves:
            blank |= dict.fromkeys(("leaders", "followers"), (n, np.int32))
            blank |= {"n_leaders": (slots, np.int32), "stretches": (slots, record("Stretch"))}
        blank["partials"] = (partial_sums(device, n, int(sizes.max())), np.float64)
        if sweeper:
            more_given, more_blank = sweeper.buffers(self._parts)
            given, blank = given | more_given | {"first_order": given["order"]}, blank | more_blank
        if kernel_values.near:
            blank |= skipping_buffers(device, n)
        blank_bytes = sum(size * np.dtype(dtype).itemsize for size, dtype in blank.values())
        device.reserve(sum(array.nbytes for array in given.values()) + blank_bytes)
        # Everything that a kernel can ask for, by the name of its parameter.
        self.values: dict[str, Any] = {
            **{name: device.upload(array) for name, array in given.items()},
            **{name: device.empty(*shape) for name, shape in blank.items()},
            "n_groups": batch.n_groups,
            "q": q,
        }
        unapplied = state.unapplied[picked]
        self._had_unapplied = len(moved := nonzero(unapplied)) > 0
        if self._had_unapplied:
            counts = np.diff(np.searchsorted(moved, np.append(firsts, n)))
            device.write(self.values["rectangles"], rectangles_end_to_end(sizes, counts))
            device.write(self.values["changed"], rows[moved])
            device.write(self.values["delta"], unapplied[moved].astype(real))
            rectangles = self._pair_up(
                problems.tolist(), [0] * slots, sizes.tolist(), counts.tolist()
            )
            run(kernel_values.update(self.values, rectangles))

    def working_set_size(self, active: int) -> int:
        return self._q

    def assign(self, tasks: Sequence[Task]) -> None:
        sweep = next((task.sweep for task in tasks if task.sweep), None)
        plain = [task._replace(sweep=None) for task in tasks] if sweep else tasks
        if plain != self._tasks:
            self._assign_plain(plain)
        if not (sweep and self._sweeper):
            self._sweep = None
            return
        if self._sweep is None:  # the rounds of a cycle differ only in their tour
            slots = np.array([self._slot[task.problem] for task in tasks])
            steps_left = np.array([task.step_limit for task in tasks]) - self._steps[slots]
            self._sweep = self._sweeper.plan(self.values, tasks, slots, steps_left)
        self._sweeper.set_tour(self.values, sweep.tour)
        self._has_swept = True

    def select(self) -> None:
        self._step("select", self._bind_select)

    def gram(self) -> None:
        self._step("gram", self._bind_gram)

    def solve(self) -> None:
        self._step("solve", self._bind_solve)

    def update(self) -> None:
        if not self._paired:
            self._paired, problems = True, [task.problem for task in self._tasks]
            active = [task.active for task in self._tasks]
            columns = [min(each, self._q) for each in active]
            self._updates = self._pair_up(problems, [0] * len(active), active, columns)
        self._step("update", self._bind_update)

    def report(self, combine: Combine | None = None) -> list[Report]:
        grid, most_active = (
            (self._parts, self._rectangles.n_rectangles),
            self._rectangles.most_targets,
        )
        threads = THREADS if self._parts > 1 else _threads_for(most_active, THREADS)
        self._sweep, self._has_swept = None, False
        self._step("extremes", lambda: [self._bind("find_extremes", grid, threads)])
        if combine:
            self._combine_extremes(combine)
        self._step("bands", lambda: [self._bind("count_bands", grid, threads)])
        reports = self._device.download(self.values["reports"], self._rectangles.n_rectangles)
        self._steps[self._slots] = reports["steps"]
        columns = (reports[field].tolist() for field in ("gap", "magnitude", "steps", "support"))
        within = reports["counts"].cumsum(axis=1)
        return list(map(Report, *columns, within, reports["best_step"].tolist()))

    def _combine_extremes(self, combine: Combine) -> None:
        parts = self._device.download(self.values["extremes"]).reshape(-1, self._parts)
        own = np.column_stack([-parts["rising"].max(axis=1), parts["falling"].max(axis=1)])
        low, high = combine(own).T
        parts["rising"], parts["falling"] = -low[:, None], high[:, None]
        self._device.write(self.values["extremes"], parts.ravel())

    def shrink(self, levels: Sequence[Level]) -> None:
        self._launch_on_levels("shrink", levels)

    def widen(self, levels: Sequence[Level]) -> None:
        self._launch_on_levels("list_net_change", levels)
        inner = [level.inner for level in levels]
        left_out = [level.outer - level.inner for level in levels]
        rectangles = self._pair_up([level.problem for level in levels], inner, left_out, inner)
        run(self._kernel_values.update(self.values, rectangles))
        if self._sweeper:
            self._bind("restore_order", (self._parts, len(levels)), THREADS)()

    def finish(self) -> None:
        state, download = self._state, self._device.download
        for name, array in (("beta", state.beta), ("f", state.f)):
            if isinstance(self._variables, slice):
                self._device.read(self.values[name], array[self._variables])
            else:
                array[self._variables] = download(self.values[name])
        if self._had_unapplied:
            state.unapplied[self._variables] = 0
        state.steps[self.problems] = download(self.values["progress"])["steps"]

    def _assign_plain(self, tasks: Sequence[Task]) -> None:
        self._tasks, self._launches, self._paired, self._sweep = list(tasks), {}, False, None
        active = [task.active for task in tasks]
        self._rectangles = RectangleBounds.within(active, [min(each, self._q) for each in active])
        self._slots = [self._slot[task.problem] for task in tasks]
        self._write_tasks()

    def _write_tasks(self) -> None:
        records = [
            (t.goal, t.step_limit, slot, self._first[t.problem], t.active, False)
            for t, slot in zip(self._tasks, self._slots, strict=True)
        ]
        self._device.write(self.values["tasks"], np.array(records, record("Task")))

    def _launch_on_levels(self, kernel: str, levels: Sequence[Level]) -> None:
        self._paired = False
        records = [(self._first[level.problem], *level[1:]) for level in levels]
        self._device.write(self.values["levels"], np.array(records, record("Level")))
        threads = _threads_for(max(level.outer for level in levels), 1024)
        self._bind(kernel, (len(levels), 1), threads)()

    def _pair_up(
        self, problems: list[int], begins: list[int], counts: list[int], columns: list[int]
    ) -> RectangleBounds:
        """Prepare an update of these stretches of the order, by up to so many columns."""
        if not self._halves:
            return RectangleBounds.within(counts, columns)
        halves, firsts = ([each[p] for p in problems] for each in (self._halves, self._first))
        fields = np.add(firsts, begins), counts, np.add(firsts, halves), halves
        stretches = np.array(list(zip(*fields, strict=True)), record("Stretch"))
        self._device.write(self.values["stretches"], stretches)
        self._bind("pair_up", (len(problems), 1), _threads_for(max(counts), 1024))()
        rectangles = RectangleBounds.within(list(map(min, counts, halves)), columns)
        return rectangles._replace(
            targets=sum(counts) // 2
        )  # the fewest, which must still fill the card

    def _of_rounds(self) -> Values:
        """The kernel's values among the active variables."""
        return self._kernel_values

    def _step(self, name: str, bind: Callable[[], list[Launch]]) -> None:
        if (key := (name, self._sweep, self._has_swept)) not in self._launches:
            self._launches[key] = bind()
        run(self._launches[key])

    def _blocks(self) -> tuple[dict[str, Any], RectangleBounds]:
        """What the first three steps work on: the tasks, or in a sweep their stretches."""
        if self._sweep and self._sweeper:
            return self._sweeper.of_blocks(self.values), self._sweep[0]
        return self.values, self._rectangles

    def _bind_select(self) -> list[Launch]:
        (values, blocks), launches = self._blocks(), []
        if self._sweep and self._sweeper:
            launches.append(self._sweeper.bind_tour(self.values, self._parts))
        if blocks.most_targets > (q := values["q"]):
            grid = (warp_grid(q // 2 if self._sweep else q // 4), blocks.n_rectangles)
            launches.append(self._device.bind("nominate", grid, THREADS, values))
        return launches

    def _bind_gram(self) -> list[Launch]:
        values, blocks = self._blocks()
        return [self._of_rounds().gram(values, blocks.n_rectangles, blocks.most_columns)]

    def _bind_solve(self) -> list[Launch]:
        values, blocks = self._blocks()
        threads = round_up(-(-blocks.most_columns // SOLVE_ITEMS), WARP)
        values = {**values, **self._of_rounds().solver_arguments(self._update_bounds())}
        values |= (IN_A_CYCLE if self._has_swept else ORDINARY)._asdict()
        variant, shared_bytes = Variant(self._kernel_values.real), threads * SOLVE_ITEMS * BOX_BYTES
        grid = (blocks.n_rectangles, 1)
        return [self._device.bind("solve", grid, threads, values, variant, shared_bytes)]

    def _update_bounds(self) -> RectangleBounds:
        """Return bounds on the round's update, which count regression's two variables of a row
        twice.
        """
        return self._sweep[1] if self._sweep else self._rectangles

    def _bind_update(self) -> list[Launch]:
        bounds = self._update_bounds()
        rectangles = self._updates._replace(
            columns=bounds.columns, most_columns=bounds.most_columns
        )
        update = self._of_rounds().update(self.values, rectangles, claims=bounds)
        if not (self._sweep and (sweeper := self._sweeper)):
            return update
        join = sweeper.bind_join(self.values, self._parts)
        return [sweeper.bind_merge(self.values), *update, *join]

    def _bind(self, kernel: str, grid: tuple[int, int], threads: int) -> Launch:
        variant = Variant(self._kernel_values.real)
        return self._device.bind(kernel, grid, threads, self.values, variant)
