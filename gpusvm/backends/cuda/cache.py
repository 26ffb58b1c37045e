"""Stored rows of inner products: a whole matrix, or a cache of some rows. See cache.cuh."""

from typing import Any

import numpy as np

from gpusvm.backends.cuda.device import Buffer, Device, Launch
from gpusvm.backends.cuda.points import Points
from gpusvm.backends.cuda.programs import record
from gpusvm.backends.cuda.tuning import WARP, slice_count
from gpusvm.core.arrays import Precision, round_up
from gpusvm.core.kernel import Kernel

# For the kernels that take a cache, where there is none.
NO_CACHE: dict[str, Any] = dict.fromkeys(("ring", "claimed", "tickets", "owners"))
NO_CACHE.update(capacity=0, reserve=0)


def rows_within(budget: int, n_rows: int, real: Precision) -> int:
    """How many rows of the matrix so many bytes hold."""
    return min(budget // (round_up(n_rows, WARP) * np.dtype(real).itemsize), n_rows)


class RowCache:
    """Starts empty, or if ``whole`` with every row in its own slot."""

    def __init__(
        self, device: Device, kernel: Kernel, points: Points, capacity: int, whole: bool
    ) -> None:
        self.capacity, self.whole = capacity, whole
        self._n_rows = n_rows = points.norms.size
        self.pitch = round_up(n_rows, WARP)
        self.matrix: Buffer = device.empty(capacity * self.pitch, points.norms.dtype)
        ring = np.array([(n_rows if whole else 0, 0, 0)], record("Ring"))
        self.arguments: dict[str, Any] = {
            "ring": device.upload(ring),
            "claimed": device.upload(np.full(n_rows, -1, np.int32)),
            "tickets": device.upload(np.full(n_rows, -1, np.int64)),
            "owners": device.upload(np.arange(capacity, dtype=np.int32)),
            "capacity": capacity,
        }
        stored = {"kernel": kernel, "matrix": self.matrix, "pitch": self.pitch, "n_rows": n_rows}
        values, tile = {**points._asdict(), **self.arguments, **stored}, points.tile
        down, across = -(-n_rows // tile.rows), -(-capacity // tile.columns)
        shape = (down, slice_count(device.card, down, across)), tile.threads
        self.store_rows: Launch = device.bind(
            "store_rows", *shape, values, points.variant, tile.shared_bytes
        )
        if whole:
            self.store_rows()

    @property
    def n_bytes(self) -> int:
        return self.matrix.size * self.matrix.dtype.itemsize

    def arguments_for(self, n_targets: int, n_columns: int) -> dict[str, Any]:
        """Return the arguments with which an update of this size claims its rows, or NO_CACHE if
        storing them would not pay.

        A row costs as much to compute as an update of all rows does. For far fewer targets that
        pays only if their own rows, the only ones that they can ask for, will stay.
        """
        if self.capacity == self._n_rows:  # no row is ever overwritten
            return NO_CACHE if self.whole else {**self.arguments, "reserve": 0}
        room = self.capacity // 2
        pays = n_targets <= room or 2 * n_targets >= self._n_rows
        return {**self.arguments, "reserve": n_columns} if pays and n_columns <= room else NO_CACHE
