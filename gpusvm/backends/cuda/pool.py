"""A job's device memory: a few slabs from the driver, which its buffers are cut from.

The driver takes long to allocate, and waits for the card to free. A pool goes back to it whole
with the job's last reference, so nothing is kept between fits.
"""

import threading
import weakref
from bisect import insort
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, Protocol

from gpusvm.core.arrays import round_up

_ALIGNMENT = 256  # as the driver's
_LEAST_ROOM, _MOST_ROOM = 2**-16, 2**-6  # that a new slab has to spare, as fractions of free memory
_MOST_IDLE_FRACTION = 1 / 16  # of the free memory, in the empty slabs of all jobs together


class Driver(Protocol):
    def _driver_free_bytes(self) -> int: ...

    def _allocate(self, n_bytes: int) -> Any: ...

    def _part(self, memory: Any, offset: int, n_bytes: int) -> Any: ...


class Ledger:
    """What the pools of one device have in common."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.pools: weakref.WeakSet[Pool] = weakref.WeakSet()
        self.queued = self.finished = 0  # launches and copies; the second is what is known
        self.last_job: dict[Hashable, int] = {}  # the most bytes that it used

    def idle_bytes(self, asking: "Pool | None") -> int:
        """What the driver counts as used, but this job can have."""
        with self.lock:
            return sum(
                slab.idle_bytes()
                for pool in self.pools
                for slab in pool.slabs
                if pool is asking or slab.is_empty()
            )

    def lender(self, n_bytes: int) -> "Pool | None":
        """Find a pool with room for a buffer that belongs to no job, such as a check of
        the input.
        """
        size = round_up(n_bytes, _ALIGNMENT)
        with self.lock:
            return next((pool for pool in self.pools if pool._find(size, self.queued)), None)

    def trim(self) -> None:
        with self.lock:
            for pool in self.pools:
                pool.trim()


class _Slab:
    def __init__(self, memory: Any, size: int, ledger: Ledger) -> None:
        self.memory, self._size, self._ledger = memory, size, ledger
        self._holes = [(0, size)]  # sorted, and never touching
        self._dropped: deque[tuple[int, int, int]] = deque()
        self.busy_until = 0  # the last queued call that may use a hole
        self.reach = 0  # how much of it has ever been cut

    def drop(self, start: int, stop: int) -> None:
        """The collector may call this in the middle of any other method, so it only takes note."""
        self._dropped.append((self._ledger.queued, start, stop))

    def idle_bytes(self) -> int:
        return sum(each[-1] - each[-2] for each in (*self._holes, *self._dropped.copy()))

    def is_empty(self) -> bool:
        return self.idle_bytes() == self._size

    def hole_for(self, size: int, last_call: int) -> int | None:
        """The first that is large enough, counting what was dropped up to that queued call."""
        holes = self._holes
        while self._dropped and self._dropped[0][0] <= last_call:
            queued, start, stop = self._dropped.popleft()
            self.busy_until = max(self.busy_until, queued)
            for other in [each for each in holes if each[1] == start or each[0] == stop]:
                holes.remove(other)
                start, stop = min(start, other[0]), max(stop, other[1])
            insort(holes, (start, stop))
        return next((k for k, (start, stop) in enumerate(holes) if stop - start >= size), None)

    def cut(self, hole: int, size: int) -> int:
        start, stop = self._holes[hole]
        self._holes[hole : hole + 1] = [(start + size, stop)] if start + size < stop else []
        self.reach = max(self.reach, start + size)
        return start


class Pool:
    def __init__(self, driver: Driver, ledger: Ledger) -> None:
        self._driver, self._ledger = driver, ledger
        self.slabs: list[_Slab] = []
        self._job: Hashable = None
        self._peak = 0
        with ledger.lock:
            ledger.pools.add(self)

    def take(self, n_bytes: int) -> tuple[Any, bool]:
        """Memory that comes back with its last reference, and whether no queued call uses it."""
        size, ledger = round_up(n_bytes, _ALIGNMENT), self._ledger
        with ledger.lock:
            found = self._find(size, ledger.finished) or self._find(size, ledger.queued)
            slab, hole = found or (self._grow(size, room=size), 0)
            start = slab.cut(hole, size)
            if self._job is not None:
                self._peak = max(self._peak, sum(each.reach for each in self.slabs))
                ledger.last_job = {self._job: self._peak}
            memory = self._driver._part(slab.memory, start, n_bytes)
            weakref.finalize(memory, slab.drop, start, start + size).atexit = False
            return memory, slab.busy_until <= ledger.finished

    def reserve(self, n_bytes: int, job: Hashable) -> None:
        with self._ledger.lock, suppress(MemoryError):
            if job is not None and self._job is None:
                self._job, before = job, self._ledger.last_job.get(job, 0)
                n_bytes = max(n_bytes, min(before, self._driver._driver_free_bytes() // 2))
            size = round_up(n_bytes, _ALIGNMENT)
            if not self._find(size, self._ledger.queued):
                self.trim()
                self._grow(size, room=0)

    def trim(self) -> None:
        self.slabs = [slab for slab in self.slabs if not slab.is_empty()]

    def _find(self, size: int, last_call: int) -> tuple[_Slab, int] | None:
        for slab in self.slabs:
            if (hole := slab.hole_for(size, last_call)) is not None:
                return slab, hole
        return None

    def _grow(self, size: int, room: int) -> _Slab:
        driver, ledger = self._driver, self._ledger
        free = driver._driver_free_bytes()
        if ledger.idle_bytes(None) > _MOST_IDLE_FRACTION * free:
            ledger.trim()
        room = int(min(max(room, _LEAST_ROOM * free), _MOST_ROOM * max(free - size, 0)))
        room -= room % _ALIGNMENT
        try:
            slab = _Slab(driver._allocate(size + room), size + room, ledger)
        except MemoryError:
            ledger.trim()
            slab = _Slab(driver._allocate(size), size, ledger)
        self.slabs.append(slab)
        return slab
