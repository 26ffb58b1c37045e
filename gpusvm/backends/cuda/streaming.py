"""Rounds on more rows than the device holds.

The variables stay on the device, and an update takes the rows there a tile at a time. Once
shrinking leaves few enough active, their rows stay too, and the rounds are the usual ones.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from gpusvm.backends.cuda.cache import NO_CACHE
from gpusvm.backends.cuda.device import Launch
from gpusvm.backends.cuda.evaluator import CudaEvaluator
from gpusvm.backends.cuda.products import multiply
from gpusvm.backends.cuda.shared import SharedRows
from gpusvm.backends.cuda.values import (
    Arguments,
    ComputedValues,
    RectangleBounds,
    Values,
    weights_per_rectangle,
)
from gpusvm.backends.cuda.workspace import CudaWorkspace
from gpusvm.backends.protocol import Level, Product, Task
from gpusvm.core.arrays import Array, Precision, distinct
from gpusvm.core.data import Matrix
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import State


class StreamedWorkspace(CudaWorkspace):
    """A workspace for one problem whose rows stay on the host."""

    def __init__(
        self,
        shared: SharedRows,
        kernel: Kernel,
        real: Precision,
        state: State,
        problems: Array,
        q: int,
    ) -> None:
        rows = state.batch.rows[state.batch.span(problems[0])]
        self._streamed = _StreamedValues(shared, kernel, real, rows)
        self._active: _ActiveValues | None = None
        super().__init__(shared.device, self._streamed, state, problems, q)

    def assign(self, tasks: Sequence[Task]) -> None:
        if tasks == self._tasks:
            return
        self._release()
        super().assign(tasks)
        with suppress(MemoryError):
            self._active = self._streamed.placed(self.values, tasks[0].active)
        # A streamed round waits for the device anyway, and shrinking cannot come too soon.
        self.rounds_per_report = CudaWorkspace.rounds_per_report if self._active else 1

    def widen(self, levels: Sequence[Level]) -> None:
        self._release()
        super().widen(levels)

    def _release(self) -> None:
        self._active, self._tasks, self._launches = None, (), {}

    def _of_rounds(self) -> Values:
        return self._active or self._streamed


class _ActiveValues:
    """Kernel values from the points of the active variables alone, which are numbered among
    themselves.
    """

    near = None

    def __init__(
        self, shared: SharedRows, kernel: Kernel, real: Precision, rows: Array, places: Array
    ) -> None:
        """Variable v is on row ``rows[places[v]]``."""
        device = shared.device
        self._values = ComputedValues(device, kernel, shared.prepare(kernel, real, rows))
        self.real, self.weights_per_rectangle = real, self._values.weights_per_rectangle
        self._own = {
            "rows": device.upload(places),
            "w": device.empty(self.weights_per_rectangle, float),
        }

    def solver_arguments(self, rectangles: RectangleBounds) -> Arguments:
        return {**NO_CACHE, **self._own}

    def gram(self, values: Arguments, n_tasks: int, side: int) -> Launch:
        return self._values.gram({**values, **self._own}, n_tasks, side)

    def update(
        self, values: Arguments, rectangles: RectangleBounds, claims: RectangleBounds | None = None
    ) -> list[Launch]:
        return self._values.update({**values, **self._own}, rectangles)


class _StreamedValues:
    """Kernel values for which each step asks the device which rows it needs, and uploads them."""

    near = None

    def __init__(self, shared: SharedRows, kernel: Kernel, real: Precision, rows: Array) -> None:
        self._shared, self._kernel, self.real, self._rows = shared, kernel, real, rows
        self.weights_per_rectangle = weights_per_rectangle(kernel, shared.X.shape[1])
        self._download = shared.device.download

    def placed(self, values: Arguments, active: int) -> _ActiveValues | None:
        """The active variables' values, if there is room for their rows."""
        variables = self._download(values["order"], active)
        fits = len(distinct(self._rows[variables])[0]) <= self._shared.rows_within_room(self.real)
        return self._values_of(variables) if fits else None

    def solver_arguments(self, rectangles: RectangleBounds) -> Arguments:
        return NO_CACHE

    def gram(self, values: Arguments, n_tasks: int, side: int) -> Launch:
        def gram() -> None:
            (task,) = self._download(values["tasks"])
            members = self._download(values["order" if task["active"] == side else "members"], side)
            self._values_of(np.maximum(members, 0)).gram(values, n_tasks, side)()

        return partial(self._shared.retrying, gram)

    def update(
        self, values: Arguments, rectangles: RectangleBounds, claims: RectangleBounds | None = None
    ) -> list[Launch]:
        return [partial(self._shared.retrying, partial(self._update, values))]

    def _update(self, values: Arguments) -> None:
        ((first, n_targets, _, n_columns),) = self._download(values["rectangles"]).tolist()
        if not n_columns:
            return
        targets = self._download(values["order"], first + n_targets)[first:]
        changed, delta = (self._download(values[name], n_columns) for name in ("changed", "delta"))
        rows, places = distinct(self._rows[targets])  # in the order of the file, if it is one
        (change,) = multiply(self._shared, self._kernel, [Product(rows, changed, delta)], self.real)
        self._add_to_f(values, targets, change[places])

    def add(self, values: Arguments, vectors: Matrix, weights: Array, stretch: slice) -> None:
        """Add the values of other vectors to f, as ShardWorkspace.add does."""
        shared, targets = self._shared, self._download(values["order"], stretch.stop)[stretch]
        (rows, places), each = distinct(self._rows[targets]), np.arange(len(weights))
        expansion = Expansion(self._kernel, vectors, 1, each, 0 * each, weights)
        evaluate = CudaEvaluator(shared.device, expansion, self.real)
        step = max(shared.rows_within_room(self.real), 1)
        parts = [evaluate(shared.X[rows[k : k + step]]) for k in range(0, len(rows), step)]
        self._add_to_f(values, targets, np.concatenate(parts)[places, 0])

    def _add_to_f(self, values: Arguments, targets: Array, change: Array) -> None:
        f = self._download(values["f"])
        f[targets] += change
        self._shared.device.write(values["f"], f)

    def _values_of(self, variables: Array) -> _ActiveValues:
        places = np.zeros(len(self._rows), np.int32)
        rows, places[variables] = distinct(self._rows[variables])
        return _ActiveValues(self._shared, self._kernel, self.real, rows, places)
