"""The small interface through which host code touches a GPU, and the one checked launcher."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from gpusvm.backends.cuda.pool import Ledger, Pool
from gpusvm.backends.cuda.programs import Parameter, Program, Variant, find_kernel
from gpusvm.backends.cuda.tuning import WARP, Card, tuning_for
from gpusvm.core.arrays import Array, pieces

if TYPE_CHECKING:
    from gpusvm.backends.cuda.self_test import SelfTest

_MAX_GRID_Y = 65535
_MAX_GRID_X = 2**31 - 1
_FLOAT64 = Variant()
_NULL = np.zeros(1, np.uintp)

Launch = Callable[[], None]


@dataclass(frozen=True, eq=False)
class Buffer:
    """A flat array on the device, freed with its last reference. The host cannot index it."""

    memory: Any
    size: int
    dtype: np.dtype


class Device(ABC):
    """Calls take effect in order. Only ``download`` and ``export`` wait for them."""

    __slots__ = ("__dict__", "__weakref__", "_pool")  # all that ``pooled`` does not share

    def __init__(self, name: str, card: Card) -> None:
        self.name, self.card, self.tuning = name, card, tuning_for(card)
        self.self_test: SelfTest | None = None  # without one, every program is trusted
        self._ledger = Ledger()
        self._pool: Pool | None = None

    @property
    def description(self) -> str:
        card = self.card
        capability, memory = card.architecture / 10, card.memory_bytes / 2**30
        return f"{card.model}, compute capability {capability}, {memory:.1f} GiB"

    @abstractmethod
    def _driver_free_bytes(self) -> int: ...

    @abstractmethod
    def adopt(self, array: Any) -> tuple[Buffer, tuple[int, ...]]:
        """A DLPack array on this device and its shape, copied only if it must be to be C-ordered
        and of ``adopted_type``."""

    @abstractmethod
    def export(self, buffer: Buffer, shape: tuple[int, ...]) -> Any:
        """A copy on this device for the caller to keep, as a DLPack array."""

    @abstractmethod
    def compile(self, program: Program) -> None:
        """Make it ready to run. Any thread may call this."""

    @abstractmethod
    def _allocate(self, n_bytes: int) -> Any:
        """Uninitialised memory, which may be of no bytes; raises MemoryError."""

    @abstractmethod
    def _part(self, memory: Any, offset: int, n_bytes: int) -> Any:
        """A stretch of allocated memory, as a new object that keeps the whole alive."""

    @abstractmethod
    def _copy_in(self, memory: Any, array: Array, fresh: bool) -> None:
        """No queued kernel uses ``fresh`` memory, so the copy may run beside them."""

    @abstractmethod
    def _copy_out(self, memory: Any, array: Array) -> None: ...

    @abstractmethod
    def _run(
        self,
        program: Program,
        kernel: str,
        grid: tuple[int, int],
        threads: int,
        shared_bytes: int,
        args: Sequence[Any],
    ) -> None:
        """Launch a kernel.

        Each argument is allocated memory, or a NumPy array of size 1 to pass by value.
        """

    def may_use(self, programs: Sequence[Program]) -> bool:
        """Compiles and checks them together. False if some fail that have a substitute."""
        return self.self_test is None or self.self_test.passes(self, programs)

    def pooled(self) -> Self:
        """Return a view of this device for one job, whose buffers come from a pool that is freed
        with it.
        """
        job = object.__new__(type(self))
        job.__dict__, job._pool = self.__dict__, Pool(self, self._ledger)
        return job

    def reserve(self, n_bytes: int, job: Hashable = None) -> None:
        """A hint that buffers of about so many bytes will follow, to save the driver's calls.

        If the last job had the same description, all that it came to need is taken at once.
        """
        if self._pool:
            self._pool.reserve(int(n_bytes), job)

    def free_bytes(self) -> int:
        return self._driver_free_bytes() + self._ledger.idle_bytes(self._pool)

    def empty(self, size: int, dtype: DTypeLike) -> Buffer:
        return self._take(size, dtype)[0]

    def upload(self, array: Array) -> Buffer:
        buffer, fresh = self._take(array.size, array.dtype)
        if array.size:
            self._queue(self._copy_in, buffer.memory, np.ascontiguousarray(array), fresh)
        return buffer

    def write(self, buffer: Buffer, array: Array) -> None:
        """Overwrite the start of the buffer."""
        if array.dtype != buffer.dtype or array.size > buffer.size:
            raise ValueError(f"{array.size} of {array.dtype} do not fit {buffer}")
        if array.size:
            self._queue(self._copy_in, buffer.memory, np.ascontiguousarray(array), False)

    def download(self, buffer: Buffer, size: int | None = None) -> Array:
        array = np.empty(buffer.size if size is None else min(size, buffer.size), buffer.dtype)
        return self.read(buffer, array)

    def read(self, buffer: Buffer, array: Array) -> Array:
        """Fill the array from the start of the buffer."""
        if array.dtype != buffer.dtype or array.size > buffer.size or not array.flags.c_contiguous:
            raise ValueError(f"{array.size} of {array.dtype} cannot be read from {buffer}")
        if array.size:
            queued = self._ledger.queued
            self._copy_out(buffer.memory, array)
            self._ledger.finished = queued
        return array

    def bind(
        self,
        kernel: str,
        grid: tuple[int, int],
        threads: int,
        values: Mapping[str, Any],
        variant: Variant = _FLOAT64,
        shared_bytes: int = 0,
    ) -> Launch:
        """A launch, checked once and cheap to repeat. Parameters come from ``values`` by name."""
        program, signature = find_kernel(kernel, variant)
        if not (0 < grid[0] <= _MAX_GRID_X and 0 < grid[1] <= _MAX_GRID_Y):
            raise ValueError(f"{kernel}: the grid {grid} is out of range")
        if not 0 < threads <= signature.max_threads or threads % WARP:
            raise ValueError(f"{kernel} cannot run with {threads} threads")
        if self.self_test:
            self.self_test.require(self, program)
        args = [_argument(kernel, each, values[each.name]) for each in signature.parameters]
        shape = (int(grid[0]), int(grid[1])), int(threads), int(shared_bytes)
        return partial(self._queue, self._run, program, kernel, *shape, args)

    def launch(self, *arguments: Any) -> None:
        """``bind``, and run once."""
        self.bind(*arguments)()

    def _take(self, size: int, dtype: DTypeLike) -> tuple[Buffer, bool]:
        """A buffer, and whether no queued call uses its memory."""
        dtype = np.dtype(dtype)
        n_bytes = int(size) * dtype.itemsize
        if n_bytes and (pool := self._pool or self._ledger.lender(n_bytes)):
            memory, fresh = pool.take(n_bytes)
            return Buffer(memory, size, dtype), fresh
        return Buffer(self._allocate(n_bytes), size, dtype), True

    def _queue(self, call: Callable[..., None], *arguments: Any) -> None:
        try:
            call(*arguments)
        finally:
            self._ledger.queued += 1


def adopted_type(dtype: np.dtype, shape: tuple[int, ...]) -> np.dtype:
    """Kernels read matrices of float32 or float64. The former holds any 16-bit float exactly."""
    if dtype.name in ("float16", "bfloat16", "float32"):
        return np.dtype(np.float32)
    is_matrix = len(shape) == 2 and shape[1] > 1
    return np.dtype(np.float64) if is_matrix and dtype.kind in "biuf" else dtype


def launch_waves(needs: Array, budget: int) -> Iterator[slice]:
    """Stretches whose bytes fit the budget, and whose number fits a launch grid."""
    return pieces(np.maximum(needs, budget // _MAX_GRID_Y + 1), budget)


def _argument(kernel: str, parameter: Parameter, value: Any) -> Any:
    name, dtype, is_pointer = parameter
    if is_pointer:
        if value is None:
            return _NULL
        if not isinstance(value, Buffer) or value.dtype != dtype:
            raise TypeError(f"{kernel}: {name} must be a buffer of {dtype}, not {value!r}")
        return value.memory
    if dtype.names:
        return np.array([tuple(getattr(value, field) for field in dtype.names)], dtype)
    return np.array([operator.index(value) if dtype.kind == "i" else value], dtype)
