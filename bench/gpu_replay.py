"""A device that follows a real job through the CUDA backend's host code, and counts its work.

Every launch, copy and allocation is the product's own. Most kernels run on the emulator. Those that
it is too slow for are done by the CPU backend's loops, on the same buffers.
"""

import weakref
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpusvm.backends.cpu.evaluator import CpuEvaluator
from gpusvm.backends.cpu.loops.points import Points, mostly_zero, prepare
from gpusvm.backends.cpu.loops.selection import Variables, extremes, nominate
from gpusvm.backends.cpu.loops.simd import aligned_empty
from gpusvm.backends.cpu.loops.smo import SIDE_ARRAYS, solve_block
from gpusvm.backends.cpu.values import KernelValues
from gpusvm.backends.cuda.programs import Program, Variant, find_kernel
from gpusvm.backends.cuda.tuning import CHUNK, WARP, Card
from gpusvm.backends.cuda.values import STORED_TILE
from gpusvm.backends.protocol import BLOCK_STEPS_PER_VARIABLE
from gpusvm.core.arrays import Array, round_up
from gpusvm.core.data import Matrix, as_dense
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel
from gpusvm.core.readout import PLAIN
from tests.emulator.device import EmulatedDevice, Memory

_STEPS = {
    **dict.fromkeys(("nominate", "take_tour"), "select"),
    **dict.fromkeys(("merge_changes", "measure_step", "cut_step"), "join"),
    **dict.fromkeys(("list_near", "restore_order"), "update"),
    **dict.fromkeys(("gram", "gather_block"), "gram"),
    "solve": "solve",
    **dict.fromkeys(
        ("update", "update_stored", "store_rows", "claim_rows", "add_slices"), "update"
    ),
    **dict.fromkeys(("find_extremes", "count_bands", "shrink", "list_net_change"), "report"),
    **dict.fromkeys(("predict", "sum_decisions"), "predict"),
    **dict.fromkeys(("vote", "couple", "logistic_sums"), "votes and probabilities"),
}
_BYTES_PER_SCANNED_VARIABLE = 38


class Work(NamedTuple):
    """Of one launch, copy or allocation."""

    step: str
    kernel: str = ""
    blocks: int = 0  # that have something to do
    precision: str = "float64"  # or "float32" or "tensor"
    values: int = 0  # kernel values that are computed
    values_read: int = 0  # from stored rows
    multiply_adds: float = 0
    n_bytes: int = 0
    pair_steps: int = 0
    longest_chain: int = 0  # of pair steps, in any one block
    waits: int = 0


