"""Finding rows' neighbourhoods on a GPU, and listing the columns that an update cannot skip."""

from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpusvm.backends.cuda.device import Buffer, Device, Launch
from gpusvm.backends.cuda.points import THREADS, Points
from gpusvm.backends.cuda.tuning import CHUNK, WARP, Tile
from gpusvm.backends.locality import is_local
from gpusvm.core.arrays import Array, Precision
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import Kernel
from gpusvm.core.neighbourhoods import Cells, Neighbourhoods, find_neighbourhoods, rounding_of

# For an update that skips nothing. See near.cuh.
NO_SKIPPING: dict[str, Any] = {"granules": None, "near_counts": None}
NO_SKIPPING.update(granule_bits=0, granule_pitch=0)
_GRANULES_PER_TARGET = 16
_MOST_GRANULES = 4096  # of a block; finer ones would take longer to list than they save
_FEW_TOURS = 5  # if a kernel is not local, more would take longer to find than they save
_SAFE_NORMS = 1e-30, 1e30
_SIGN = np.uint32(1 << 31)


class CellFinder:
    """Finds the cells of some points, the rows, around landmarks that are among the columns."""

    def __init__(
        self, device: Device, rows: Points, columns: Points, norms: Array, rounding: float
    ) -> None:
        """``norms`` are the rows'."""
        self._device, self._norms, self._rounding = device, norms, rounding
        self._points, self._variant = {**columns._asdict(), **rows.as_rows()}, rows.variant
        self._nearest = device.empty(len(norms), np.uint64)

    def cells(self, landmarks: Array) -> Cells:
        """They have no leads yet."""
        self._device.write(self._nearest, np.zeros(len(self._norms), np.uint64))
        self._launch(None, landmarks, self._nearest, None)
        cells, keys = self._device.download(self._nearest).view(np.uint32).reshape(-1, 2).T
        remoteness = self._norms - np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float32)
        return Cells((~cells).astype(np.int16), np.zeros((1, 1)), remoteness, self._rounding)

    def with_leads(self, cells: Cells, landmarks: Array) -> Cells:
        """``cells`` are the last that were found."""
        return cells._replace(leads=self._leads(None, landmarks, self._nearest))

    def distances(self, landmarks: Array) -> Array:
        """The landmarks' distances are their leads, if each is taken as its own cell."""
        keys = self._norms[landmarks].astype(np.float32).view(np.uint32) | _SIGN
        own = np.column_stack([~np.arange(len(keys), dtype=np.uint32), keys]).view(np.uint64)
        return self._leads(landmarks, landmarks, self._device.upload(own))

    def _leads(self, picks: Array | None, landmarks: Array, nearest: Buffer) -> Array:
        leads = self._device.upload(np.full(len(landmarks) ** 2, np.inf, np.float32).view(np.int32))
        self._launch(picks, landmarks, nearest, leads)
        return self._device.download(leads).view(np.float32).reshape(len(landmarks), -1)

    def _launch(
        self, picks: Array | None, landmarks: Array, nearest: Buffer, leads: Buffer | None
    ) -> None:
        device, tile = self._device, self._variant.tile
        values = {**self._points, "landmarks": device.upload(landmarks), "nearest": nearest}
        values |= {"picks": None if picks is None else device.upload(picks), "leads": leads}
        values |= {"n_rows": nearest.size, "n_cells": len(landmarks)}
        grid = (-(-nearest.size // tile.rows), 1)
        device.launch("find_cells", grid, tile.threads, values, self._variant, tile.shared_bytes)


def _finder(device: Device, rows: Points, columns: Points, X: Matrix) -> CellFinder | None:
    """``X`` holds the rows. Returns None if their distances are beyond the range of float32."""
    norms = device.download(rows.norms)
    if not _SAFE_NORMS[0] < (largest := float(norms.max())) < _SAFE_NORMS[1]:
        return None
    longest_sum = max(int(np.diff(X.indptr).max()) if issparse(X) else X.shape[1], CHUNK)
    return CellFinder(device, rows, columns, norms, rounding_of(largest, longest_sum))


def neighbourhoods_of(
    device: Device, points: Points, X: Matrix, with_leads: bool
) -> Neighbourhoods | None:
    """Divide X's points into neighbourhoods, if float32 can hold their distances.

    The leads are found only on request, since only skipping needs them.
    """
    if not (finder := _finder(device, points, points, X)):
        return None
    found = find_neighbourhoods(lambda _, each: finder.cells(each), finder.distances, X.shape[0])
    if not with_leads:
        return replace(found, n_tours=_FEW_TOURS)
    return replace(found, cells=finder.with_leads(found.cells, found.landmarks))


def cells_among(
    device: Device, rows: Points, X: Matrix, columns: Points, landmarks: Array
) -> Cells | None:
    """Find the cells of X's points around other points' landmarks, if float32 can."""
    finder = _finder(device, rows, columns, X)
    return finder.with_leads(finder.cells(landmarks), landmarks) if finder else None


class Near(NamedTuple):
    """Which cells are near which, under one kernel. Cells are numbered along the first tour."""

    places: Array  # (rows,) int16
    arguments: dict[str, Any]

    def of(self, device: Device, picks: Array) -> "Near":
        """Return the same for points that are only the picked rows."""
        places = self.places[picks]
        return Near(places, {**self.arguments, "places": device.upload(places)})

    def bind(
        self, device: Device, values: dict[str, Any], grid: tuple[int, int], tile: Tile, most: int
    ) -> list[Launch]:
        """Bind the listing of near columns for an update with this grid, whose blocks have up to
        ``most`` columns. The lists' sizes go into ``values``. If they have no room, nothing is
        skipped.
        """
        blocks = grid[0] * grid[1]
        if blocks > values["near_counts"].size:
            values.update(NO_SKIPPING)
            return []
        pitch = min(values["granules"].size // blocks, _MOST_GRANULES)
        values.update(granule_bits=int(max(most - 1, 0) // pitch).bit_length(), granule_pitch=pitch)
        given = {**values, **self.arguments, "height": tile.rows}
        return [device.bind("list_near", grid, THREADS, given)]


def skipping_buffers(device: Device, n_targets: int) -> dict[str, tuple[int, type]]:
    """The size and type of each that updates of so many targets need."""
    blocks = n_targets // 8 + 4 * device.card.multiprocessors
    granules = _GRANULES_PER_TARGET * n_targets + _MOST_GRANULES * device.card.multiprocessors
    return {"granules": (min(granules, 2**31 - 1), np.int32), "near_counts": (blocks, np.int32)}


def placed_near(device: Device, places: Array, near: Array) -> Near:
    bits = np.packbits(np.pad(near, ((0, 0), (0, -len(near) % WARP))), 1, "little")
    words = np.ascontiguousarray(bits).view(np.uint32)
    own = {"places": device.upload(places), "near": device.upload(words)}
    return Near(places, {**own, "words": words.shape[1]})


class Neighbours:
    """The neighbourhoods of one data set, which are found once and serve every gamma."""

    def __init__(self, device: Device, X: Matrix) -> None:
        self._device, self._X = device, X
        self.is_local = cache(partial(is_local, X=X))
        self._found: Neighbourhoods | None = None
        self._has_leads = False
        self._near: dict[tuple[Kernel, Precision], Near] = {}  # the latest

    def find(self, kernel: Kernel, points: Points) -> Neighbourhoods | None:
        """Return the neighbourhoods, or None if the distances are beyond the range of float32."""
        local = self.is_local(kernel)
        if self._found is None or (local and not self._has_leads):
            self._found = neighbourhoods_of(self._device, points, self._X, local)
            self._has_leads = local
        return self._found

    def near(self, kernel: Kernel, real: Precision) -> Near | None:
        """Return which cells are near which, if the kernel is local and the cells have
        been found.
        """
        if not (self._found and self._has_leads and self.is_local(kernel)):
            return None
        if (kernel, real) not in self._near:
            by_place = self._found.near_by_place(kernel, real)
            self._near = {(kernel, real): placed_near(self._device, *by_place)}
        return self._near[kernel, real]

    def release(self) -> None:
        """Gives up the device's memory."""
        self._near = {}
