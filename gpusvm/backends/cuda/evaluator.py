"""Prediction on a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusvm.backends.cuda.device import Device
from gpusvm.backends.cuda.first_use import for_tensor_prediction
from gpusvm.backends.cuda.neighbours import cells_among, neighbourhoods_of
from gpusvm.backends.cuda.points import (
    THREADS,
    PlacedRows,
    Points,
    bytes_per_point,
    suits_tensor_cores,
    warp_grid,
)
from gpusvm.backends.cuda.readout import start_readout
from gpusvm.backends.cuda.tuning import slice_count
from gpusvm.backends.locality import is_local
from gpusvm.backends.protocol import Evaluator
from gpusvm.core.arrays import Array, Precision, offsets_of
from gpusvm.core.data import Matrix
from gpusvm.core.expansion import Expansion
from gpusvm.core.library import NUMPY
from gpusvm.core.neighbourhoods import Located, VectorTour
from gpusvm.core.readout import (
    PLAIN,
    VALUES,
    WINNERS,
    Reading,
    Readout,
    joined,
    read_on_host,
)

_BLOCKS_PER_MULTIPROCESSOR = 4  # in a chunk
_BYTES_PER_TERM = 24
_LEAST_CHUNK_BYTES = 1 << 23  # a smaller copy is not worth hiding
_LEAST_LOCATED_BYTES = 1 << 29  # to locate a chunk has a fixed cost, and a larger one skips more
_VALUES_ON_THE_HOST = 1 << 22


class CudaEvaluator(Evaluator):
    """Keeps the model on the device, or if it is too large takes it there in parts on each call."""

    def __init__(self, device: Device, expansion: Expansion, precision: Precision) -> None:
        self._device, self._expansion, self._real = device, expansion, precision
        self._origin = expansion.kernel.origin(expansion.vectors)
        self._whole: _PlacedModel | None = None

    def read(self, X: Matrix, readout: Readout) -> Reading:
        vectors = self._expansion.vectors
        n_vectors, n_terms = vectors.shape[0], len(self._expansion.term_vectors)
        each = bytes_per_point(vectors, self._real) + _BYTES_PER_TERM * n_terms // n_vectors
        span = n_vectors if self._whole else max(self._device.free_bytes() // 2 // each, 1)
        while True:
            try:
                if span < n_vectors:
                    return self._read_in_parts(X, readout, span)
                self._whole = self._whole or self._place(self._expansion)
                return self._whole.read(X, readout)
            except MemoryError:
                if span == 1:
                    raise
            self._whole, span = None, max(min(span, n_vectors) // 2, 1)

    def _read_in_parts(self, X: Matrix, readout: Readout, span: int) -> Reading:
        whole, readings = self._expansion, []
        step = max(_VALUES_ON_THE_HOST // whole.n_outputs, 1)
        for rows in (X[top : top + step] for top in range(0, X.shape[0], step)):
            values, errors = whole.offsets(), np.zeros(1)
            for first in range(0, whole.vectors.shape[0], span):
                part = self._place(self._part(first, first + span)).read(rows, PLAIN)
                with np.errstate(over="ignore", invalid="ignore"):
                    values, errors = values + part.result, errors + part.squared_errors
            readings.append(read_on_host(readout, values, errors))
        return joined(readings)

    def _place(self, expansion: Expansion) -> "_PlacedModel":
        return _PlacedModel(self._device, expansion, self._real, self._origin)

    def _part(self, first: int, stop: int) -> Expansion:
        whole = self._expansion
        own = (first <= whole.term_vectors) & (whole.term_vectors < stop)
        terms = whole.term_vectors[own] - first, whole.term_outputs[own], whole.term_weights[own]
        factors = None if whole.error_factors is None else whole.error_factors[first:stop]
        vectors = whole.vectors[first:stop]
        return Expansion(whole.kernel, vectors, whole.n_outputs, *terms, error_factors=factors)


class PlacedTerms:
    """An expansion whose vectors have been prepared as ``points``."""

    def __init__(self, device: Device, points: Points, expansion: Expansion) -> None:
        real, factors = points.variant.real, expansion.error_factors
        self._device, runs = device, expansion.runs(points.tile.columns, real)
        self._model: dict[str, Any] = {
            **points._asdict(),
            **{name: device.upload(array) for name, array in runs._asdict().items()},
            "intercepts": device.upload(expansion.offsets()),
            "error_factors": None if factors is None else device.upload(factors.astype(real)),
            "kernel": expansion.kernel,
            "n_vectors": points.norms.size,
            "n_outputs": expansion.n_outputs,
        }

    def start(
        self, rows: Points, readout: Readout = PLAIN, located: Located | None = None
    ) -> Callable[[], Reading]:
        """Queue the work, and return what waits for it. ``located`` rows skip far vectors."""
        device, n_rows, n_outputs = self._device, rows.norms.size, self._model["n_outputs"]
        tile, variant = rows.tile, rows.variant
        down, across = -(-n_rows // tile.rows), -(-self._model["n_vectors"] // tile.columns)
        slices = 1 if located else slice_count(device.card, down, across)
        if slices > 1:
            slices = max(min(slices, device.free_bytes() // (32 * (n_outputs + 1) * n_rows)), 1)
        values = {
            **self._model,
            **rows.as_rows(),
            **_near_tiles(device, located, tile.rows),
            "n_rows": n_rows,
            "slices": slices,
            "out": device.empty(slices * (n_outputs + 1) * n_rows, np.float64),
            "decisions": device.empty(n_rows * n_outputs, np.float64),
            "squared_errors": device.empty(n_rows, np.float64),
        }
        shared_bytes = tile.prediction_bytes(variant.real)
        device.launch("predict", (down, slices), tile.threads, values, variant, shared_bytes)
        device.launch("sum_decisions", (warp_grid(n_rows), 1), THREADS, values)
        result, stays = values["decisions"], readout.library != NUMPY
        on_device = readout.over_many_pairs or stays
        if on_device and readout.kind != VALUES:
            result = start_readout(device, readout, result, n_rows)

        def fetch() -> Reading:
            errors = device.download(values["squared_errors"])
            if not on_device:
                return read_on_host(readout, device.download(result).reshape(n_rows, -1), errors)
            shape = (n_rows,) if readout.kind == WINNERS else (n_rows, result.size // n_rows)
            if stays:
                return Reading(readout.library.xp.from_dlpack(device.export(result, shape)), errors)
            return Reading(device.download(result).reshape(shape), errors)

        return fetch


def _near_tiles(device: Device, located: Located | None, height: int) -> dict[str, Any]:
    """The lists that predict.cu describes."""
    if located is None:
        return dict.fromkeys(("order", "tile_starts", "tiles"))
    near = located.near(slice(None), height)
    near[:, -1] = True
    lists = {"order": located.order, "tile_starts": offsets_of(near.sum(axis=1))}
    lists["tiles"] = np.nonzero(near)[1]
    return {name: device.upload(each.astype(np.int32)) for name, each in lists.items()}


class _PlacedModel:
    def __init__(
        self, device: Device, expansion: Expansion, precision: Precision, origin: Array
    ) -> None:
        self._device, self._real, self._n_outputs = device, precision, expansion.n_outputs
        kernel, vectors, self._origin = expansion.kernel, expansion.vectors, origin
        self._term, split = kernel.term, suits_tensor_cores(vectors, kernel, precision)
        tile = device.tuning.prediction_tile if split else None
        self._tensor_tile = tile if tile and device.may_use(for_tensor_prediction(tile)) else None
        placed, self._tour = PlacedRows(device, vectors, kept=False), None
        points = self._prepare(placed)
        if is_local(kernel, vectors) and (
            found := neighbourhoods_of(device, points, vectors, True)
        ):
            self._tour = tour = VectorTour(found, kernel, precision, points.tile.columns)
            self._landmarks = np.argsort(tour.order)[found.landmarks].astype(np.int32)
            del points
            points, expansion = self._prepare(placed, tour.order), expansion.renumbered(tour.order)
        self._points, self._terms = points, PlacedTerms(device, points, expansion)
        self._filling = _BLOCKS_PER_MULTIPROCESSOR * device.card.multiprocessors * points.tile.rows

    def read(self, X: Matrix, readout: Readout) -> Reading:
        device, n_rows = self._device, X.shape[0]
        row_bytes = 3 * bytes_per_point(X, np.float64) + 16 * (self._n_outputs + 2)
        least = _LEAST_LOCATED_BYTES if self._tour else _LEAST_CHUNK_BYTES
        wanted = self._filling * -(-least // (self._filling * row_bytes))
        chunk = max(min(wanted, device.free_bytes() // 2 // row_bytes, n_rows), 1)
        parts: list[Reading] = []
        while True:
            try:
                self._evaluate(X, readout, chunk, parts)
                return joined(parts, readout.library)
            except MemoryError:
                if chunk == 1:
                    raise
            chunk //= 2

    def _evaluate(self, X: Matrix, readout: Readout, chunk: int, parts: list[Reading]) -> None:
        """Add the rows that ``parts`` lacks. A chunk goes up while the one before is computed."""
        device, done = self._device, sum(len(each.squared_errors) for each in parts)
        placed = PlacedRows(device, some := X[done : done + chunk])
        for start in range(done + chunk, X.shape[0] + chunk, chunk):
            rows = self._prepare(placed)
            fetch = self._terms.start(rows, readout, self._locate(rows, some))
            spent = placed  # to free memory is to wait for the device, so not yet
            if start < X.shape[0]:
                placed = PlacedRows(device, some := X[start : start + chunk])
            parts.append(fetch())
            del rows, fetch, spent

    def _locate(self, rows: Points, X: Matrix) -> Located | None:
        """Rows too few to fill the card would take longer to locate than to compute in full."""
        if self._tour is None or X.shape[0] < self._filling:
            return None
        cells = cells_among(self._device, rows, X, self._points, self._landmarks)
        return self._tour.locate(cells) if cells else None

    def _prepare(self, placed: PlacedRows, picks: Array | None = None) -> Points:
        return placed.prepare(self._origin, self._real, picks, self._tensor_tile, self._term)
