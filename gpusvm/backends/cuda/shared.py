"""What all kernels over one data set share on the device, and how it gives way to other needs."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.sparse import issparse

from gpusvm.backends.cuda.cache import RowCache, lines_within
from gpusvm.backends.cuda.device import Device
from gpusvm.backends.cuda.points import PlacedRows, Points, suits_tensor_cores
from gpusvm.backends.cuda.values import ComputedValues, TableValues, Values, stored_values
from gpusvm.core.arrays import Array, Precision
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import LINEAR, PRECOMPUTED, RBF, Kernel

T = TypeVar("T")

_SHARE_OF_FREE = 0.5
_LEAST_SHARE = 2.0**-24  # of any card's memory, less than the smallest block
_STORED_SHARE = 7 / 8  # of the budget; blocks and state get the rest
_LEAST_LINES = 64

# From so many dense features on, an inner product is expected to cost more than reading it.
_COSTLY_ON_TENSOR_CORES, _COSTLY_BY_FMA = 256, 64


class Form(NamedTuple):
    """Kernels with the same form have the same points and inner products."""

    real: Precision
    centred: bool
    split: bool
    by_differences: bool


class SharedRows:
    """Keeps, for each precision, the points and stored rows of the last form asked for."""

    def __init__(self, device: Device, X: Matrix, cache_bytes: int | None) -> None:
        self.device, self.X, self._cache_bytes = device, X, cache_bytes
        self.serves_many = False  # set once it is known that many problems will come
        self._placed, self._share = PlacedRows(device, X), _SHARE_OF_FREE
        self._origins: dict[bool, Array] = {}
        self._points: dict[Form, Points] = {}
        self._stores: dict[Form, RowCache] = {}
        self._demand: Counter[Form] = Counter()  # entries in the matrices of the problems so far

    def room(self) -> int:
        """The bytes that one piece of work may take. Others may share the card."""
        return int(self.device.free_bytes() * self._share)

    def budget(self) -> int:
        """The same, within what ``cache_size`` leaves."""
        if self._cache_bytes is None:
            return self.room()
        stored = sum(store.n_bytes for store in self._stores.values())
        return min(self.room(), self._cache_bytes - stored)

    def retrying(self, attempt: Callable[[], T]) -> T:
        """Whenever memory runs out, let go of all that can be made again, and halve the budget."""
        while True:
            try:
                return attempt()
            except MemoryError:
                if self._share < _LEAST_SHARE:
                    raise
            self._share /= 2
            self._points, self._stores = {}, {}

    def points(self, kernel: Kernel, real: Precision) -> Points:
        form = self._form(kernel, real)
        if form not in self._points:
            for other in [
                each for each in self._points if each.real is real or not self.serves_many
            ]:
                del self._points[other]
                self._stores.pop(other, None)
            self._points[form] = self.prepare(kernel, real)
        return self._points[form]

    def prepare(self, kernel: Kernel, real: Precision, picks: Array | None = None) -> Points:
        """Points that are not kept."""
        form = self._form(kernel, real)
        if form.centred not in self._origins:
            self._origins[form.centred] = kernel.origin(self.X)
        tile = self.device.tuning.tensor_tile if form.split else None
        return self._placed.prepare(self._origins[form.centred], real, picks, tile)

    def at_hand(self, kernel: Kernel, real: Precision) -> Values | None:
        """The values, if they need nothing that is not on the device already."""
        if kernel.kind == PRECOMPUTED:
            return TableValues(self.device, kernel, real, self._placed.data, self.X.shape[1])
        form = self._form(kernel, real)
        if form not in self._points:
            return None
        points, store = self._points[form], self._stores.get(form)
        if store is not None and store.whole:
            return stored_values(self.device, kernel, points, store)
        return ComputedValues(self.device, kernel, points, store)

    def values_for(self, kernel: Kernel, real: Precision, sizes: Array, q: int) -> Values:
        """For solving problems of these sizes in working sets of q."""
        if kernel.kind != PRECOMPUTED:
            points = self.points(kernel, real)
            if self.device.tuning.stores_rows and (kernel.kind != LINEAR or issparse(self.X)):
                self._provide_store(kernel, points, sizes, q)
        values = self.at_hand(kernel, real)
        assert values is not None
        return values

    def _provide_store(self, kernel: Kernel, points: Points, sizes: Array, q: int) -> None:
        """A whole table once the problems would cover it, and else a cache if they take rounds."""
        real, n_rows = points.variant.real, self.X.shape[0]
        form = self._form(kernel, real)
        self._demand[form] += int(sizes @ sizes)
        least_features = _COSTLY_ON_TENSOR_CORES if form.split else _COSTLY_BY_FMA
        costly = issparse(self.X) or points.n_features >= least_features
        many = self.serves_many or (costly and len(sizes) > 1)
        covered = many and self._demand[form] >= n_rows**2

        if (store := self._stores.get(form)) is not None:
            if store.whole or not covered or store.capacity < n_rows:
                return
            del store, self._stores[form]
        lines = lines_within(int(self.budget() * _STORED_SHARE), n_rows, real)
        whole = covered and lines == n_rows
        if whole or (costly and sizes.max() > q and lines >= _LEAST_LINES):
            self._stores[form] = RowCache(self.device, kernel, points, lines, whole)

    def _form(self, kernel: Kernel, real: Precision) -> Form:
        split = bool(self.device.tuning.tensor_tile) and suits_tensor_cores(self.X, kernel, real)
        centred = kernel.kind == RBF and not issparse(self.X)
        return Form(real, centred, split, kernel.by_differences and real is np.float64)
