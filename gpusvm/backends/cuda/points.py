"""Data rows on the device, prepared for the kernels. See points.cuh."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpusvm.backends.cuda.device import Buffer, Device
from gpusvm.backends.cuda.programs import Variant
from gpusvm.backends.cuda.tuning import CHUNK, PLAIN_TILE, WARP, Tile, sparse_tile
from gpusvm.core.arrays import Array, Precision, round_up, spread
from gpusvm.core.data import Matrix, float_type, sparse_arrays
from gpusvm.core.kernel import NORM_POWERS, PRODUCT, Kernel
from gpusvm.core.whole_numbers import ROUNDINGS, unit_of

THREADS = 256
_STRETCH_BYTES = 1 << 26
_SAMPLE = 63  # rows
_FEW_FEATURES = 8  # up to here, plain FMA costs no more than the kernel function


class Points(NamedTuple):
    """Named as the kernels' parameters."""

    values: Buffer
    norms: Buffer
    n_features: int
    layout: str = "DENSE"
    tile: Tile = PLAIN_TILE
    scales: Buffer | None = None
    features: Buffer | None = None
    starts: Buffer | None = None
    high_only: bool = False

    @property
    def variant(self) -> Variant:
        return Variant(self.norms.dtype.type, self.values.dtype.type, self.layout, self.tile)

    def as_rows(self) -> dict[str, Any]:
        """Return the arguments of a kernel whose rows are these points, and its columns others."""
        return {f"row_{name}": value for name, value in self._asdict().items()}


def warp_grid(n_warps: int) -> int:
    """The blocks of THREADS that have this many warps."""
    return max(-(-n_warps * WARP // THREADS), 1)


def bytes_per_point(X: Matrix, real: Precision) -> int:
    """Return the most bytes that a prepared row takes, or for sparse rows their average."""
    itemsize = np.dtype(real).itemsize
    if issparse(X):
        return X.nnz * (itemsize + 4) // X.shape[0] + 24
    return max(X.shape[1] * itemsize, 4 * round_up(X.shape[1], CHUNK) * (itemsize == 4)) + 16


def suits_tensor_cores(X: Matrix, kernel: Kernel, real: Precision) -> bool:
    """The linear kernel sums rows, so it needs them unsplit."""
    wide = not issparse(X) and X.shape[1] > _FEW_FEATURES
    multiplies = kernel.term == PRODUCT and not (kernel.is_linear or kernel.is_precomputed)
    return wide and real is np.float32 and multiplies


def total_rows(device: Device, data: Buffer, n_features: int, shift: float) -> Array:
    """Return (2, rows): each row's sum of its values less ``shift``, and of their squares."""
    n_rows = data.size // n_features
    totals = device.empty(2 * n_rows, np.float64)
    values = {"data": data, "n_rows": n_rows, "n_features": n_features, "shift": shift}
    shape, variant = ((warp_grid(n_rows), 1), THREADS), Variant(source=data.dtype.type)
    device.launch("total_rows", *shape, {**values, "totals": totals}, variant)
    return device.download(totals).reshape(2, n_rows)


class PlacedRows:
    """A matrix in any form, from which points are prepared.

    Dense data from the host crosses the bus once if it is ``kept``, and else whenever it is picked.
    """

    def __init__(self, device: Device, X: Matrix, kept: bool = True) -> None:
        self._device, self._X = device, X
        self.data: Buffer | None = getattr(X, "buffer", None)
        if kept and isinstance(X, np.ndarray) and X.dtype.kind == "f":
            self.data = device.upload(X)

    def prepare(
        self,
        origin: Array,
        real: Precision,
        picks: Array | None = None,
        tensor_tile: Tile | None = None,
        term: int = PRODUCT,
        unit: float | None = None,
    ) -> Points:
        """The picked rows, or all. Sparse rows are never moved to the origin.

        With a ``unit``, which may be zero, tensor cores get high halves only. See split.cu.
        """
        device, X, width = self._device, self._X, self._X.shape[1]
        if issparse(X):
            arrays = sparse_arrays(X if picks is None else X[picks], real, NORM_POWERS[term])
            values, features, starts, norms = map(device.upload, arrays)
            return Points(values, norms, width, "SPARSE", sparse_tile(real), None, features, starts)

        picks = np.arange(X.shape[0]) if picks is None else picks
        n_rows, norms = len(picks), device.empty(len(picks), real)
        if tensor_tile is None:
            kernel, points = "prepare", Points(device.empty(n_rows * width, real), norms, width)
        else:
            words = round_up(width if unit is None else -(-width // 2), CHUNK)
            values = device.empty(n_rows * words, np.uint32)
            scales = device.empty(n_rows, real)
            kernel, points = "split", Points(values, norms, width, "SPLIT", tensor_tile, scales)
            points = points._replace(high_only=unit is not None)
        arguments = {**points._asdict(), "origin": device.upload(origin), "term": term}
        arguments |= {"unit": unit or 0.0, "tolerance": ROUNDINGS * np.finfo(np.float32).eps}
        for first, data, places in self._stretches(picks):
            given = {**arguments, "data": data, "first": first, "n_rows": len(places)}
            given["picks"] = device.upload(places.astype(np.int32))
            variant = Variant(real, data.dtype.type)
            device.launch(kernel, (warp_grid(len(places)), 1), THREADS, given, variant)
        return points

    def prepare_high_only(self, origin: Array, tile: Tile) -> Points | None:
        """Prepare all rows for tensor cores without low halves.

        Returns None unless they are whole numbers or float16 numbers.
        """
        sample = self._X[spread(self._X.shape[0], _SAMPLE)]
        if (unit := unit_of(sample - origin)) is None:
            with np.errstate(over="ignore"):
                are_halves = (sample == sample.astype(np.float16)).all()
                # Moving them would add bits, so they must be about centred as they are.
                if not (
                    are_halves and np.square(sample).sum() < 2 * np.square(sample - origin).sum()
                ):
                    return None
            origin, unit = 0 * origin, 0.0
        points = self.prepare(origin, np.float32, None, tile, unit=unit)
        return points if self._device.download(points.norms).min() >= 0 else None

    def _stretches(self, picks: Array) -> Iterator[tuple[int, Buffer, Array]]:
        """Yield the picks in stretches: where each starts, a buffer that holds its rows, and their
        places in that buffer.
        """
        device, X = self._device, self._X
        if self.data is not None:
            yield 0, self.data, picks + getattr(X, "first_row", 0)
            return
        dtype, room = float_type(X.dtype), min(device.free_bytes() // 4, _STRETCH_BYTES)
        length = min(max(room // (X.shape[1] * dtype.itemsize), 1), max(len(picks), 1))
        data = device.empty(length * X.shape[1], dtype)
        for first in range(0, len(picks), length):
            rows = picks[first : first + length]
            in_one_run = (np.diff(rows) == 1).all()
            stretch = X[rows[0] : rows[-1] + 1] if in_one_run else X[rows]
            device.write(data, stretch.astype(dtype, copy=False))
            yield first, data, np.arange(len(rows))
