"""The CUDA backend's entry points: placing the data, and cutting a batch into waves."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gpusvm.backends.cuda.device import MAX_GRID_Y, Device
from gpusvm.backends.cuda.evaluator import CudaEvaluator
from gpusvm.backends.cuda.linear import CudaDesign
from gpusvm.backends.cuda.points import PlacedRows, Points
from gpusvm.backends.cuda.programs import WARP
from gpusvm.backends.cuda.update import jobs_end_to_end, run_jobs, weights_per_job
from gpusvm.backends.cuda.workspace import BYTES_PER_VARIABLE, CudaWorkspace
from gpusvm.backends.protocol import Product, Workspace, renumbered
from gpusvm.core.arrays import Array, Precision, pieces, round_up
from gpusvm.core.data import DeviceArray, Matrix
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import PRECOMPUTED, Kernel
from gpusvm.core.problem import State

LARGEST_WORKING_SET = 1024  # a thread for each variable
_SHARE_OF_FREE = 0.5


class CudaBackend:
    breadth = 128

    def __init__(self, device: Device) -> None:
        self._device, self.name = device, device.name

    def shortfall(self, X: Matrix, is_table: bool) -> str | None:
        placed = 0 if isinstance(X, DeviceArray) else X.dtype.itemsize
        needed = (placed + (0 if is_table else 8)) * X.size + 2 * BYTES_PER_VARIABLE * X.shape[0]
        if needed <= (free := self._device.free_bytes()):
            return None
        return f"The fit needs {needed:,} bytes on {self.name}, and {free:,} are free."

    def kernel_matrix(self, X: Matrix, kernel: Kernel, cache_bytes: int | None) -> "CudaMatrix":
        return CudaMatrix(self._device, X, kernel, cache_bytes)

    def evaluator(self, expansion: Expansion, precision: Precision) -> CudaEvaluator:
        return CudaEvaluator(self._device, expansion, precision)

    def linear_design(self, X: Matrix, bias: float) -> CudaDesign:
        return CudaDesign(self._device, X, bias)


class CudaMatrix:
    def __init__(self, device: Device, X: Matrix, kernel: Kernel, cache_bytes: int | None) -> None:
        self._device, self._X, self._kernel, self._cache_bytes = device, X, kernel, cache_bytes
        self._rows, self._origin = PlacedRows(device, X), kernel.origin(X)
        self._is_table = kernel.kind == PRECOMPUTED
        self._prepared: Points | None = None

    def points(self, precision: Precision) -> Points:
        """All rows, prepared. One precision is kept at a time."""
        if self._is_table:
            return self._rows.as_table(precision)
        if self._prepared is None or self._prepared.values.dtype != precision:
            self._prepared = None
            self._prepared = self._rows.prepare(self._origin, precision)
        return self._prepared

    def norms(self) -> Array:
        X = self._X
        if not self._is_table:
            return self._device.download(self.points(np.float32).norms)
        return (
            np.full(X.shape[0], X.summary.peak) if isinstance(X, DeviceArray) else abs(X.diagonal())
        )

    def with_kernel(self, kernel: Kernel) -> "CudaMatrix":
        return CudaMatrix(self._device, self._X, kernel, self._cache_bytes)

    def multiply(
        self, products: Sequence[Product], precision: Precision = np.float64
    ) -> list[Array]:
        if self._is_table:
            points = self.points(np.float64)
        else:
            self._prepared = None  # cheap to make again, and room may be short
            needed, products = renumbered(products)
            points = self._rows.prepare(self._origin, np.float64, needed)
        needs = np.array([16 * (len(each.rows) + len(each.columns)) for each in products])
        waves = self._waves(needs + 8 * weights_per_job(self._kernel, points), self._budget())
        return [result for wave in waves for result in self._multiply(points, products[wave])]

    def _multiply(self, points: Points, products: Sequence[Product]) -> list[Array]:
        device, (rows, columns, weights) = self._device, zip(*products, strict=True)
        jobs = jobs_end_to_end(list(map(len, rows)), list(map(len, columns)))
        n_targets = jobs["n_targets"].sum()
        given = {
            "jobs": jobs,
            "order": np.arange(n_targets, dtype=np.int32),
            "rows": np.concatenate(rows),
            "changed": np.concatenate(columns),
            "delta": np.concatenate(weights),
            "f": np.zeros(n_targets),
        }
        buffers = {name: device.upload(array) for name, array in given.items()}
        w = device.empty(len(jobs) * weights_per_job(self._kernel, points), np.float64)
        values = {**buffers, **points._asdict(), "kernel": self._kernel, "w": w}
        run_jobs(device, points, values, len(jobs), int(jobs["n_targets"].max()))
        return np.split(device.download(buffers["f"]), jobs["targets"][1:])

    def solve_whole(
        self, state: State, problems: Array, precision: Precision, goals: Array, step_limits: Array
    ) -> bool:
        return False  # one round already takes all small problems at once

    def in_waves(
        self,
        state: State,
        problems: Array,
        precision: Precision,
        drive: Callable[[Workspace, Array], None],
    ) -> None:
        points, itemsize = self.points(precision), np.dtype(precision).itemsize
        fixed = 8 * weights_per_job(self._kernel, points)
        while len(problems):
            budget, sizes = self._budget(), state.batch.sizes[problems]  # others may share the card
            fitting = max(math.isqrt(budget // itemsize) // WARP, 1) * WARP
            q = min(LARGEST_WORKING_SET, round_up(int(sizes.max()), WARP), fitting)
            piece = next(self._waves(q * q * itemsize + fixed + sizes * BYTES_PER_VARIABLE, budget))
            wave, problems = problems[piece], problems[piece.stop :]
            drive(CudaWorkspace(self._device, self._kernel, points, state, wave, q), wave)

    def _budget(self) -> int:
        budget = int(self._device.free_bytes() * _SHARE_OF_FREE)
        return budget if self._cache_bytes is None else min(budget, self._cache_bytes)

    @staticmethod
    def _waves(needs: Array, budget: int) -> Iterator[slice]:
        """Stretches that fit the budget, and a launch grid."""
        return pieces(np.maximum(needs, budget // MAX_GRID_Y + 1), budget)
