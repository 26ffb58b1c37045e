"""The steps of a round on a GPU, for a wave of problems that advance together.

The state goes up once and comes down once. In between, only a few numbers a problem cross the bus.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpusvm.backends.cuda.device import Device
from gpusvm.backends.cuda.points import Points
from gpusvm.backends.cuda.programs import TILE, TILE_THREADS, WARP, record
from gpusvm.backends.cuda.update import jobs_end_to_end, run_jobs, weights_per_job
from gpusvm.backends.protocol import Level, Report, Task
from gpusvm.core.arrays import Array, joined_ranges, offsets_of, round_up
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import State

BYTES_PER_VARIABLE = 80  # the arrays below, rounded up
_SCAN_THREADS = 256
_ITEMS_PER_THREAD = 4  # of a scan, before it takes more threads


def _threads_for(items: int, most: int) -> int:
    return min(round_up(-(-items // _ITEMS_PER_THREAD), WARP), most)


class CudaWorkspace:
    rounds_per_report = 4

    def __init__(
        self, device: Device, kernel: Kernel, points: Points, state: State, problems: Array, q: int
    ) -> None:
        self._device, self._state, self._problems, self._q = device, state, problems, q
        self._points, real = points, points.variant.real
        batch, slots = state.batch, len(problems)
        sizes = batch.sizes[problems]
        self._variables = picked = joined_ranges(batch.offsets[problems], sizes)
        self._slot = {problem: slot for slot, problem in enumerate(problems.tolist())}
        firsts, n = offsets_of(sizes)[:-1], len(picked)
        self._first = dict(zip(self._slot, firsts.tolist(), strict=True))
        self._parts = min(
            -(-int(sizes.max()) // (_SCAN_THREADS * _ITEMS_PER_THREAD)), _SCAN_THREADS
        )

        progress = np.zeros(slots, record("Progress"))
        progress["steps"] = state.steps[problems]
        progress["support"] = np.add.reduceat(state.beta[picked] != 0, firsts, dtype=np.int32)
        given = {
            "rows": batch.rows[picked],
            "lower": batch.lower[picked],
            "upper": batch.upper[picked],
            "group": batch.group[picked],
            "beta": state.beta[picked],
            "f": state.f[picked],
            "order": np.arange(n, dtype=np.int32),
            "held": np.zeros(n, np.bool_),
            "kept": np.full(slots * q // 2, -1, np.int32),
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
            "nominees": (slots * q // 2, np.int32),
            "members": (slots * q, np.int32),
            "blocks": (slots * q * q, real),
            "extremes": (slots * batch.n_groups * self._parts, record("Candidate")),
            "tasks": (slots, record("Task")),
            "levels": (slots, record("Level")),
            "jobs": (slots, record("Job")),
            "w": (slots * weights_per_job(kernel, points), np.float64),
        }
        # Everything that a kernel can ask for, by the name of its parameter.
        self.values: dict[str, Any] = {
            **{name: device.upload(array) for name, array in given.items()},
            **{name: device.empty(*shape) for name, shape in blank.items()},
            **points._asdict(),
            "kernel": kernel,
            "n_groups": batch.n_groups,
            "q": q,
        }
        unapplied = state.unapplied[picked]
        if unapplied.any():
            moved = np.flatnonzero(unapplied)
            jobs = jobs_end_to_end(sizes, np.add.reduceat(unapplied != 0, firsts, dtype=np.int32))
            device.write(self.values["jobs"], jobs)
            device.write(self.values["changed"], given["rows"][moved])
            device.write(self.values["delta"], unapplied[moved].astype(real))
            run_jobs(device, points, self.values, slots, int(sizes.max()))

    def working_set_size(self, active: int) -> int:
        return self._q

    def assign(self, tasks: Sequence[Task]) -> None:
        self._n_tasks, self._most_active = len(tasks), max(task.active for task in tasks)
        slot, first = self._slot, self._first
        records = [
            (t.goal, t.step_limit, slot[t.problem], first[t.problem], t.active) for t in tasks
        ]
        self._device.write(self.values["tasks"], np.array(records, record("Task")))

    def select(self) -> None:
        if self._most_active > self._q:
            segments = self._q // 4
            stripes = self._most_active * self.values["n_groups"] // segments
            self._launch(
                "nominate", (segments, self._n_tasks), _threads_for(stripes, _SCAN_THREADS)
            )
        self._launch("assemble", (self._n_tasks, 1), self._q)

    def gram(self) -> None:
        self._launch("gram", ((-(-self._q // TILE)) ** 2, self._n_tasks), TILE_THREADS)

    def solve(self) -> None:
        self._launch("solve", (self._n_tasks, 1), self._q)

    def update(self) -> None:
        run_jobs(self._device, self._points, self.values, self._n_tasks, self._most_active)

    def report(self) -> list[Report]:
        threads = (
            _SCAN_THREADS if self._parts > 1 else _threads_for(self._most_active, _SCAN_THREADS)
        )
        self._launch("find_extremes", (self._parts, self._n_tasks), threads)
        self._launch("count_bands", (self._parts, self._n_tasks), threads)
        reports = self._device.download(self.values["reports"], self._n_tasks)
        columns = (reports[field].tolist() for field in ("gap", "magnitude", "steps", "support"))
        return list(map(Report, *columns, reports["counts"].cumsum(axis=1)))

    def shrink(self, levels: Sequence[Level]) -> None:
        self._launch_on_levels("shrink", levels)

    def widen(self, levels: Sequence[Level]) -> None:
        self._launch_on_levels("list_net_change", levels)
        left_out = max(level.outer - level.inner for level in levels)
        run_jobs(self._device, self._points, self.values, len(levels), left_out)

    def finish(self) -> None:
        state, download = self._state, self._device.download
        state.beta[self._variables] = download(self.values["beta"])
        state.f[self._variables] = download(self.values["f"])
        state.unapplied[self._variables] = 0
        state.steps[self._problems] = download(self.values["progress"])["steps"]

    def _launch_on_levels(self, kernel: str, levels: Sequence[Level]) -> None:
        records = [(self._first[level.problem], *level[1:]) for level in levels]
        self._device.write(self.values["levels"], np.array(records, record("Level")))
        threads = _threads_for(max(level.outer for level in levels), 1024)
        self._launch(kernel, (len(levels), 1), threads)

    def _launch(self, kernel: str, grid: tuple[int, int], threads: int) -> None:
        self._device.launch(kernel, grid, threads, self.values, self._points.variant)
