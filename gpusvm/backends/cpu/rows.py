"""A data set's rows, prepared on demand in each precision."""

import threading

import numpy as np

from gpusvm.backends.cpu.loops.packing import pack, packing_for
from gpusvm.backends.cpu.loops.points import Points, mostly_zero, prepare
from gpusvm.backends.cpu.loops.simd import aligned_empty
from gpusvm.backends.cpu.neighbours import NearValues, neighbourhoods_of
from gpusvm.backends.cpu.store import Store, StoredValues, read_cost
from gpusvm.backends.cpu.values import KernelValues
from gpusvm.backends.storage_plan import Demand, Storage, plan_storage
from gpusvm.core.arrays import Array, Precision, round_up
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import LINEAR, Kernel
from gpusvm.core.neighbourhoods import Neighbourhoods


class PreparedRows:
    """A data set's points in each precision, for all kernels with the same ``frame``.

    Given a budget, it also keeps the stores that those kernels share.
    """

    def __init__(self, X: Matrix, kernel: Kernel, store_bytes: int = 0) -> None:
        self._X, self._origin, self.frame = X, kernel.origin(X), frame_of(kernel)
        self._term, self._is_sparse = (
            kernel.term,
            mostly_zero(X, self._origin, kernel.by_differences),
        )
        self._packing = packing_for(X, kernel, self._origin, self._is_sparse)
        self._spare_bytes = 0 if kernel.by_differences else store_bytes
        self._points: dict[Precision, Points] = {}
        self._stores: dict[Precision, Store] = {}
        self._entries = 0  # in the matrices of the problems so far
        self._lock = threading.Lock()
        self._neighbourhoods: Neighbourhoods | None = None
        self._near: dict[tuple[Kernel, Precision], tuple[Array, Array]] = {}  # the last asked for

    @property
    def has_store(self) -> bool:
        return bool(self._stores)

    @property
    def in_any_order(self) -> bool:
        """Whether threads may race. In a store too small for all, the winner affects rounding."""
        return all(store.holds_all for store in list(self._stores.values()))

    def has(self, precision: Precision) -> bool:
        return precision in self._points

    def drop(self, precision: Precision) -> None:
        self._points.pop(precision, None)

    def some(self, rows: Array, precision: Precision) -> Points:
        if self._packing:
            points = pack(self._X, rows, self._origin, precision, self._packing)
            if not np.isnan(points.norms).any():
                return points
        return prepare(self._X, rows, self._origin, precision, self._is_sparse, self._term)

    def points(self, precision: Precision) -> Points:
        with self._lock:
            if precision not in self._points:
                everyone = np.arange(self._X.shape[0], dtype=np.int32)
                self._points[precision] = self.some(everyone, precision)
            return self._points[precision]

    def facing(self, X: Matrix, precision: Precision) -> tuple[Points, Points]:
        """The points of all rows, and those of the rows of another matrix in the same form."""
        own, each = self.points(precision), np.arange(X.shape[0], dtype=np.int32)
        if self._packing and own.term == self._packing.term:
            others = pack(X, each, self._origin, precision, self._packing)
            if not np.isnan(others.norms).any():
                return own, others
            self._packing, self._points = None, {}
        others = prepare(X, each, self._origin, precision, self._is_sparse, self._term)
        return self.points(precision), others

    def neighbourhoods(self) -> Neighbourhoods:
        """Return the rows' neighbourhoods, which are found once and serve every gamma."""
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

    def values(
        self, kernel: Kernel, precision: Precision, sizes: Array | None = None
    ) -> KernelValues | StoredValues:
        """Return the kernel's values, through a shared store if that pays.

        ``sizes`` are those of problems that are about to be solved.
        """
        direct = KernelValues(kernel, self.points(precision))
        if not (self._spare_bytes or self._stores):
            return direct
        n_rows, itemsize = self._X.shape[0], direct.dtype.itemsize
        stride, costs = round_up(n_rows, direct.lanes), (direct.cost, read_cost(direct.dtype, True))
        with self._lock:
            store = self._stores.get(precision)
            self._entries += 0 if sizes is None else int(sizes @ sizes)
            capacity = (
                store.capacity if store else min(self._spare_bytes // itemsize // stride, stride)
            )
            plan = plan_storage(Demand(n_rows, self._entries, working_set=1), capacity, *costs)
            # A second precision only checks and polishes, and must not keep threads from racing.
            if (
                store is None
                and plan is not Storage.NOTHING
                and (capacity == stride or not self._stores)
            ):
                products, everyone = (
                    direct._replace(kernel=Kernel(LINEAR)),
                    np.arange(n_rows, dtype=np.int32),
                )
                memory = aligned_empty(capacity * stride, direct.dtype)
                store = Store(products, everyone, memory, direct.points.norms)
                self._stores[precision] = store
                self._spare_bytes -= memory.nbytes
        if store and store.holds_all and plan is Storage.ALL and sizes is not None:
            store.admit_all()
        return StoredValues(direct, store) if store else direct


def frame_of(kernel: Kernel) -> tuple[bool, bool, bool, int]:
    return kernel.traits.centred, kernel.by_differences, kernel.is_linear, kernel.term
