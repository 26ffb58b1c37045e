"""A data set's rows, prepared on demand in each precision."""

import threading

import numpy as np

from gpusvm.backends.cpu.neighbours import NearValues, neighbourhoods_of
from gpusvm.backends.cpu.points import Points, mostly_zero, prepare
from gpusvm.backends.cpu.shared import SMALL_TABLE, ProductTable, SharedValues, read_cost
from gpusvm.backends.cpu.values import KernelValues
from gpusvm.core.arrays import Array, Precision, round_up
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import Kernel
from gpusvm.core.neighbourhoods import Neighbourhoods

_WORTH_A_TABLE = 3  # times the cost of reading a value


class PreparedRows:
    """They serve every kernel with the same ``frame``. With a budget, they keep product tables."""

    def __init__(self, X: Matrix, kernel: Kernel, table_bytes: int = 0) -> None:
        self._X, self._origin, self.frame = X, kernel.origin(X), frame_of(kernel)
        self._term, self._listed = kernel.term, mostly_zero(X, self._origin, kernel.by_differences)
        self._spare_bytes = 0 if kernel.by_differences else table_bytes
        self._points: dict[Precision, Points] = {}
        self._tables: dict[Precision, ProductTable] = {}
        self._lock = threading.Lock()
        self._neighbourhoods: Neighbourhoods | None = None
        self._near: dict[tuple[Kernel, Precision], tuple[Array, Array]] = {}  # the last asked for

    @property
    def has_table(self) -> bool:
        return bool(self._tables)

    @property
    def in_any_order(self) -> bool:
        """Whether threads may race. In a table too small for all, the winner affects rounding."""
        return all(table.holds_all for table in list(self._tables.values()))

    def has(self, precision: Precision) -> bool:
        return precision in self._points

    def drop(self, precision: Precision) -> None:
        self._points.pop(precision, None)

    def some(self, rows: Array, precision: Precision) -> Points:
        return prepare(self._X, rows, self._origin, precision, self._listed, self._term)

    def points(self, precision: Precision) -> Points:
        with self._lock:
            if precision not in self._points:
                everyone = np.arange(self._X.shape[0], dtype=np.int32)
                self._points[precision] = self.some(everyone, precision)
            return self._points[precision]

    def neighbourhoods(self) -> Neighbourhoods:
        """They are found once, and serve every gamma."""
        points = self.points(np.float32) if self._neighbourhoods is None else None
        with self._lock:
            if self._neighbourhoods is None:
                assert points is not None
                self._neighbourhoods = neighbourhoods_of(points)
            return self._neighbourhoods

    def near_values(self, values: KernelValues) -> NearValues:
        key = values.kernel, values.dtype.type
        found = self._near.get(key) or self.neighbourhoods().near_by_place(*key)
        self._near = {key: found}
        return NearValues(values, *found)

    def values(self, kernel: Kernel, precision: Precision) -> KernelValues | SharedValues:
        direct = KernelValues(kernel, self.points(precision))
        with self._lock:
            if precision not in self._tables and self._wants_table(direct):
                self._tables[precision] = table = ProductTable(direct.points, self._spare_bytes)
                self._spare_bytes -= table.stored.nbytes
        table_for = self._tables.get(precision)
        return direct if table_for is None else SharedValues(direct, table_for)

    def _wants_table(self, values: KernelValues) -> bool:
        """The first precision is the one that does the work; another only checks and polishes."""
        n_rows = self._X.shape[0]
        if self._tables:
            whole = round_up(n_rows, values.lanes) ** 2 * values.dtype.itemsize
            return n_rows <= SMALL_TABLE and whole <= self._spare_bytes
        return self._spare_bytes > 0 and values.cost > _WORTH_A_TABLE * read_cost(values.dtype)


def frame_of(kernel: Kernel) -> tuple[bool, bool, int]:
    return kernel.traits.centred, kernel.by_differences, kernel.term
