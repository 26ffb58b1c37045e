"""A data set's rows, prepared on demand in each precision."""

import numpy as np

from gpusvm.backends.cpu.points import Points, mostly_zero, prepare
from gpusvm.backends.cpu.shared import ProductTable, SharedValues, read_cost
from gpusvm.backends.cpu.values import KernelValues
from gpusvm.core.arrays import Array, Precision
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import RBF, Kernel

_WORTH_A_TABLE = 3  # times the cost of reading a value


class PreparedRows:
    """They serve every kernel with the same ``frame``. With a budget, they keep product tables."""

    def __init__(self, X: Matrix, kernel: Kernel, table_bytes: int = 0) -> None:
        self._X, self._origin, self.frame = X, kernel.origin(X), frame_of(kernel)
        self._listed = mostly_zero(X, self._origin, kernel.by_differences)
        self._spare_bytes = 0 if kernel.by_differences else table_bytes
        self._points: dict[Precision, Points] = {}
        self._tables: dict[Precision, ProductTable] = {}

    def has(self, precision: Precision) -> bool:
        return precision in self._points

    def drop(self, precision: Precision) -> None:
        self._points.pop(precision, None)

    def some(self, rows: Array, precision: Precision) -> Points:
        return prepare(self._X, rows, self._origin, precision, self._listed)

    def points(self, precision: Precision) -> Points:
        if precision not in self._points:
            self._points[precision] = self.some(
                np.arange(self._X.shape[0], dtype=np.int32), precision
            )
        return self._points[precision]

    def values(self, kernel: Kernel, precision: Precision) -> KernelValues | SharedValues:
        direct = KernelValues(kernel, self.points(precision))
        worthwhile = direct.cost > _WORTH_A_TABLE * read_cost(direct.dtype)
        if precision not in self._tables and self._spare_bytes > 0 and worthwhile:
            self._tables[precision] = table = ProductTable(direct.points, self._spare_bytes)
            self._spare_bytes -= table.stored.nbytes
        return (
            SharedValues(direct, self._tables[precision]) if precision in self._tables else direct
        )


def frame_of(kernel: Kernel) -> tuple[bool, bool]:
    return kernel.kind == RBF, kernel.by_differences
