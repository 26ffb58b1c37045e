"""Data rows on the device, prepared for the tile kernels."""

from typing import NamedTuple

from gpusvm.backends.cuda.device import Buffer, Device
from gpusvm.backends.cuda.programs import WARP
from gpusvm.core.arrays import Array, Precision

_THREADS = 256


class Points(NamedTuple):
    """Named as the kernels' parameters."""

    values: Buffer
    norms: Buffer
    n_features: int


def prepare(device: Device, data: Buffer, picks: Array, origin: Array, real: Precision) -> Points:
    """The picked rows of ``data``, whose width is that of ``origin``."""
    n_rows, n_features = len(picks), len(origin)
    points = Points(device.empty(n_rows * n_features, real), device.empty(n_rows, real), n_features)
    given = {"data": data, "picks": device.upload(picks), "origin": device.upload(origin)}
    values = {**given, **points._asdict(), "n_rows": n_rows}
    grid = (-(-n_rows * WARP // _THREADS), 1)
    device.launch("prepare", grid, _THREADS, values, real, data.dtype.type)
    return points
