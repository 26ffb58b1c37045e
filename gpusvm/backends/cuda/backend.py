"""The CUDA backend's entry points, and the cutting of a batch into waves."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gpusvm.backends import reference
from gpusvm.backends.cuda import sweeps
from gpusvm.backends.cuda.device import Device, launch_waves
from gpusvm.backends.cuda.evaluator import CudaEvaluator
from gpusvm.backends.cuda.linear import CudaDesign
from gpusvm.backends.cuda.logistic import logistic_pass
from gpusvm.backends.cuda.points import bytes_per_point
from gpusvm.backends.cuda.products import multiply
from gpusvm.backends.cuda.shard import CudaShard, StreamedShard
from gpusvm.backends.cuda.shared import SharedRows
from gpusvm.backends.cuda.streaming import StreamedWorkspace
from gpusvm.backends.cuda.tuning import WARP
from gpusvm.backends.cuda.workspace import BYTES_PER_VARIABLE, CudaWorkspace
from gpusvm.backends.protocol import Product, Workspace
from gpusvm.core.arrays import Array, Precision, round_up
from gpusvm.core.data import DeviceArray, Matrix, Measures
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import State

LARGEST_WORKING_SET = 4096  # all that the solver's threads can hold, in float32
_LEAST_ROWS = 256  # that the device must have room for, to stream the rest
_SOLVERS_PER_MULTIPROCESSOR = 4  # of small problems, as its registers allow


class CudaBackend:
    def __init__(self, device: Device) -> None:
        self._device, self.name = device.pooled(), device.name
        self._measured: SharedRows | None = None  # until their kernel matrix takes them over

    @property
    def breadth(self) -> int:
        return _SOLVERS_PER_MULTIPROCESSOR * self._device.card.multiprocessors

    def shortfall(self, X: Matrix, is_precomputed: bool) -> str | None:
        placed = 0 if isinstance(X, DeviceArray) else X.dtype.itemsize
        needed = (
            placed + (0 if is_precomputed else 8)
        ) * X.size + 2 * BYTES_PER_VARIABLE * X.shape[0]
        if needed <= (free := self._device.free_bytes()):
            return None
        return f"The fit needs {needed:,} bytes on {self.name}, and {free:,} are free."

    def can_stream(self, X: Matrix) -> bool:
        """Whether a kernel fit has room if only its variables and a few rows are on the device."""
        needed = 2 * BYTES_PER_VARIABLE * X.shape[0] + _LEAST_ROWS * bytes_per_point(X, np.float64)
        return needed <= self._device.free_bytes()

    def measures(self, X: Matrix, cache_bytes: int | None) -> Measures:
        """Dense rows have to go to the device anyway, and are measured there."""
        if not isinstance(X, np.ndarray):
            return Measures(X)
        self._measured = SharedRows(self._device, X, cache_bytes)
        return Measures(X, self._measured.row_totals)

    def kernel_matrix(self, X: Matrix, kernel: Kernel, cache_bytes: int | None) -> "CudaMatrix":
        shared, self._measured = self._measured, None
        if shared is None or shared.X is not X:
            shared = SharedRows(self._device, X, cache_bytes)
        return CudaMatrix(shared, kernel)

    def shard_matrix(self, X: Matrix, kernel: Kernel, cache_bytes: int | None) -> "CudaMatrix":
        shared = SharedRows(self._device, X, cache_bytes)
        shared.has_visitors = True
        return CudaMatrix(shared, kernel)

    def evaluator(self, expansion: Expansion, precision: Precision) -> CudaEvaluator:
        return CudaEvaluator(self._device, expansion, precision)

    def logistic_pass(
        self, offsets: Array, values: Array, first: Array, targets: Array
    ) -> Callable[[Array, Array], Array]:
        try:
            return logistic_pass(self._device, offsets, values, first, targets)
        except MemoryError:  # stored kernel values may have filled the card
            return reference.logistic_pass(offsets, values, first, targets)

    def linear_design(self, X: Matrix, bias: float) -> CudaDesign:
        self._device.reserve(X.shape[0] * bytes_per_point(X, np.float64), job=X.shape)
        return CudaDesign(self._device, X, bias)


class CudaMatrix:
    def __init__(self, shared: SharedRows, kernel: Kernel) -> None:
        self._shared, self._kernel = shared, kernel

    def with_kernel(self, kernel: Kernel) -> "CudaMatrix":
        self._shared.serves_many = True
        return CudaMatrix(self._shared, kernel)

    def norms(self) -> Array:
        shared, X = self._shared, self._shared.X
        if not self._kernel.is_precomputed:
            return shared.retrying(partial(shared.norms, self._kernel))
        return (
            np.full(X.shape[0], X.summary.peak) if isinstance(X, DeviceArray) else abs(X.diagonal())
        )

    def multiply(
        self, products: Sequence[Product], precision: Precision = np.float64
    ) -> list[Array]:
        shared = self._shared
        return shared.retrying(partial(multiply, shared, self._kernel, products, precision))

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
        """A workspace allocates all its memory on opening, so only that can run out of it."""
        while len(problems):
            space = self._shared.retrying(partial(self._open, state, problems, precision))
            drive(space, space.problems)
            problems = problems[len(space.problems) :]
            del space

    def open_shard(self, state: State, precision: Precision, n_keys: int) -> CudaShard:
        kinds = CudaShard, StreamedShard
        space = self._shared.retrying(partial(self._open, state, np.arange(1), precision, *kinds))
        assert isinstance(space, CudaShard)
        space.prepare_visitors = partial(self._shared.prepare_visitors, self._kernel, precision)
        return space

    def _open(
        self,
        state: State,
        problems: Array,
        real: Precision,
        resident: type[CudaWorkspace] = CudaWorkspace,
        streamed: type[StreamedWorkspace] = StreamedWorkspace,
    ) -> CudaWorkspace:
        """Open a workspace on as many of the problems as the device's memory holds."""
        shared, sizes = self._shared, state.batch.sizes[problems]
        wanted = shared.device.tuning.working_set_for(len(problems), real)
        wanted = min(wanted, LARGEST_WORKING_SET, round_up(int(sizes.max()), WARP))
        if not shared.holds(self._kernel, real):
            wanted = min(wanted, max(shared.rows_within_room(real) // (2 * WARP), 1) * WARP)
            q = self._fitting(wanted, real)
            return streamed(shared, self._kernel, real, state, problems[:1], q)
        values, sweeping = shared.values_for(self._kernel, real, sizes, wanted)
        q = self._fitting(wanted, real)
        fixed = q * q * np.dtype(real).itemsize + 8 * values.weights_per_rectangle
        each, budget = BYTES_PER_VARIABLE, shared.budget()
        if sweeping:
            prices, each = sweeping.prices, each + sweeps.BYTES_PER_VARIABLE
            budget -= prices.most_blocks * prices.largest_block**2 * np.dtype(real).itemsize
        wave = problems[next(launch_waves(fixed + sizes * each, budget))]
        return resident(shared.device, values, state, wave, q, sweeping)

    def _fitting(self, q: int, real: Precision) -> int:
        """Return q, or the largest working set whose block is within the budget if that
        is smaller.
        """
        side = math.isqrt(self._shared.budget() // np.dtype(real).itemsize)
        return min(q, max(side // WARP, 1) * WARP)
