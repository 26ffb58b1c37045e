"""What all kernels over one data set share on the device, and how it gives way to other needs."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpusvm.backends.cuda import first_use
from gpusvm.backends.cuda.cache import RowCache, rows_within
from gpusvm.backends.cuda.device import Device
from gpusvm.backends.cuda.neighbours import Neighbours
from gpusvm.backends.cuda.points import (
    PlacedRows,
    Points,
    bytes_per_point,
    suits_tensor_cores,
    total_rows,
)
from gpusvm.backends.cuda.sweeps import Sweeping
from gpusvm.backends.cuda.tuning import CHUNK, STEP_CYCLES, STORED_VALUE_CYCLES, WARP, value_cycles
from gpusvm.backends.cuda.values import ComputedValues, MatrixValues, Values
from gpusvm.backends.cuda.workspace import BYTES_PER_VARIABLE
from gpusvm.backends.locality import BLOCK, LEAST_ROWS, Prices, has_neighbourhoods
from gpusvm.backends.storage_plan import Demand, Storage, plan_storage
from gpusvm.core.arrays import Array, Precision
from gpusvm.core.data import Matrix, row_totals
from gpusvm.core.kernel import PRODUCT, Kernel

_FRACTION_OF_FREE = 0.5
_LEAST_FRACTION = 2.0**-24  # of any card's memory, less than the smallest block
_STORED_FRACTION = 7 / 8  # of the budget; blocks and state get the rest
_SWEEP_FRACTION = 1 / 2  # of what is left of it, for the blocks of a sweep
_POINTS_PER_ROOM = 1.5  # points save so much that they may take more than other things

_OTHER_TERM_COST = 4  # in instructions, where a product takes one


class Form(NamedTuple):
    """Kernels with the same form have the same points and inner products."""

    real: Precision
    centred: bool
    split: bool
    by_differences: bool
    term: int


class SharedRows:
    """Keeps, for each precision, the points and stored rows of the last form asked for."""

    def __init__(self, device: Device, X: Matrix, cache_bytes: int | None) -> None:
        self.device, self.X, self._cache_bytes = device, X, cache_bytes
        self.serves_many = False  # set once it is known that many problems will come
        self.has_visitors = False  # set for a shard, whose columns are mostly not its own rows
        self._fraction = _FRACTION_OF_FREE
        self._placed: PlacedRows | None = None
        self._norms: dict[tuple[bool, int], Array] = {}  # centred or not, and by term
        self._origins: dict[bool, Array] = {}  # centred or not
        self._points: dict[Form, Points] = {}
        self._stores: dict[Form, RowCache] = {}
        self._demand: Counter[Form] = Counter()  # entries in the matrices of the problems so far
        self.neighbours = Neighbours(device, X)

    def room(self) -> int:
        """The bytes that one piece of work may take. Others may share the card."""
        return int(self.device.free_bytes() * self._fraction)

    def budget(self) -> int:
        """Return ``room``, limited to what stored values have left of ``cache_size``."""
        if self._cache_bytes is None:
            return self.room()
        stored = sum(store.n_bytes for store in self._stores.values())
        return min(self.room(), self._cache_bytes - stored)

    def retrying[T](self, attempt: Callable[[], T]) -> T:
        """Whenever memory runs out, let go of all that can be made again, and halve the budget."""
        while True:
            try:
                return attempt()
            except MemoryError:
                if self._fraction < _LEAST_FRACTION:
                    raise
            self._fraction /= 2
            self._placed, self._points, self._stores = None, {}, {}
            self.neighbours.release()

    def rows_within_room(self, real: Precision) -> int:
        return self.room() // bytes_per_point(self.X, real)

    def holds(self, kernel: Kernel, real: Precision) -> bool:
        """Whether the device has all rows or can have them. If not, they have to be streamed."""
        form = self._form(kernel, real)
        if kernel.is_precomputed or form in self._points:
            return True
        for other in [each for each in self._points if each.real is real or not self.serves_many]:
            del self._points[other]
            self._stores.pop(other, None)
        self._place(kernel.is_precomputed)
        return self.X.shape[0] <= _POINTS_PER_ROOM * self.rows_within_room(real)

    def row_totals(self, shift: float) -> Array:
        """Compute the totals of core/data.py, on the host if the device has no room for
        the rows.
        """
        with suppress(MemoryError):
            if data := self._place().data:
                return total_rows(self.device, data, self.X.shape[1], shift)
        return row_totals(self.X, shift)

    def norms(self, kernel: Kernel) -> Array:
        frame, n_rows = (self._form(kernel, np.float32).centred, kernel.term), self.X.shape[0]
        if frame not in self._norms:
            if self.holds(kernel, np.float32):
                parts = [self.device.download(self._all_points(kernel, np.float32).norms)]
            else:
                count = -(-n_rows // max(self.rows_within_room(np.float32), 1))
                parts = [
                    self.device.download(self.prepare(kernel, np.float32, picks).norms)
                    for picks in np.array_split(np.arange(n_rows), count)
                ]
            self._norms[frame] = np.concatenate(parts)
        return self._norms[frame]

    def prepare(self, kernel: Kernel, real: Precision, picks: Array | None = None) -> Points:
        """Points that are not kept."""
        form = self._form(kernel, real)
        if form.centred not in self._origins:
            self._origins[form.centred] = kernel.origin(self.X)
        placed, origin = self._place(kernel.is_precomputed), self._origins[form.centred]
        tile = self.device.tuning.tensor_tile if form.split else None
        # Up to one chunk of features, the kernel function costs more than the products.
        tries = picks is None and self.X.shape[1] > CHUNK and not self.has_visitors
        high_only = placed.prepare_high_only(origin, tile) if tile and tries else None
        return high_only or placed.prepare(origin, real, picks, tile, form.term)

    def prepare_visitors(self, kernel: Kernel, real: Precision, X: Matrix) -> Points:
        """Other rows, in the form of the points that it holds."""
        form = self._form(kernel, real)
        tile = self.device.tuning.tensor_tile if form.split else None
        origin = self._origins[form.centred]
        return PlacedRows(self.device, X).prepare(origin, real, None, tile, form.term)

    def at_hand(self, kernel: Kernel, real: Precision) -> Values | None:
        """The values, if they need nothing that is not on the device already."""
        if kernel.is_precomputed:
            matrix = self._place(kernel.is_precomputed).data
            assert matrix is not None
            return MatrixValues(self.device, kernel, real, matrix, self.X.shape[1])
        form = self._form(kernel, real)
        if form not in self._points:
            return None
        store = None if self._by_sums(kernel, real) else self._stores.get(form)
        near = None if store else self.neighbours.near(kernel, real)
        return ComputedValues(self.device, kernel, self._points[form], store, near)

    def values_for(
        self, kernel: Kernel, real: Precision, sizes: Array, q: int
    ) -> tuple[Values, Sweeping | None]:
        """Return the values for problems of these sizes, and how to solve them by neighbourhood if
        that pays. The device must hold the rows.
        """
        form = self._form(kernel, real)
        if not kernel.is_precomputed:
            points = self._all_points(kernel, real)
            if self.device.tuning.stores_rows and not (
                self._by_sums(kernel, real) or self.has_visitors
            ):
                self._provide_store(kernel, points, sizes, q)
        tile, stored = self.device.tuning.tensor_tile if form.split else None, form in self._stores
        programs = first_use.for_rounds(self.X, kernel, real, tile, stored)
        if prices := self._prices(kernel, real, sizes, q):
            programs += first_use.for_sweeps(points.variant, self.neighbours.is_local(kernel))
        self.device.may_use(programs)
        found = self.neighbours.find(kernel, points) if prices else None
        sweeping = Sweeping(found, prices) if found and prices else None
        values = self.at_hand(kernel, real)
        assert values is not None
        return values, sweeping

    def _prices(self, kernel: Kernel, real: Precision, sizes: Array, q: int) -> Prices | None:
        """Return the prices of a sweep, or None if problems of these sizes cannot gain by one."""
        if not (has_neighbourhoods(kernel) and sizes.max() > max(LEAST_ROWS, 2 * q)):
            return None
        form, card, side = self._form(kernel, real), self.device.card, min(q, BLOCK)
        store = self._stores.get(form)
        cycles = 0 if store and store.whole else self._value_cycles(form)
        cycles += STORED_VALUE_CYCLES if store else 0  # more blocks bring rows that a cache lacks
        values = card.multiprocessors * STEP_CYCLES / cycles
        room = int(self.budget() * _SWEEP_FRACTION) // (side * side * np.dtype(real).itemsize)
        most = min(room, card.multiprocessors)
        if self.neighbours.is_local(kernel) and not store:
            values = np.inf
        # The first rounds try many rows that do not stay, and a cache computes each in full.
        first_limit = 1 if store and not store.whole else np.inf
        prices = Prices(values, card.multiprocessors, most, side, 2 * side, first_limit)
        return prices if most > 1 else None

    def _place(self, is_precomputed: bool = False) -> PlacedRows:
        """The caller's own rows stay on the device only if that leaves room for their points."""
        if self._placed is None:
            X = self.X
            both = X.size * X.dtype.itemsize + X.shape[0] * bytes_per_point(X, np.float64)
            kept = is_precomputed or both <= self.room()
            if kept:
                each = [bytes_per_point(X, real) for real in (np.float32, np.float64)]
                points = X.shape[0] * (sum if self.serves_many else max)(each)
                needs = getattr(X, "nbytes", 0) + (0 if is_precomputed else points)
                self.device.reserve(needs, job=(X.shape, self._cache_bytes))
            self._placed = PlacedRows(self.device, X, kept)
        return self._placed

    def _all_points(self, kernel: Kernel, real: Precision) -> Points:
        if (form := self._form(kernel, real)) not in self._points:
            self._points[form] = self.prepare(kernel, real)
        return self._points[form]

    def _provide_store(self, kernel: Kernel, points: Points, sizes: Array, q: int) -> None:
        real, n_rows = points.variant.real, self.X.shape[0]
        form = self._form(kernel, real)
        self._demand[form] += int(sizes @ sizes)
        # Tensor cores are so fast that one batch of problems would not repay a whole matrix.
        many = self.serves_many or (len(sizes) > 1 and not form.split)
        working_set, is_local = q * int(sizes.max() > q), self.neighbours.is_local(kernel)
        demand = Demand(n_rows, self._demand[form] * many, working_set, is_local)
        costs = self._value_cycles(form), STORED_VALUE_CYCLES * np.dtype(real).itemsize / 4

        if (store := self._stores.get(form)) is not None:
            if store.whole or plan_storage(demand, store.capacity, *costs) is not Storage.ALL:
                return
            del store, self._stores[form]
        capacity = rows_within(int(self.budget() * _STORED_FRACTION), n_rows, real)
        if (plan := plan_storage(demand, capacity, *costs)) is not Storage.NOTHING:
            if not self.device.may_use(first_use.for_stored_rows(points.variant)):
                return
            # The matrix and the workspace come from the driver in one piece.
            values = (capacity + 8) * (n_rows + WARP) + len(sizes) * q * q
            needs = values * np.dtype(real).itemsize + int(sizes.sum()) * BYTES_PER_VARIABLE
            self.device.reserve(min(needs, self.budget()))
            self._stores[form] = RowCache(
                self.device, kernel, points, capacity, plan is Storage.ALL
            )

    def _value_cycles(self, form: Form) -> float:
        points = self._points[form]
        terms = points.values.size / points.norms.size
        terms *= 1 if form.term == PRODUCT else _OTHER_TERM_COST
        return value_cycles(self.device.card, points.layout, form.real, terms)

    def _by_sums(self, kernel: Kernel, real: Precision) -> bool:
        """Whether w beats stored rows: it is quick for dense rows, and more exact in float64."""
        return kernel.is_linear and (real is np.float64 or not issparse(self.X))

    def _form(self, kernel: Kernel, real: Precision) -> Form:
        tile = self.device.tuning.tensor_tile if suits_tensor_cores(self.X, kernel, real) else None
        split = tile is not None and self.device.may_use(first_use.for_tensor_rounds(self.X, tile))
        centred = kernel.traits.centred and not issparse(self.X)
        return Form(real, centred, split, kernel.by_differences and real is np.float64, kernel.term)
