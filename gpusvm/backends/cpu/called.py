"""A kernel matrix whose values come from the caller's function, a block at a time.

The function is only ever called from the thread of the fit, since it may not be safe in others.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gpusvm.backends.cpu.loops.simd import lanes_of
from gpusvm.backends.cpu.scratch import Scratch
from gpusvm.backends.cpu.workspace import CpuWorkspace
from gpusvm.backends.protocol import Product, Workspace
from gpusvm.core.arrays import Array, Precision, padded_to
from gpusvm.core.data import LazyGram
from gpusvm.core.kernel import PRECOMPUTED, Kernel
from gpusvm.core.problem import State
from gpusvm.runtime.memory import host_budget

_CALL_FRACTION = (
    1 / 8
)  # of the budget, for a call's result and the temporary arrays that lead to it
_COPIES_IN_A_CALL = 4
_BLOCK_FRACTION = 1 / 4  # of the rest; every value is costly, so most goes to stored kernel rows


class CalledMatrix:
    def __init__(self, gram: LazyGram, cache_bytes: int | None) -> None:
        budget = host_budget(cache_bytes)
        self._values = CalledValues(gram, int(budget * _CALL_FRACTION) // (8 * _COPIES_IN_A_CALL))
        self._budget = int(budget * (1 - _CALL_FRACTION))
        self._scratch: Scratch | None = None

    def with_kernel(self, kernel: Kernel) -> "CalledMatrix":
        return self

    def norms(self) -> Array:
        """The norms of a callable kernel are unknown. Infinite ones keep the solver in float64."""
        return np.full(self._values.gram.shape[0], np.inf)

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
            self._scratch = Scratch(self._values, largest, self._budget, False, _BLOCK_FRACTION)
        for problem in problems.tolist():
            drive(CpuWorkspace(self._scratch, state, problem), np.array([problem]))


_FEWEST_VALUES, _MOST_VALUES = 1 << 12, 1 << 20  # in a call; more would only leave the cache
_MOST_COLUMNS = 512


class CalledValues:
    """The interface of KernelValues, in float64."""

    kernel, dtype, lanes = Kernel(PRECOMPUTED), np.dtype(np.float64), lanes_of(np.float64)
    cost = 1000.0  # in multiply-adds, as a function in NumPy would take

    def __init__(self, gram: LazyGram, values_per_call: int) -> None:
        self.gram = gram
        self._per_call = min(max(values_per_call, _FEWEST_VALUES), _MOST_VALUES)

    def work(self, n_rows: int, n_columns: int) -> float:
        return n_rows * n_columns * self.cost

    def store(self, rows: Array, columns: Array, out: Array, at: Array) -> None:
        """out[at[c] + r] = K(rows[r], columns[c])."""
        for down, along, block in self._blocks(rows, columns):
            for start, values in zip((at[along] + down.start).tolist(), block, strict=True):
                out[start : start + len(values)] = values

    def store_square(self, rows: Array, out: Array) -> None:
        """One triangle is asked for and mirrored, since a block must be exactly symmetric."""
        padded = padded_to(rows, self.lanes)
        side = len(padded)
        square = out[: side * side].reshape(side, side)
        for top in range(0, side, _MOST_COLUMNS):
            own = np.arange(top, min(top + _MOST_COLUMNS, side))
            self.store(padded[top:], padded[own], out, own * side + top)
            for k in own.tolist():
                square[k + 1 :, k] = square[k, k + 1 :]

    def multiply(self, rows: Array, columns: Array, weights: Array) -> Array:
        out = np.zeros(len(rows))
        for down, along, block in self._blocks(rows, columns):
            out[down] += weights[along] @ block
        return out

    def _blocks(self, rows: Array, columns: Array) -> Iterator[tuple[slice, slice, Array]]:
        """Yield each block that is asked for: its rows, its columns, and its (columns, rows)
        values.
        """
        width = max(min(len(columns), _MOST_COLUMNS), 1)
        height = self._per_call // width
        for along in (slice(left, left + width) for left in range(0, len(columns), width)):
            for down in (slice(top, top + height) for top in range(0, len(rows), height)):
                yield down, along, self.gram[np.ix_(columns[along], rows[down])]
