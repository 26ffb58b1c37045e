"""Prediction on a GPU."""

import numpy as np

from gpusvm.backends.cuda.device import Device
from gpusvm.backends.cuda.points import PlacedRows, Points
from gpusvm.backends.cuda.programs import TILE, TILE_THREADS
from gpusvm.core.arrays import Array, Precision
from gpusvm.core.data import Matrix
from gpusvm.core.expansion import Expansion


class CudaEvaluator:
    def __init__(self, device: Device, expansion: Expansion, precision: Precision) -> None:
        self._device, self._real, self._n_outputs = device, precision, expansion.n_outputs
        self._origin = expansion.kernel.origin(expansion.vectors)
        runs = expansion.runs(TILE, precision)
        self._model = {
            **self._points(expansion.vectors)._asdict(),
            **{name: device.upload(array) for name, array in runs._asdict().items()},
            "n_vectors": expansion.vectors.shape[0],
            "n_outputs": expansion.n_outputs,
            "kernel": expansion.kernel,
        }

    def __call__(self, X: Matrix) -> Array:
        n_rows = X.shape[0]
        row_bytes = 16 * X.size // n_rows + 8 * self._n_outputs + 24
        chunk = max(self._device.free_bytes() // 2 // row_bytes, 1)
        return np.concatenate([self._evaluate(X[a : a + chunk]) for a in range(0, n_rows, chunk)])

    def _evaluate(self, X: Matrix) -> Array:
        device, rows, n_rows = self._device, self._points(X), X.shape[0]
        out = device.empty(self._n_outputs * n_rows, np.float64)
        given = {f"row_{name}": value for name, value in rows._asdict().items()}
        arguments = {**self._model, **given, "n_rows": n_rows, "out": out}
        device.launch("predict", (-(-n_rows // TILE), 1), TILE_THREADS, arguments, rows.variant)
        return device.download(out).reshape(self._n_outputs, n_rows).T

    def _points(self, X: Matrix) -> Points:
        return PlacedRows(self._device, X).prepare(self._origin, self._real)
