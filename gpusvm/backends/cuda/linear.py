"""The passes of the linear models' solver on a GPU, for a wave of problems at once.

Only vectors as long as w cross the bus.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.cuda.device import Device
from gpusvm.backends.cuda.points import THREADS, PlacedRows, warp_grid
from gpusvm.backends.cuda.programs import record
from gpusvm.backends.cuda.tuning import WARP
from gpusvm.backends.cuda.values import bind_sum_rows
from gpusvm.backends.protocol import LINE_REDUCTION, LINE_STEPS, LineSearch, Solving
from gpusvm.core.arrays import Array, round_up
from gpusvm.core.data import Matrix
from gpusvm.core.loss import Loss

_LARGEST_MATRIX = 512
_ROWS_PER_PART = 256  # sums over rows are cut into parts, which are then added in order
_MOST_PARTS = 1000
_MOST_PARTIAL_SUMS = 1 << 24
_MOST_BLOCKS = 512
_MOST_SLOTS = 64
_BYTES_PER_ROW = 72  # of each problem of a wave
_LINE_STEPS_PER_WAIT = 5  # nearly every search needs fewer

# The call that comes first here is served first, which keeps the problems at the same Newton step.
_ORDER = ("anchor", "advance", "curvature_matrix", "curvature_times", "search")


class _Call(NamedTuple):
    name: str
    rows: "CudaResiduals"
    loss: Loss = Loss(False, False)
    step: float = 1.0
    line: LineSearch = LineSearch(0.0, 0.0, 0.0)
    vector: Array | None = None


class CudaResiduals:
    """Its methods only describe their calls. The wave makes them."""

    def __init__(self, design: "CudaDesign", targets: Array, costs: Array) -> None:
        self.targets, self.costs = targets, costs
        self.forms_matrix, self._width = design.forms_matrix, design.width

    def head_start(self, loss: Loss, tol: float, max_passes: int) -> tuple[Array, int, bool]:
        return np.zeros(self._width), 0, False  # row-by-row methods leave a GPU idle

    def search(self, direction: Array, loss: Loss, line: LineSearch) -> _Call:
        return _Call("search", self, loss, line=line, vector=direction)

    def advance(self, step: float, loss: Loss) -> _Call:
        return _Call("advance", self, loss, step)

    def anchor(self) -> _Call:
        return _Call("anchor", self)

    def curvature_times(self, vector: Array) -> _Call:
        return _Call("curvature_times", self, vector=vector)

    def curvature_matrix(self) -> _Call:
        return _Call("curvature_matrix", self)


class CudaDesign:
    def __init__(self, device: Device, X: Matrix, bias: float) -> None:
        self.device, self.bias, self.n_rows, self.width = device, bias, X.shape[0], X.shape[1] + 1
        self.points = PlacedRows(device, X).prepare(np.zeros(X.shape[1]), np.float64)
        self.forms_matrix = self.points.layout == "DENSE" and self.width <= _LARGEST_MATRIX
        self.longest = self.width**2 if self.forms_matrix else self.width  # of the sums over rows

    def residuals(self, targets: Array, costs: Array) -> CudaResiduals:
        return CudaResiduals(self, targets, costs)

    def run_each(self, solve: Callable[[int], Solving], count: int) -> None:
        n, longest = self.n_rows, self.longest
        slots = max(min(count, _MOST_SLOTS, _MOST_PARTIAL_SUMS // longest, 2**30 // n), 1)
        # The parts decide the bits, so they must not depend on how much memory is free.
        most_parts = min(n // _ROWS_PER_PART, _MOST_PARTS, _MOST_PARTIAL_SUMS // (slots * longest))
        n_parts = max(most_parts, 1)
        each = _BYTES_PER_ROW * n + 8 * (n_parts + 2) * longest
        slots = max(min(slots, self.device.free_bytes() // 2 // each), 1)
        for first in range(0, count, slots):
            self._run_wave(map(solve, range(first, min(first + slots, count))), n_parts)

    def _run_wave(self, problems: Iterable[Solving], n_parts: int) -> None:
        waiting = {solving: next(solving) for solving in problems}
        wave = _Wave(self, [call.rows for call in waiting.values()], n_parts)
        while waiting:
            name = min((call.name for call in waiting.values()), key=_ORDER.index)
            served = {
                each: waiting.pop(each) for each in list(waiting) if waiting[each].name == name
            }
            for solving, result in zip(served, wave.serve(list(served.values())), strict=True):
                with suppress(StopIteration):
                    waiting[solving] = solving.send(result)


class _Wave:
    """The per-row state of some problems. See residuals.cu."""

    def __init__(self, design: CudaDesign, problems: Sequence[CudaResiduals], n_parts: int) -> None:
        self._design, self._device = design, design.device
        device, n, slots = design.device, design.n_rows, len(problems)
        self._first = {rows: slot * n for slot, rows in enumerate(problems)}
        self._part_edges = np.arange(n_parts + 1) * n // n_parts
        self._blocks = min(-(-n // (4 * THREADS)), _MOST_BLOCKS)
        n_warps = self._blocks * THREADS // WARP
        given = {
            "targets": np.concatenate([each.targets for each in problems]),
            "costs": np.concatenate([each.costs for each in problems]),
            "order": np.arange(slots * n, dtype=np.int32),
            "rows": np.tile(np.arange(n, dtype=np.int32), slots),
            **dict.fromkeys(("z", "direction", "anchors"), np.zeros(slots * n)),
        }
        sizes = dict.fromkeys(("beta", "pull", "curvature"), n)
        sizes |= {"vectors": design.width, "sums": 4 * n_warps}
        sizes |= {"parts": n_parts * design.longest, "total": design.longest}
        device.reserve(
            sum(each.nbytes for each in given.values()) + 8 * slots * sum(sizes.values())
        )
        self._values: dict[str, Any] = {
            **design.points._asdict(),
            **{name: device.upload(array) for name, array in given.items()},
            **{name: device.empty(slots * size, np.float64) for name, size in sizes.items()},
            "calls": device.empty(slots, record("LinearCall")),
            "whole_rectangles": device.empty(slots, record("Rectangle")),
            "rectangles": device.empty(slots * n_parts, record("Rectangle")),
            "n_parts": n_parts,
            "n_rows": n,
            "n_warps": n_warps,
            "bias": design.bias,
            "exactly": False,
            "reduction": LINE_REDUCTION,
        }
        self._firsts: list[int] = []  # of the calls that the rectangles describe

    def serve(self, calls: Sequence[_Call]) -> Sequence[Any]:
        """The results of calls that have one name."""
        firsts = [self._first[call.rows] for call in calls]
        if firsts != self._firsts:
            self._list_rectangles(firsts)
        records = [
            (loss.epsilon, loss.width, step, *line, 0.0, np.inf, first, *loss[:2], False)
            for (_, _, loss, step, line, _), first in zip(calls, firsts, strict=True)
        ]
        self._device.write(self._values["calls"], np.array(records, record("LinearCall")))
        return getattr(self, f"_{calls[0].name}")(calls)

    def _search(self, calls: Sequence[_Call]) -> list[float]:
        device, values, count = self._device, {**self._values, "moves": False}, len(calls)
        self._project(calls, "direction")
        look = device.bind("respond", (self._blocks, count), THREADS, values)
        narrow = device.bind("narrow", (1, count), WARP, values)
        for _ in range(LINE_STEPS // _LINE_STEPS_PER_WAIT):
            for _ in range(_LINE_STEPS_PER_WAIT):
                look()
                narrow()
            found = device.download(values["calls"], count)
            if found["settled"].all():
                break
        return np.where(found["settled"], found["step"], found["low"]).tolist()

    def _advance(self, calls: Sequence[_Call]) -> list[tuple[Array, float, float]]:
        self._launch("respond", self._blocks, moves=True)
        pulls, size = self._sums_of_pulls(), len(calls) * self._values["n_warps"] * 4
        sums = self._device.download(self._values["sums"], size).reshape(len(calls), -1, 4)
        return list(zip(pulls, *sums.sum(axis=1).T[2:].tolist(), strict=True))

    def _anchor(self, calls: Sequence[_Call]) -> list[None]:
        self._weigh("beta", None, "anchors")
        return [None] * len(calls)

    def _curvature_times(self, calls: Sequence[_Call]) -> list[Array]:
        self._project(calls, "pull")
        self._weigh("pull", "curvature", "pull")
        return list(self._sums_of_pulls())

    def _curvature_matrix(self, calls: Sequence[_Call]) -> list[Array]:
        width, values = self._design.width, self._values
        grid, threads = (width, len(calls) * values["n_parts"]), min(round_up(width, WARP), THREADS)
        self._device.launch("sum_outer_products", grid, threads, values)
        return list(self._totals(width * width).reshape(-1, width, width))

    def _list_rectangles(self, firsts: list[int]) -> None:
        """Describe each call as one rectangle with all its rows as targets, and one for each part
        of its rows as columns.
        """
        self._firsts, edges = firsts, self._part_edges
        whole, parts = (
            np.zeros((len(firsts), k), record("Rectangle")) for k in (1, len(edges) - 1)
        )
        starts = np.array(firsts)[:, None]
        whole["targets"], whole["n_targets"] = starts, self._design.n_rows
        parts["columns"], parts["n_columns"] = starts + edges[:-1], np.diff(edges)
        self._device.write(self._values["whole_rectangles"], whole)
        self._device.write(self._values["rectangles"], parts)

    def _project(self, calls: Sequence[_Call], into: str) -> None:
        values = self._values
        self._device.write(values["vectors"], np.array([call.vector for call in calls]))
        renamed = {
            "rectangles": values["whole_rectangles"],
            "w": values["vectors"],
            "f": values[into],
        }
        self._launch("project", warp_grid(values["n_rows"]), **renamed, adds=False)

    def _weigh(self, given: str, factors: str | None, out: str) -> None:
        values = self._values
        renamed = {
            "given": values[given],
            "factors": factors and values[factors],
            "out": values[out],
        }
        self._launch("weigh", -(-values["n_rows"] // THREADS), **renamed)

    def _sums_of_pulls(self) -> Array:
        values, n_rectangles = self._values, len(self._firsts) * self._values["n_parts"]
        renamed = {"changed": values["rows"], "delta": values["pull"], "w": values["parts"]}
        bind_sum_rows(self._device, self._design.points, {**values, **renamed}, n_rectangles)()
        return self._totals(self._design.width)

    def _totals(self, size: int) -> Array:
        self._launch("add_parts", -(-size // THREADS), size=size)
        count = len(self._firsts)
        return self._device.download(self._values["total"], count * size).reshape(count, size)

    def _launch(self, kernel: str, blocks: int, **more: Any) -> None:
        grid, variant = (blocks, len(self._firsts)), self._design.points.variant
        self._device.launch(kernel, grid, THREADS, {**self._values, **more}, variant)
