"""Data rows on the device, prepared for the kernels. See points.cuh."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpusvm.backends.cuda.device import Buffer, Device
from gpusvm.backends.cuda.programs import WARP, Variant
from gpusvm.core.arrays import Array, Precision
from gpusvm.core.data import Matrix, listed_rows

THREADS = 256


class Points(NamedTuple):
    """Named as the kernels' parameters."""

    values: Buffer
    features: Buffer
    starts: Buffer
    norms: Buffer
    n_features: int
    layout: str

    @property
    def variant(self) -> Variant:
        return Variant(self.norms.dtype.type, self.values.dtype.type, self.layout)


def warp_grid(n_warps: int) -> int:
    """The blocks of THREADS that have this many warps."""
    return max(-(-n_warps * WARP // THREADS), 1)


class PlacedRows:
    """A matrix in any form, from which points are prepared. Dense data crosses the bus once."""

    def __init__(self, device: Device, X: Matrix) -> None:
        self._device, self._X, self._first_row = device, X, getattr(X, "first_row", 0)
        if not issparse(X):
            self._data: Buffer = device.upload(X) if isinstance(X, np.ndarray) else X.buffer

    def prepare(self, origin: Array, real: Precision, picks: Array | None = None) -> Points:
        """The picked rows, or all. Sparse rows are never moved to the origin."""
        device, X = self._device, self._X
        if issparse(X):
            arrays = listed_rows(X if picks is None else X[picks], real)
            values, features, starts, norms = map(device.upload, arrays)
            return Points(values, features, starts, norms, X.shape[1], "SPARSE")
        picks = (np.arange(X.shape[0]) if picks is None else picks) + self._first_row
        values, norms = device.empty(len(picks) * X.shape[1], real), device.empty(len(picks), real)
        points = self._unlisted(values, norms, "DENSE")
        given = {"picks": device.upload(picks.astype(np.int32)), "origin": device.upload(origin)}
        arguments = {**given, **points._asdict(), "data": self._data, "n_rows": len(picks)}
        variant = Variant(real, self._data.dtype.type)
        device.launch("prepare", (warp_grid(len(picks)), 1), THREADS, arguments, variant)
        return points

    def as_table(self, real: Precision) -> Points:
        return self._unlisted(self._data, self._device.empty(0, real), "TABLE")

    def _unlisted(self, values: Buffer, norms: Buffer, layout: str) -> Points:
        features, starts = self._device.empty(0, np.int32), self._device.empty(0, np.int64)
        return Points(values, features, starts, norms, self._X.shape[1], layout)