class ReplayDevice(EmulatedDevice):
    """After ``play_back``, it does no work, and answers each download as it did the first time."""

    def __init__(self, card: Card) -> None:
        super().__init__(capacity=card.memory_bytes, card=card)
        self.works: list[Work] = []
        self._downloads: list[Array] = []
        self._near_values: list[int] = []  # of each rectangle of the update that is to come
        self._recording: Iterator[Array] | None = None
        # By a buffer of points, of a matrix or of blocks: the points that its values come from.
        self._points: weakref.WeakKeyDictionary[Memory, Any] = weakref.WeakKeyDictionary()

    def record(self) -> None:
        self.works, self._downloads, self._recording = [], [], None

    def play_back(self) -> None:
        self.log.clear()
        self._recording = iter(self._downloads)

    def _copy_in(self, memory: Memory, array: Array, fresh: bool) -> None:
        if self._recording is None:
            self.works.append(Work("copies", n_bytes=array.nbytes))
            super()._copy_in(memory, array, fresh)

    def _copy_out(self, memory: Memory, array: Array) -> None:
        if self._recording is not None:
            array[:] = next(self._recording)
            return
        super()._copy_out(memory, array)
        self._downloads.append(array.copy())
        self.works.append(Work("copies", n_bytes=array.nbytes, waits=1))

    def _run(
        self,
        program: Program,
        kernel: str,
        grid: Any,
        threads: int,
        shared: int,
        args: Sequence[Any],
    ) -> None:
        if self._recording is not None:
            return
        variant, parameters = program.variant, find_kernel(kernel, program.variant)[1].parameters
        given = SimpleNamespace(variant=variant, grid=grid, memory={})
        for (name, dtype, is_pointer), arg in zip(parameters, args, strict=True):
            given.memory[name] = arg
            value = arg._bytes.view(dtype) if isinstance(arg, Memory) else None
            setattr(given, name, value if is_pointer else arg[0])
        figures: dict[str, Any] = {"blocks": grid[0] * grid[1]}
        if on_the_cpu := getattr(self, f"_{kernel}", None):
            figures |= {"precision": _precision(variant), **on_the_cpu(given)}
        else:
            super()._run(program, kernel, grid, threads, shared, args)
            figures |= _light_work(kernel, given)
        self.works.append(Work(_STEPS.get(kernel, "prepare"), kernel, **figures))

    def _nominate(self, given: Any) -> dict[str, Any]:
        q, scanned = int(given.q), 0
        for task in given.tasks[: given.grid[1]]:
            if not task["settled"] and task["active"] > q:
                active, seed = given.order[task["first"] :][: task["active"]], given.progress
                nominees = given.members[task["slot"] * q :][
                    0 if given.held is None else q // 2 : q
                ]
                held = np.zeros(len(given.f), np.bool_) if given.held is None else given.held
                seed, best = int(seed[task["slot"]]["steps"]), np.empty(len(nominees))
                nominate(_variables(given), active, held, seed, best, nominees)
                scanned += len(active)
        return {"n_bytes": _BYTES_PER_SCANNED_VARIABLE * scanned}

    def _gram(self, given: Any, source: str = "values") -> dict[str, Any]:
        """The blocks themselves are left to ``_solve``, since a wave's would fill the host."""
        values = KernelValues(_kernel(given), self._points_of(given, source))
        self._points[given.memory["blocks"]] = values
        tasks = given.tasks[: given.grid[1]]
        sides = np.minimum(tasks["active"], given.q)[~tasks["settled"]].astype(np.int64)
        entries, itemsize = int(sides @ sides), values.dtype.itemsize
        if source == "matrix":
            return {"values_read": entries, "n_bytes": 2 * entries * itemsize}
        return {**_computed(given, entries // 2), "n_bytes": entries * itemsize}

    def _gather_block(self, given: Any) -> dict[str, Any]:
        return self._gram(given, "matrix")

    def _solve(self, given: Any) -> dict[str, Any]:
        values, variables, q = self._points[given.memory["blocks"]], _variables(given), int(given.q)
        side, steps = round_up(q, values.lanes), [0]
        block, side_arrays = (
            aligned_empty(side * each, values.dtype) for each in (side, SIDE_ARRAYS)
        )
        for k, task in enumerate(given.tasks[: given.grid[0]]):
            given.rectangles[k] = 0, 0, 0, 0
            if task["settled"]:
                continue
            goal, step_limit, slot, first, active, _ = task.tolist()
            line, progress, whole = given.members[slot * q :][:q], given.progress[slot], active <= q
            members = given.order[first:][:active] if whole else line[line >= 0]
            ends = [extremes(variables, members, g) for g in range(variables.n_groups)]
            allowed = min(step_limit - progress["steps"], BLOCK_STEPS_PER_VARIABLE * min(active, q))
            allowed, before = min(allowed, given.most_steps), given.beta[members]
            task["settled"] = allowed <= 0 or not max(high - low for low, high in ends) > goal
            if not task["settled"]:
                values.store_square(given.rows[members], block)
                alone = whole and given.held is not None
                limits = goal, 0.0 if alone else float(given.reduction), int(allowed)
                steps.append(solve_block(block, side_arrays, variables, members, *limits, None))
                progress["steps"] += steps[-1]
            change = given.beta[members] - before
            moved = np.flatnonzero(change)
            progress["support"] += np.count_nonzero(given.beta[members]) - np.count_nonzero(before)
            given.changed[first:][: len(moved)] = given.rows[members[moved]]
            given.delta[first:][: len(moved)] = change[moved]
            given.rectangles[k] = first, active, first, len(moved)
            if given.capacity:
                _claim(given, given.rows[members[moved]])
            if given.held is None:
                continue
            kept, fresh = line[: q // 2], np.full(q // 2, -1) if whole else line[q // 2 :]
            given.held[kept[kept >= 0]], given.held[fresh[fresh >= 0]] = False, True
            kept[:] = fresh
        return {"blocks": len(steps) - 1, "pair_steps": sum(steps), "longest_chain": max(steps)}

    def _update(self, given: Any, source: str = "values") -> dict[str, Any]:
        """It adds to f itself, however many slices there are."""
        values = KernelValues(_kernel(given), self._points_of(given, source))
        tile, count, blocks = given.variant.tile if source == "values" else STORED_TILE, 0, 0
        for k, (first, n_targets, left, n_columns) in enumerate(
            given.rectangles[: given.grid[1]].tolist()
        ):
            if not n_targets or not n_columns:
                continue
            paired = given.followers is not None
            own = slice(first, first + (given.n_leaders[k] if paired else n_targets))
            targets, columns = given.order[own], slice(left, left + n_columns)
            terms = given.changed[columns], given.delta[columns]
            if given.memory.get("column_values", given.memory[source]) is given.memory[source]:
                change = values.multiply(given.rows[targets], *terms)
            else:
                change = _product_with_visitors(given, given.rows[targets], *terms)
            given.f[targets] += change
            if paired:
                followers = given.followers[own]
                given.f[followers[followers >= 0]] += change[followers >= 0]
            if getattr(given, "granules", None) is None:
                count += len(targets) * n_columns
            else:
                count += self._near_values.pop(0)
            blocks += -(-len(targets) // tile.rows) * min(
                given.slices, -(-n_columns // tile.columns)
            )
        if source == "matrix":
            return {
                "blocks": blocks,
                "values_read": count,
                "n_bytes": count * values.dtype.itemsize,
            }
        return {"blocks": blocks, **_computed(given, count)}

    def _list_near(self, given: Any) -> dict[str, Any]:
        """It only counts, since the values that are skipped would change nothing."""
        bits = np.unpackbits(given.near.view(np.uint8), bitorder="little").view(np.bool_)
        near, size, pairs = bits.reshape(-1, 32 * given.words), 1 << int(given.granule_bits), 0
        for k, rectangle in enumerate(given.rectangles[: given.grid[1]]):
            if rectangle["n_targets"] and rectangle["n_columns"]:
                count = rectangle["n_targets"] if given.followers is None else given.n_leaders[k]
                down = given.places[given.rows[given.order[rectangle["targets"] :][:count]]]
                along = given.places[
                    given.changed[rectangle["columns"] :][: rectangle["n_columns"]]
                ]
                tops, lefts = np.arange(0, count, given.height), np.arange(0, len(along), size)
                reached = np.logical_or.reduceat(near[down], tops)
                listed = np.logical_or.reduceat(reached[:, along], lefts, axis=1)
                listed[:, -1] = True
                heights, widths = np.diff(tops, append=count), np.diff(lefts, append=len(along))
                self._near_values.append(int(heights @ listed @ widths))
                pairs += len(tops) * len(along)
        return {"n_bytes": 6 * pairs}

    def _find_cells(self, given: Any) -> dict[str, Any]:
        X, n_cells = _matrix(given), int(given.n_cells)
        rows = _matrix(given, "row_")[slice(None) if given.picks is None else given.picks]
        products = as_dense(rows @ X[given.landmarks].T)
        nearness = (2 * products - given.norms[given.landmarks]).astype(np.float32)
        cells, keys = given.nearest.view(np.uint32).reshape(-1, 2).T
        if given.leads is None:
            bits = nearness.max(axis=1).view(np.uint32)
            cells[:], keys[:] = (
                ~nearness.argmax(axis=1),
                np.where(bits >> 31, ~bits, bits | 1 << 31),
            )
        else:
            leads, order = given.leads.view(np.float32).reshape(n_cells, -1), np.argsort(~cells)
            own, firsts = np.unique(~cells[order], return_index=True)
            tops = np.where(keys >> 31, keys ^ 1 << 31, ~keys).view(np.float32)
            leads[own] = np.minimum.reduceat(np.maximum(tops[:, None] - nearness, 0)[order], firsts)
        return _computed(given, rows.shape[0] * n_cells)

    def _update_stored(self, given: Any) -> dict[str, Any]:
        if given.capacity:
            given.ring["filled"], given.ring["round"] = (
                given.ring["issued"],
                given.ring["round"] + 1,
            )
        return self._update(given, "matrix")

    def _add_slices(self, given: Any) -> dict[str, Any]:
        return {"n_bytes": 8 * int(given.slices) * int(given.slice_pitch) * given.grid[1]}

    def _store_rows(self, given: Any) -> dict[str, Any]:
        self._points[given.memory["matrix"]] = self._points_of(given)
        new = int(given.ring["issued"][0]) - int(given.ring["filled"][0])
        count, slices = (
            new * int(given.n_rows),
            min(given.grid[1], -(-new // given.variant.tile.columns)),
        )
        n_bytes = count * given.norms.itemsize
        return {"blocks": given.grid[0] * slices, **_computed(given, count), "n_bytes": n_bytes}

    def _predict(self, given: Any) -> dict[str, Any]:
        tile, runs = given.variant.tile, np.diff(given.term_starts)
        tiles = np.repeat(np.arange(len(given.block_starts) - 1), np.diff(given.block_starts))
        vectors = np.repeat(tiles, runs) * tile.columns + given.slots
        terms = vectors, np.repeat(given.outputs, runs), given.weights.astype(np.float64)
        factors = None if given.error_factors is None else given.error_factors.reshape(-1, 2)
        model = Expansion(
            _kernel(given), _matrix(given), int(given.n_outputs), *terms, None, factors
        )
        rows = _matrix(given, "row_")[slice(None) if given.order is None else given.order]
        reading = CpuEvaluator(model, given.variant.real).read(rows, PLAIN)
        out = given.out.reshape(given.grid[1], -1, given.n_rows)
        out[0, :-1], out[0, -1], out[1:] = reading.result.T, reading.squared_errors, 0
        all_tiles = given.grid[0] * (len(given.block_starts) - 1)
        visited = int(given.n_rows) * (1 if given.order is None else len(given.tiles) / all_tiles)
        n_bytes = int(16 * len(runs) * visited)  # each run reads and writes its output for each row
        return {**_computed(given, int(visited * int(given.n_vectors))), "n_bytes": n_bytes}

    def _points_of(self, given: Any, source: str = "values") -> Points:
        if (memory := given.memory[source]) not in self._points:
            X = _matrix(given)
            rows, origin = np.arange(X.shape[0], dtype=np.int32), np.zeros(X.shape[1])
            is_sparse = mostly_zero(X, origin, _kernel(given).by_differences)
            term = _kernel(given).term
            self._points[memory] = prepare(X, rows, origin, given.variant.real, is_sparse, term)
        return self._points[memory]


def _precision(variant: Variant) -> str:
    return "tensor" if variant.layout == "SPLIT" else np.dtype(variant.real).name


def _kernel(given: Any) -> Kernel:
    return Kernel(*given.kernel[list(Kernel._fields)].tolist())


def _variables(given: Any) -> Variables:
    arrays = given.order, given.beta, given.f, given.lower, given.upper, given.group, given.f
    return Variables(*arrays, int(given.n_groups))


def _matrix(given: Any, side: str = "") -> Matrix:
    """The rows that some points hold."""
    values, width = getattr(given, f"{side}values"), int(given.n_features)
    if given.variant.layout == "DENSE":
        return values.reshape(-1, width)
    if given.variant.layout == "SPARSE":
        features, starts = getattr(given, f"{side}features"), getattr(given, f"{side}starts")
        return sparse.csr_array((values, features, starts), (len(starts) - 1, width))
    scales = getattr(given, f"{side}scales")
    parts = 1 if getattr(given, "high_only", False) else 2
    halves = values.view(np.float16).reshape(len(scales), -1, parts, CHUNK)
    return (
        halves.sum(axis=2, dtype=np.float32).reshape(len(scales), -1)[:, :width] * scales[:, None]
    )


def _product_with_visitors(given: Any, rows: Array, columns: Array, weights: Array) -> Array:
    """The columns are another worker's rows."""
    terms = columns, np.zeros_like(columns), weights.astype(np.float64)
    model = Expansion(_kernel(given), _matrix(given, "column_"), 1, *terms)
    return CpuEvaluator(model, given.variant.real).read(_matrix(given)[rows], PLAIN).result[:, 0]


def _computed(given: Any, count: int) -> dict[str, Any]:
    layout, width = given.variant.layout, int(given.n_features)
    if layout == "SPARSE":
        return {"values": count, "multiply_adds": count * len(given.values) / len(given.norms)}
    if getattr(given, "high_only", False):  # one product of halves, where the rates count three
        return {"values": count, "multiply_adds": count * round_up(width, 2 * CHUNK) / 3}
    return {
        "values": count,
        "multiply_adds": count * round_up(width, CHUNK if layout == "SPLIT" else 4),
    }


def _claim(given: Any, rows: Array) -> None:
    """As in cache.cuh."""
    ring = given.ring[0]
    rows = np.unique(rows[given.claimed[rows] != ring["round"]])
    given.claimed[rows] = ring["round"]
    rows = rows[given.tickets[rows] < max(ring["filled"] + given.reserve - given.capacity, 0)]
    given.tickets[rows] = int(ring["issued"]) + np.arange(len(rows))
    given.owners[given.tickets[rows] % given.capacity] = rows
    ring["issued"] += len(rows)


def _light_work(kernel: str, given: Any) -> dict[str, Any]:
    """Of a kernel that is bound by memory: about one pass over the arrays that it works on."""
    if kernel in ("merge_changes", "restore_order"):
        return {}
    if kernel in ("find_extremes", "count_bands", "take_tour", "measure_step", "cut_step"):
        scanned = int(given.tasks[: given.grid[1]]["active"].sum())
        return {"n_bytes": _BYTES_PER_SCANNED_VARIABLE * scanned}
    if kernel in ("shrink", "list_net_change"):
        return {"n_bytes": 24 * int(given.levels[: given.grid[0]]["outer"].sum())}
    buffers = [each for each in given.memory.values() if isinstance(each, Memory)]
    figures = {"n_bytes": sum(each.n_bytes for each in buffers)}
    if kernel == "couple":
        n_classes = int(given.n_classes)
        figures["multiply_adds"] = int(given.n_rows) * n_classes**2 * round_up(n_classes, WARP) // 2
    return figures
