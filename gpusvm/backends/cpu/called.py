"""A kernel matrix whose values come from the caller's function, a block at a time.

The function is only ever called from the thread of the fit, since it may not be safe in others.
"""

from collections.abc import Callable, Sequence

import numpy as np

from gpusvm.backends.cpu.called_values import CalledValues
from gpusvm.backends.cpu.scratch import Scratch
from gpusvm.backends.cpu.workspace import CpuWorkspace
from gpusvm.backends.memory import host_budget
from gpusvm.backends.protocol import Product, Workspace
from gpusvm.core.arrays import Array, Precision
from gpusvm.core.data import LazyTable
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import State

_CALL_SHARE = 1 / 8  # of the budget, for a call's result and the temporary arrays that lead to it
_COPIES_IN_A_CALL = 4
_BLOCK_SHARE = 1 / 4  # of the rest; every value is costly, so most goes to stored lines


class CalledMatrix:
    def __init__(self, table: LazyTable, cache_bytes: int | None) -> None:
        budget = host_budget(cache_bytes)
        self._values = CalledValues(table, int(budget * _CALL_SHARE) // (8 * _COPIES_IN_A_CALL))
        self._budget = int(budget * (1 - _CALL_SHARE))
        self._scratch: Scratch | None = None

    def with_kernel(self, kernel: Kernel) -> "CalledMatrix":
        return self

    def norms(self) -> Array:
        """The norms of a callable kernel are unknown. Infinite ones keep the solver in float64."""
        return np.full(self._values.table.shape[0], np.inf)

    def multiply(
        self, products: Sequence[Product], precision: Precision = np.float64
    ) -> list[Array]:
        return [self._values.multiply(*each) for each in products]

    def solve_whole(
        self, state: State, problems: Array, precision: Precision, goals: Array, step_limits: Array
    ) -> bool:
        return False

    def in_waves(
        self,
        state: State,
        problems: Array,
        precision: Precision,
        drive: Callable[[Workspace, Array], None],
    ) -> None:
        largest = int(state.batch.sizes[problems].max())
        if self._scratch is None or self._scratch.size < largest:
            self._scratch = None  # its memory goes first
            self._scratch = Scratch(self._values, largest, self._budget, False, _BLOCK_SHARE)
        for problem in problems.tolist():
            drive(CpuWorkspace(self._scratch, state, problem), np.array([problem]))
