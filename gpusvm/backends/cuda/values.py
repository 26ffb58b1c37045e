"""Steps 2 and 4, by the cheapest way to the kernel's values: stored, through w, or in tiles."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpusvm.backends.cuda.cache import NO_CACHE, RowCache
from gpusvm.backends.cuda.device import Buffer, Device, Launch
from gpusvm.backends.cuda.neighbours import NO_SKIPPING, Near, skipping_buffers
from gpusvm.backends.cuda.points import THREADS, Points, warp_grid
from gpusvm.backends.cuda.programs import Variant, record
from gpusvm.backends.cuda.tuning import BLOCKS_PER_MULTIPROCESSOR, WARP, Tile, slice_count
from gpusvm.backends.protocol import Product
from gpusvm.core.arrays import Array, Precision, offsets_of
from gpusvm.core.kernel import Kernel

Arguments = Mapping[str, Any]
NO_TWINS = dict.fromkeys(("leaders", "followers", "n_leaders"))  # see targets.cuh
STORED_TILE = Tile(WARP, THREADS, THREADS)
_TALLEST_TILE = 128
_MOST_CLAIMING_BLOCKS = 16
_GRAM_BLOCKS_PER_MULTIPROCESSOR = 16  # of which half lie below the diagonal


class RectangleBounds(NamedTuple):
    """Bounds on a list of rectangles, which only the device knows exactly."""

    n_rectangles: int
    most_targets: int
    targets: int  # of all rectangles together, like columns
    columns: int
    most_columns: int

    @staticmethod
    def within(targets: Sequence[int] | Array, columns: Sequence[int] | Array) -> "RectangleBounds":
        totals = int(sum(targets)), int(sum(columns))
        return RectangleBounds(len(targets), int(max(targets)), *totals, int(max(columns)))


def rectangles_end_to_end(
    n_targets: Sequence[int] | Array, n_columns: Sequence[int] | Array
) -> Array:
    rectangles = np.empty(len(n_targets), record("Rectangle"))
    rectangles["n_targets"], rectangles["n_columns"] = n_targets, n_columns
    rectangles["targets"], rectangles["columns"] = (
        offsets_of(rectangles[name])[:-1] for name in ("n_targets", "n_columns")
    )
    return rectangles


def weights_per_rectangle(kernel: Kernel, n_features: int) -> int:
    """The linear kernel's w, and its rounding errors."""
    return 2 * (n_features + 1) if kernel.is_linear else 0


