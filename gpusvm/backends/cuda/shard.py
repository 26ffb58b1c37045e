"""A workspace for a worker's part of a problem, whose f also follows other workers' rows."""

from collections.abc import Callable

import numpy as np

from gpusvm.backends.cuda.points import THREADS, Points
from gpusvm.backends.cuda.streaming import StreamedWorkspace
from gpusvm.backends.cuda.values import ComputedValues, rectangles_end_to_end, run
from gpusvm.backends.cuda.workspace import CudaWorkspace
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix


class CudaShard(CudaWorkspace):
    """The GPU's implementation of protocol.ShardWorkspace, by the kernels of shard.cu."""

    prepare_visitors: Callable[[Matrix], Points]

    def working_set(self) -> Array:
        values, blocks = self._blocks()
        listed = self._device.empty(blocks.n_rectangles * values["q"], np.int32)
        grid = (-(-values["q"] // THREADS), blocks.n_rectangles)
        self._device.launch("list_members", grid, THREADS, {**values, "listed": listed})
        members = self._device.download(listed)
        return members[members >= 0]

    def read(self, variables: Array) -> tuple[Array, Array]:
        device, count = self._device, len(variables)
        found = device.empty(2 * count, np.float64)
        given = {**self.values, "variables": device.upload(variables), "count": count}
        grid = (max(-(-count // THREADS), 1), 1)
        device.launch("read_variables", grid, THREADS, {**given, "found": found})
        beta, f = device.download(found).reshape(2, count)
        return beta, f

    def move(self, variables: Array, beta: Array, steps: int) -> None:
        device = self._device
        given = {"variables": device.upload(variables), "new_beta": device.upload(beta)}
        counts = {"count": len(variables), "steps": steps}
        device.launch("move_variables", (1, 1), THREADS, {**self.values, **given, **counts})

    def add(self, vectors: Matrix, keys: Array | None, weights: Array, targets: slice) -> None:
        self._add_to_f(vectors, weights, targets)
        if self._tasks:  # a task that had settled may have work again
            self._write_tasks()

    def _add_to_f(self, vectors: Matrix, weights: Array, targets: slice) -> None:
        kernel_values = self._kernel_values
        assert isinstance(kernel_values, ComputedValues)
        device, n_targets = self._device, targets.stop - targets.start
        rectangle = rectangles_end_to_end([n_targets], [len(weights)])
        rectangle["targets"] = targets.start
        rectangles = self._pair_up([0], [targets.start], [n_targets], [len(weights)])
        self._paired = False
        given = {"rectangles": rectangle, "changed": np.arange(len(weights), dtype=np.int32)}
        given["delta"] = weights.astype(kernel_values.real)
        values = self.values | {name: device.upload(array) for name, array in given.items()}
        run(kernel_values.update_by(self.prepare_visitors(vectors), values, rectangles))


class StreamedShard(CudaShard, StreamedWorkspace):
    """A shard with more rows than its device holds. They and f cross the bus in each round."""

    def _add_to_f(self, vectors: Matrix, weights: Array, targets: slice) -> None:
        self._streamed.add(self.values, vectors, weights, targets)
