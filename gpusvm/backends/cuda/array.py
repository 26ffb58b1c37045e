"""A caller's matrix that is already on the GPU."""

from functools import cached_property
from typing import Any

import numpy as np

from gpusvm.backends.cuda.device import Buffer, Device
from gpusvm.backends.cuda.points import THREADS, PlacedRows, warp_grid
from gpusvm.backends.cuda.programs import Variant
from gpusvm.backends.cuda.tuning import WARP
from gpusvm.core.arrays import Array
from gpusvm.core.data import DeviceArray, Summary

_MOST_WARPS = 4096
_ROWS_PER_WARP = 32  # before more warps are used


class CudaArray(DeviceArray):
    """``shape[0]`` rows of the buffer, from ``first_row``."""

    def __init__(
        self, device: Device, buffer: Buffer, shape: tuple[int, int], first_row: int = 0
    ) -> None:
        self._device, self.buffer, self.first_row = device, buffer, first_row
        self.shape, self.dtype, self.device_name = shape, buffer.dtype, device.name

    @cached_property
    def summary(self) -> Summary:
        """The summary of the whole buffer, even if this array is a slice of it."""
        deviations, squares, _, peaks, norms, negative = self._sums(0.0)
        with np.errstate(all="ignore"):  # the peak reports bad values
            variance = squares.sum() / self.buffer.size - (deviations.sum() / self.buffer.size) ** 2
        return Summary(float(peaks.max()), float(variance), float(norms.max()), negative.any())

    def deviation(self) -> float:
        shift = self._sums(0.0)[0].sum() / self.buffer.size
        return float(self._sums(shift)[2].sum() / self.buffer.size)

    def _sums(self, shift: float) -> Array:
        """Return each warp's six totals as (6, warps), in the order that prepare.cu gives."""
        device, n_rows = self._device, self.buffer.size // self.shape[1]
        blocks = warp_grid(min(n_rows // _ROWS_PER_WARP, _MOST_WARPS))
        sums = device.empty(blocks * THREADS // WARP * 6, np.float64)
        values = {"data": self.buffer, "n_rows": n_rows, "n_features": self.shape[1]}
        values |= {"shift": shift, "sums": sums}
        device.launch("summarise", (blocks, 1), THREADS, values, Variant(source=self.dtype.type))
        return device.download(sums).reshape(-1, 6).T

    def __getitem__(self, rows: Array | slice) -> Any:
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.shape[0])
            return CudaArray(
                self._device, self.buffer, (stop - start, self.shape[1]), self.first_row + start
            )
        return self._device.download(self.picked(rows).buffer).reshape(-1, self.shape[1])

    def picked(self, rows: Array) -> "CudaArray":
        device, width = self._device, self.shape[1]
        points = PlacedRows(device, self).prepare(np.zeros(width), self.dtype.type, rows)
        return CudaArray(device, points.values, (len(rows), width))


def adopt(device: Device, array: Any) -> CudaArray | Array:
    buffer, shape = device.adopt(array)
    if len(shape) == 2 and buffer.size and shape[1] > 1 and buffer.dtype.kind == "f":
        return CudaArray(device, buffer, (shape[0], shape[1]))
    return device.download(buffer).reshape(shape)
