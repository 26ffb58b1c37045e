"""The CUDA backend's entry points: placing the data, and cutting a batch into waves."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gpusvm.backends.cuda.device import MAX_GRID_Y, Device
from gpusvm.backends.cuda.evaluator import CudaEvaluator
from gpusvm.backends.cuda.points import Points, prepare
from gpusvm.backends.cuda.programs import TILE, TILE_THREADS, WARP, record
from gpusvm.backends.cuda.workspace import BYTES_PER_VARIABLE, CudaWorkspace
from gpusvm.backends.protocol import Product, Workspace, renumbered
from gpusvm.core.arrays import Array, Precision, offsets_of, pieces, round_up
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import State

LARGEST_WORKING_SET = 1024  # a thread for each variable
_SHARE_OF_FREE = 0.5


class CudaBackend:
    def __init__(self, device: Device) -> None:
        self._device, self.name = device, device.name

    def kernel_matrix(self, X: Array, kernel: Kernel, cache_bytes: int | None) -> "CudaMatrix":
        return CudaMatrix(self._device, X, kernel, cache_bytes)

    def evaluator(self, expansion: Expansion, precision: Precision) -> CudaEvaluator:
        return CudaEvaluator(self._device, expansion, precision)


class CudaMatrix:
    def __init__(self, device: Device, X: Array, kernel: Kernel, cache_bytes: int | None) -> None:
        self._device, self._kernel, self._cache_bytes = device, kernel, cache_bytes
        self._data, self._n_rows, self._origin = device.upload(X), len(X), kernel.origin(X)
        self._prepared: Points | None = None

    def points(self, precision: Precision) -> Points:
        """All rows, prepared. One precision is kept at a time."""
        if self._prepared is None or self._prepared.values.dtype != precision:
            self._prepared = None
            picks = np.arange(self._n_rows, dtype=np.int32)
            self._prepared = prepare(self._device, self._data, picks, self._origin, precision)
        return self._prepared

    def norms(self) -> Array:
        return self._device.download(self.points(np.float32).norms)

    def multiply(self, products: Sequence[Product]) -> list[Array]:
        if not any(len(each.rows) for each in products):
            return [np.empty(0) for _ in products]
        needed, products = renumbered(products, self._n_rows)
        points = prepare(self._device, self._data, needed, self._origin, np.float64)
        waves = (products[a : a + MAX_GRID_Y] for a in range(0, len(products), MAX_GRID_Y))
        return [result for wave in waves for result in self._multiply(points, wave)]

    def _multiply(self, points: Points, products: Sequence[Product]) -> list[Array]:
        rows, columns, weights = zip(*products, strict=True)
        jobs = np.empty(len(products), record("Job"))
        jobs["n_targets"], jobs["n_columns"] = list(map(len, rows)), list(map(len, columns))
        starts = offsets_of(jobs["n_targets"])
        jobs["targets"], jobs["columns"] = starts[:-1], offsets_of(jobs["n_columns"])[:-1]
        given = {
            "jobs": jobs,
            "order": np.arange(starts[-1], dtype=np.int32),
            "rows": np.concatenate(rows),
            "changed": np.concatenate(columns),
            "delta": np.concatenate(weights),
            "f": np.zeros(starts[-1]),
        }
        buffers = {name: self._device.upload(array) for name, array in given.items()}
        grid = (max(-(-int(jobs["n_targets"].max()) // TILE), 1), len(jobs))
        values = {**buffers, **points._asdict(), "kernel": self._kernel}
        self._device.launch("update", grid, TILE_THREADS, values, np.float64)
        return np.split(self._device.download(buffers["f"]), starts[1:-1])

    def solve_small(self, state: State, problems: Array, goal: float, step_limits: Array) -> None:
        """Nothing to gain: one round already takes all small problems at once."""

    def in_waves(
        self,
        state: State,
        problems: Array,
        precision: Precision,
        drive: Callable[[Workspace, Array], None],
    ) -> None:
        points, itemsize = self.points(precision), np.dtype(precision).itemsize
        budget = int(self._device.free_bytes() * _SHARE_OF_FREE)
        if self._cache_bytes is not None:
            budget = min(budget, self._cache_bytes)
        sizes = state.batch.sizes[problems]
        fitting = max(math.isqrt(budget // itemsize) // WARP, 1) * WARP
        q = min(LARGEST_WORKING_SET, round_up(int(sizes.max()), WARP), fitting)
        needs = q * q * itemsize + sizes * BYTES_PER_VARIABLE
        for piece in pieces(np.maximum(needs, budget // MAX_GRID_Y + 1), budget):
            wave = problems[piece]
            drive(CudaWorkspace(self._device, self._kernel, points, state, wave, q), wave)
