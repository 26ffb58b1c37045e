"""Prediction on a GPU."""

import numpy as np

from gpusvm.backends.cuda.device import Device
from gpusvm.backends.cuda.points import Points, prepare
from gpusvm.backends.cuda.programs import TILE, TILE_THREADS
from gpusvm.core.arrays import Array, Precision
from gpusvm.core.expansion import Expansion


class CudaEvaluator:
    def __init__(self, device: Device, expansion: Expansion, precision: Precision) -> None:
        self._device, self._real, self._n_outputs = device, precision, expansion.n_outputs
        self._origin = expansion.kernel.origin(expansion.vectors)
        runs = expansion.runs(TILE, precision)
        self._model = {
            **self._points(expansion.vectors)._asdict(),
            **{name: device.upload(array) for name, array in runs._asdict().items()},
            "n_vectors": len(expansion.vectors),
            "n_outputs": expansion.n_outputs,
            "kernel": expansion.kernel,
        }

    def __call__(self, X: Array) -> Array:
        row_bytes = 16 * X.shape[1] + 8 * self._n_outputs + 16
        chunk = max(self._device.free_bytes() // 2 // row_bytes, 1)
        return np.concatenate([self._evaluate(X[a : a + chunk]) for a in range(0, len(X), chunk)])

    def _evaluate(self, X: Array) -> Array:
        device, rows = self._device, self._points(X)
        out = device.empty(self._n_outputs * len(X), np.float64)
        given = {"row_values": rows.values, "row_norms": rows.norms, "n_rows": len(X), "out": out}
        grid = (-(-len(X) // TILE), 1)
        device.launch("predict", grid, TILE_THREADS, {**self._model, **given}, self._real)
        return device.download(out).reshape(self._n_outputs, len(X)).T

    def _points(self, X: Array) -> Points:
        picks = np.arange(len(X), dtype=np.int32)
        return prepare(self._device, self._device.upload(X), picks, self._origin, self._real)