def partial_sums(device: Device, n_targets: int, n_columns: int) -> int:
    """How many ``partials`` the slices of any update within these sizes need."""
    blocks = BLOCKS_PER_MULTIPROCESSOR * device.card.multiprocessors
    return min(blocks * _TALLEST_TILE, n_targets * (n_columns // WARP + 1))


def bind_update(
    device: Device,
    kernel: str,
    tile: Tile,
    variant: Variant,
    values: Arguments,
    rectangles: RectangleBounds,
    near: Near | None = None,
) -> list[Launch]:
    """An update whose blocks take such tiles, in as many slices as fill the card."""
    down, pitch = max(-(-rectangles.most_targets // tile.rows), 1), max(rectangles.most_targets, 1)
    across = -(-rectangles.most_columns // tile.columns)
    slices = slice_count(device.card, -(-rectangles.targets // tile.rows), across)
    slices = max(min(slices, values["partials"].size // (rectangles.n_rectangles * pitch)), 1)
    values = {**NO_TWINS, **values, "slices": slices, "slice_pitch": pitch, "width": tile.columns}
    values["order"] = values["leaders"] or values["order"]
    grid, most_columns = (
        (down * slices, rectangles.n_rectangles),
        -(-across // slices) * tile.columns,
    )
    if near:
        launches = near.bind(device, values, grid, tile, most_columns)
    else:
        launches, values = [], values | NO_SKIPPING
    launches.append(device.bind(kernel, grid, tile.threads, values, variant, tile.shared_bytes))
    if slices > 1:
        grid = (-(-pitch // THREADS), rectangles.n_rectangles)
        launches.append(device.bind("add_slices", grid, THREADS, values))
    return launches


def bind_sum_rows(device: Device, points: Points, values: Arguments, n_rectangles: int) -> Launch:
    blocks = points.n_features // THREADS + 1 if points.layout == "DENSE" else 1
    return device.bind("sum_rows", (blocks, n_rectangles), THREADS, values, points.variant)


class Values(Protocol):
    """``values`` holds the arrays that the steps work on, by the names of kernels' parameters."""

    real: Precision
    weights_per_rectangle: (
        int  # a rectangle's part of ``w``, a float64 array that the caller supplies
    )

    @property
    def near(self) -> Near | None:
        """Which cells are near which, if updates skip far columns.

        The caller then supplies ``skipping_buffers``.
        """

    def solver_arguments(self, rectangles: RectangleBounds) -> Arguments:
        """What ``solve`` needs, to list these rectangles and to claim their rows."""

    def gram(self, values: Arguments, n_tasks: int, side: int) -> Launch:
        """``side`` is that of the largest block."""

    def update(
        self, values: Arguments, rectangles: RectangleBounds, claims: RectangleBounds | None = None
    ) -> list[Launch]:
        """Bind an update.

        If ``solve`` lists the rectangles, ``claims`` are the bounds that it was given.
        """


class MatrixValues:
    """Kernel values read from a whole matrix: of inner products, if there are ``norms``, or else
    the caller's precomputed kernel.
    """

    weights_per_rectangle, near = 0, None

    def __init__(
        self,
        device: Device,
        kernel: Kernel,
        real: Precision,
        matrix: Buffer,
        pitch: int,
        norms: Buffer | None = None,
    ) -> None:
        self._device, self.real, self._variant = device, real, Variant(real, matrix.dtype.type)
        self._own = {"kernel": kernel, "matrix": matrix, "pitch": pitch, "norms": norms}

    def solver_arguments(self, rectangles: RectangleBounds) -> Arguments:
        return NO_CACHE

    def gram(self, values: Arguments, n_tasks: int, side: int) -> Launch:
        grid, values = (warp_grid(side), n_tasks), {**values, **self._own}
        return self._device.bind("gather_block", grid, THREADS, values, self._variant)

    def update(
        self, values: Arguments, rectangles: RectangleBounds, claims: RectangleBounds | None = None
    ) -> list[Launch]:
        return self.read({**values, **NO_CACHE}, rectangles)

    def read(self, values: Arguments, rectangles: RectangleBounds) -> list[Launch]:
        values = {**values, **self._own}
        return bind_update(
            self._device, "update_stored", STORED_TILE, self._variant, values, rectangles
        )


class ComputedValues:
    """Kernel values computed from points, or read from stored rows where that pays."""

    def __init__(
        self,
        device: Device,
        kernel: Kernel,
        points: Points,
        cache: RowCache | None = None,
        near: Near | None = None,
    ) -> None:
        self._device, self._points, self._cache, self.near = device, points, cache, near
        self._own, self.real = {**points._asdict(), "kernel": kernel}, points.variant.real
        self.weights_per_rectangle = weights_per_rectangle(kernel, points.n_features)

    def solver_arguments(self, rectangles: RectangleBounds) -> Arguments:
        return (
            self._cache.arguments_for(rectangles.targets, rectangles.columns)
            if self._cache
            else NO_CACHE
        )

    def gram(self, values: Arguments, n_tasks: int, side: int) -> Launch:
        if (cache := self._cache) and cache.whole:
            # A scattered read from beyond the L2 cache costs more than a tensor core's product.
            far = cache.n_bytes > self._device.card.l2_bytes
            if not (far and self._points.layout == "SPLIT"):
                return self._stored(cache).gram(values, n_tasks, side)
        tile = self._points.tile
        down, across = -(-side // tile.rows), -(-side // tile.columns)
        # A block's copies overlap from one tile to the next, so it takes as many as it can.
        blocks = _GRAM_BLOCKS_PER_MULTIPROCESSOR * self._device.card.multiprocessors
        span = min(n_tasks * down * across // blocks + 1, across) * tile.columns
        grid = (down * -(-values["q"] // span), n_tasks)
        values, variant = {**values, **self._own, "span": span}, self._points.variant
        return self._device.bind("gram", grid, tile.threads, values, variant, tile.shared_bytes)

    def update(
        self, values: Arguments, rectangles: RectangleBounds, claims: RectangleBounds | None = None
    ) -> list[Launch]:
        device, points, cache = self._device, self._points, self._cache
        values = {**values, **self.solver_arguments(claims or rectangles), **self._own}
        if cache and cache.whole:
            return self._stored(cache).update(values, rectangles)
        if cache and values["capacity"]:
            blocks = min(
                rectangles.columns // (rectangles.n_rectangles * THREADS) + 1, _MOST_CLAIMING_BLOCKS
            )
            claim = device.bind(
                "claim_rows",
                (blocks, rectangles.n_rectangles),
                THREADS,
                values,
                Variant(self.real, self.real),
            )
            read = self._stored(cache).read(values, rectangles)
            return [*([] if claims else [claim]), cache.store_rows, *read]
        if self.weights_per_rectangle:
            values = {**values, "bias": 0.0, "adds": True, "exactly": self.real is np.float64}
            grid = (warp_grid(rectangles.most_targets), rectangles.n_rectangles)
            project = device.bind("project", grid, THREADS, values, points.variant)
            return [bind_sum_rows(device, points, values, rectangles.n_rectangles), project]
        return self.update_by(points, values, rectangles, self.near)

    def update_by(
        self,
        columns: Points,
        values: Arguments,
        rectangles: RectangleBounds,
        near: Near | None = None,
    ) -> list[Launch]:
        """Bind an update in tiles, whose ``changed`` columns are rows of these other points."""
        points, along = self._points, {f"column_{k}": v for k, v in columns._asdict().items()}
        values = {**values, **self._own, **along}
        return bind_update(
            self._device, "update", points.tile, points.variant, values, rectangles, near
        )

    def _stored(self, cache: RowCache) -> MatrixValues:
        stored = cache.matrix, cache.pitch, self._points.norms
        return MatrixValues(self._device, self._own["kernel"], self.real, *stored)


def rectangle_buffers(
    device: Device, values: Values, products: Sequence[Product]
) -> dict[str, Buffer]:
    """What ``values.update`` needs to leave the products end to end in ``f``."""
    rows, columns, weights = zip(*products, strict=True)
    rectangles = rectangles_end_to_end(list(map(len, rows)), list(map(len, columns)))
    n_targets = rectangles["n_targets"].sum()
    given = {
        "rectangles": rectangles,
        "order": np.arange(n_targets, dtype=np.int32),
        "rows": np.concatenate(rows, dtype=np.int32),
        "changed": np.concatenate(columns, dtype=np.int32),
        "delta": np.concatenate(weights, dtype=values.real),
        "f": np.zeros(n_targets),
    }
    lists = skipping_buffers(device, n_targets) if values.near else {}
    if values.near:  # rows and columns go by place, so that a tile has few cells
        places = values.near.places
        given["order"] = _by_place(places[given["rows"]], rectangles["n_targets"])
        along = _by_place(places[given["changed"]], rectangles["n_columns"])
        given["changed"], given["delta"] = given["changed"][along], given["delta"][along]
    w = device.empty(len(rectangles) * values.weights_per_rectangle, np.float64)
    n_partials = partial_sums(device, len(rectangles) * max(map(len, rows)), max(map(len, columns)))
    partials = device.empty(n_partials, np.float64)
    return {
        "w": w,
        "partials": partials,
        **{name: device.empty(*shape) for name, shape in lists.items()},
        **{name: device.upload(array) for name, array in given.items()},
    }


def _by_place(places: Array, sizes: Array) -> Array:
    """The order that sorts each of these pieces."""
    order = np.argsort(places, kind="stable")
    if len(sizes) > 1:
        pieces = np.repeat(np.arange(len(sizes), dtype=np.uint16), sizes)
        order = order[np.argsort(pieces[order], kind="stable")]
    return order.astype(np.int32)


def run(launches: Sequence[Launch]) -> None:
    for launch in launches:
        launch()
