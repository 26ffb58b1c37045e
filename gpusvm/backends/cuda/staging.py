"""Copies between the host's arrays and a card, by way of pinned memory.

Only from there is a copy truly queued, and the caller's array free to change or go at once. There
are two halves, so that the host fills or empties one while the other is on the bus.
"""

import ctypes
import threading
from collections.abc import Iterator
from typing import Any

from gpusvm.backends.cuda.context import Context
from gpusvm.core.arrays import Array, round_up

_HALF_BYTES = 1 << 22
_ALIGNMENT = 64


class StagedStream:
    """A stream and its pinned memory. Every call must be made within the context."""

    def __init__(self, context: Context) -> None:
        cuda = context.cuda
        self._context, self._runtime, self._lock = context, cuda.runtime, threading.Lock()
        self.stream = cuda.Stream(non_blocking=True)
        self._pinned = cuda.PinnedMemory(2 * _HALF_BYTES)
        self._last_copies = [cuda.Event(disable_timing=True) for _ in range(2)]  # of each half
        self._half = self._used = 0

    def copy_in(self, address: int, array: Array) -> None:
        runtime, source = self._runtime, array.ctypes.data
        with self._lock:
            for first, size, staged in self._pieces(array.nbytes):
                ctypes.memmove(staged, source + first, size)
                self._copy(address + first, staged, size, runtime.memcpyHostToDevice)

    def copy_out(self, address: int, array: Array) -> None:
        """Returns once this copy, and so all that was queued before it, has ended."""
        runtime, target = self._runtime, array.ctypes.data
        under_way: list[tuple[Any, int, int, int]] = []

        def fetch(copied: Any, first: int, size: int, staged: int) -> None:
            self._context.wait(copied)
            ctypes.memmove(target + first, staged, size)

        with self._lock:
            for first, size, staged in self._pieces(array.nbytes):
                copied = self._copy(staged, address + first, size, runtime.memcpyDeviceToHost)
                under_way.append((copied, first, size, staged))
                if len(under_way) == 2:
                    fetch(*under_way.pop(0))
            fetch(*under_way[0])

    def _pieces(self, n_bytes: int) -> Iterator[tuple[int, int, int]]:
        """The start and size of each, and the address of pinned memory that no copy is using."""
        for first in range(0, n_bytes, _HALF_BYTES):
            size = min(n_bytes - first, _HALF_BYTES)
            if self._used + size > _HALF_BYTES:
                self._context.wait(self._last_copies[1 - self._half])
                self._half, self._used = 1 - self._half, 0
            staged = self._pinned.ptr + self._half * _HALF_BYTES + self._used
            self._used += round_up(size, _ALIGNMENT)
            yield first, size, staged

    def _copy(self, target: int, source: int, size: int, kind: int) -> Any:
        """Returns the event that marks its end."""
        self._runtime.memcpyAsync(target, source, size, kind, self.stream.ptr)
        return self.stream.record(self._last_copies[self._half])
