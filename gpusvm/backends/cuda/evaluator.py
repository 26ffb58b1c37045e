"""Prediction on a GPU."""

from functools import reduce
from typing import Any

import numpy as np

from gpusvm.backends.cuda.device import Buffer, Device
from gpusvm.backends.cuda.first_use import for_tensor_prediction
from gpusvm.backends.cuda.points import PlacedRows, Points, bytes_per_point, suits_tensor_cores
from gpusvm.core.arrays import Array, Precision
from gpusvm.core.data import Matrix
from gpusvm.core.expansion import Expansion

_BLOCKS_PER_MULTIPROCESSOR = 4  # in a chunk
_BYTES_PER_TERM = 24
_LEAST_CHUNK_BYTES = 1 << 23  # a smaller copy is not worth hiding


class CudaEvaluator:
    """Keeps the model on the device, or if it is too large takes it there in parts on each call."""

    def __init__(self, device: Device, expansion: Expansion, precision: Precision) -> None:
        self._device, self._expansion, self._real = device, expansion, precision
        self._origin = expansion.kernel.origin(expansion.vectors)
        self._whole: _PlacedModel | None = None

    def __call__(self, X: Matrix) -> Array:
        vectors = self._expansion.vectors
        n_vectors, n_terms = vectors.shape[0], len(self._expansion.term_vectors)
        each = bytes_per_point(vectors, self._real) + _BYTES_PER_TERM * n_terms // n_vectors
        span = n_vectors if self._whole else max(self._device.free_bytes() // 2 // each, 1)
        while True:
            try:
                if span < n_vectors:
                    parts = (self._part(first, first + span) for first in range(0, n_vectors, span))
                    return reduce(np.add, (self._place(part)(X) for part in parts))
                self._whole = self._whole or self._place(self._expansion)
                return self._whole(X)
            except MemoryError:
                if span == 1:
                    raise
            self._whole, span = None, max(min(span, n_vectors) // 2, 1)

    def _place(self, expansion: Expansion) -> "_PlacedModel":
        return _PlacedModel(self._device, expansion, self._real, self._origin)

    def _part(self, first: int, stop: int) -> Expansion:
        whole = self._expansion
        own = (first <= whole.term_vectors) & (whole.term_vectors < stop)
        terms = whole.term_vectors[own] - first, whole.term_outputs[own], whole.term_weights[own]
        return Expansion(whole.kernel, whole.vectors[first:stop], whole.n_outputs, *terms)


class PlacedTerms:
    """An expansion whose vectors have been prepared as ``points``."""

    def __init__(self, device: Device, points: Points, expansion: Expansion) -> None:
        self._device, runs = device, expansion.runs(points.tile.columns, points.variant.real)
        self._model: dict[str, Any] = {
            **points._asdict(),
            **{name: device.upload(array) for name, array in runs._asdict().items()},
            "kernel": expansion.kernel,
            "n_vectors": points.norms.size,
            "n_outputs": expansion.n_outputs,
        }

    def start(self, rows: Points) -> Buffer:
        """Where the (outputs, rows) values will be."""
        n_rows, tile, variant = rows.norms.size, rows.tile, rows.variant
        out = self._device.empty(self._model["n_outputs"] * n_rows, np.float64)
        given = {f"row_{name}": value for name, value in rows._asdict().items()}
        arguments = {**self._model, **given, "n_rows": n_rows, "out": out}
        grid, shared_bytes = (-(-n_rows // tile.rows), 1), tile.prediction_bytes(variant.real)
        self._device.launch("predict", grid, tile.threads, arguments, variant, shared_bytes)
        return out


class _PlacedModel:
    def __init__(
        self, device: Device, expansion: Expansion, precision: Precision, origin: Array
    ) -> None:
        self._device, self._real, self._n_outputs = device, precision, expansion.n_outputs
        kernel, vectors, self._origin = expansion.kernel, expansion.vectors, origin
        split = suits_tensor_cores(vectors, kernel, precision)
        tile = device.tuning.prediction_tile if split else None
        self._tensor_tile = tile if tile and device.may_use(for_tensor_prediction(tile)) else None
        points = self._prepare(PlacedRows(device, vectors, kept=False))
        self._tile, self._terms = points.tile, PlacedTerms(device, points, expansion)

    def __call__(self, X: Matrix) -> Array:
        device, n_rows = self._device, X.shape[0]
        row_bytes = 3 * bytes_per_point(X, np.float64) + 8 * self._n_outputs
        filling = _BLOCKS_PER_MULTIPROCESSOR * device.card.multiprocessors * self._tile.rows
        wanted = filling * -(-_LEAST_CHUNK_BYTES // (filling * row_bytes))
        chunk = max(min(wanted, device.free_bytes() // 2 // row_bytes, n_rows), 1)
        parts: list[Array] = []
        while True:
            try:
                self._evaluate(X, chunk, parts)
                return np.concatenate(parts)
            except MemoryError:
                if chunk == 1:
                    raise
            chunk //= 2

    def _evaluate(self, X: Matrix, chunk: int, parts: list[Array]) -> None:
        """Add the rows that ``parts`` lacks. A chunk goes up while the one before is computed."""
        device, done = self._device, sum(map(len, parts))
        placed = PlacedRows(device, X[done : done + chunk])
        for start in range(done + chunk, X.shape[0] + chunk, chunk):
            rows = self._prepare(placed)
            out = self._terms.start(rows)
            spent = placed  # to free memory is to wait for the device, so not yet
            if start < X.shape[0]:
                placed = PlacedRows(device, X[start : start + chunk])
            parts.append(device.download(out).reshape(self._n_outputs, -1).T)
            del rows, out, spent

    def _prepare(self, placed: PlacedRows) -> Points:
        return placed.prepare(self._origin, self._real, None, self._tensor_tile)
