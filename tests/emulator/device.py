"""A strict stand-in for a GPU: memory is opaque, starts as NaN, and counts against a budget."""

import ctypes
import dataclasses
import mmap
import threading
import weakref
from collections import Counter, defaultdict
from functools import cache, cached_property
from operator import add, ge, gt, matmul, mul, sub
from types import ModuleType

import numpy as np

from gpusvm.backends.cuda.device import Buffer, Device, adopted_type
from gpusvm.backends.cuda.tuning import Card
from tests.emulator.build import library

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # named from Python 3.13
CARDS = {
    "T4": Card("T4", 75, 15 * GIB, 40, 64 * KIB, 4 * MIB),
    "RTX 3070": Card("RTX 3070", 86, 8 * GIB, 46, 99 * KIB, 4 * MIB),
    "A100": Card("A100", 80, 40 * GIB, 108, 163 * KIB, 40 * MIB),
    "H100": Card("H100", 90, 80 * GIB, 132, 227 * KIB, 50 * MIB),
}
SMALL_CARD = Card("Emulated GPU", 90, GIB, 2, 64 * KIB, 4 * MIB)  # its tiles are quick to emulate
COUNTS = ("barriers", "shared_requests", "bank_conflicts")
_ONE_KERNEL_AT_A_TIME = threading.Lock()  # the runtime has one set of fibers for all devices


class KernelFaultError(AssertionError):
    """A race, a diverged barrier, or a read of unwritten shared memory."""


class Memory:
    """Even a part of a slab has bytes of its own, so that the checkers see where it ends."""

    def __init__(self, n_bytes, slab=None):
        self.n_bytes, self._slab = n_bytes, slab

    @cached_property
    def _bytes(self):
        if self.n_bytes <= GIB:
            return np.full(self.n_bytes, 0xFF, np.uint8)
        # Zeros, which cost nothing until they are touched.
        pages = mmap.mmap(-1, self.n_bytes, mmap.MAP_PRIVATE | MAP_NORESERVE)
        return np.frombuffer(pages, np.uint8)


def _on_device(function):
    """Its arrays must all be on one GPU."""

    def call(*given, **options):
        assert not any(isinstance(each, np.ndarray) for each in given)
        (index,) = {each._index for each in given if isinstance(each, TensorOnDevice)}
        values = (getattr(each, "_values", each) for each in given)
        return TensorOnDevice(function(*values, **options), index)

    return call


class TensorOnDevice:
    """All that the host may see of a CuPy array or a CUDA tensor."""

    def __init__(self, values, index=0):
        self._values, self._index = np.asarray(values), index

    def __dlpack_device__(self):
        return 2, self._index

    def __array_namespace__(self, api_version=None):
        return NAMESPACE

    device = property(lambda self: f"cuda:{self._index}")
    shape = property(lambda self: self._values.shape)
    ndim = property(lambda self: self._values.ndim)
    T = property(_on_device(np.transpose))
    __add__, __sub__, __mul__, __matmul__ = map(_on_device, (add, sub, mul, matmul))
    __gt__, __ge__ = map(_on_device, (gt, ge))

    def __getitem__(self, places):
        """Both CuPy and PyTorch take places from NumPy."""
        return TensorOnDevice(self._values[places], self._index)


NAMESPACE = ModuleType("stand_in")  # the part of the array API that results pass through
vars(NAMESPACE).update(
    {name: _on_device(getattr(np, name)) for name in ("argmax", "astype", "log", "take")},
    concat=lambda parts, axis: _on_device(lambda *own: np.concat(own, axis))(*parts),
    asarray=lambda values, device: TensorOnDevice(values.copy(), int(device[-1])),
    from_dlpack=lambda tensor: TensorOnDevice(tensor._values, tensor._index),
    int64=np.int64,
)


@cache
def _edited(program, edit):
    return dataclasses.replace(program, code=edit(program.code)) if edit else program


class EmulatedDevice(Device):
    """``seed`` shuffles the threads unless it is 0; ``edit`` plants a fault in the source."""

    def __init__(self, mode="plain", seed=0, capacity=GIB, edit=None, card=SMALL_CARD, index=0):
        super().__init__(f"cuda:{index}", card)
        self.mode, self.seed, self.capacity, self.edit = mode, seed, capacity, edit
        self.used = self.peak = 0
        self.log = []  # ("launch", kernel), or "upload", "download", "allocate" or "free" and bytes
        self.compiled = []
        self.counts = defaultdict(Counter)  # COUNTS, for each kernel

    def launches(self):
        return Counter(what for event, what in self.log if event == "launch")

    def traffic(self):
        """The log without the driver's allocations."""
        return [entry for entry in self.log if entry[0] not in ("allocate", "free")]

    def allocations(self):
        return sum(event == "allocate" for event, _ in self.log)

    def _driver_free_bytes(self):
        return self.capacity - self.used

    def adopt(self, array):
        """``array`` is a TensorOnDevice. Nothing crosses the bus."""
        values = array._values.astype(adopted_type(array._values.dtype, array._values.shape))
        if values.dtype == array._values.dtype:  # the memory is the caller's
            buffer = Buffer(Memory(values.nbytes), values.size, values.dtype)
        else:
            buffer = self.empty(values.size, values.dtype)
        buffer.memory._bytes[:] = np.frombuffer(values.tobytes(), np.uint8)
        return buffer, values.shape

    def export(self, buffer, shape):
        return TensorOnDevice(buffer.memory._bytes.view(buffer.dtype).reshape(shape).copy())

    def compile(self, program):
        self.compiled.append(program)  # and built at its first launch

    def _allocate(self, n_bytes):
        if n_bytes > (free := self._driver_free_bytes()):
            raise MemoryError(f"{n_bytes} bytes wanted, {free} free")
        memory = Memory(n_bytes)
        self._account(n_bytes)
        weakref.finalize(memory, self._account, -n_bytes)
        return memory

    def _part(self, memory, offset, n_bytes):
        assert offset % 256 == 0
        assert offset + n_bytes <= memory.n_bytes
        return Memory(n_bytes, memory)

    def _account(self, n_bytes):
        if n_bytes:
            self.log.append(("allocate" if n_bytes > 0 else "free", abs(n_bytes)))
        self.used += n_bytes
        self.peak = max(self.peak, self.used)

    def _copy_in(self, memory, array, fresh):
        self.log.append(("upload", array.nbytes))
        memory._bytes[: array.nbytes] = np.frombuffer(array, np.uint8)

    def _copy_out(self, memory, array):
        self.log.append(("download", array.nbytes))
        array.view(np.uint8)[:] = memory._bytes[: array.nbytes]

    def _run(self, *launch):
        with _ONE_KERNEL_AT_A_TIME:
            self._emulate(*launch)

    def _emulate(self, program, kernel, grid, threads, shared_bytes, args):
        assert shared_bytes <= self.card.shared_bytes, kernel
        self.log.append(("launch", kernel))
        built = library(_edited(program, self.edit), self.mode, self.card.architecture)
        types = [each.dtype for each in _parameters(program, kernel)]
        sizes = (ctypes.c_size_t * 64)()
        built[f"measure_{kernel}"](sizes)
        assert sizes[: len(args) + 1] == [dtype.itemsize for dtype in types] + [0], kernel

        values, buffers = [], []
        for arg, dtype in zip(args, types, strict=True):
            if isinstance(arg, Memory):
                buffers.append((arg._bytes.ctypes.data, arg._bytes.size, min(dtype.itemsize, 4)))
            values.append(np.array(buffers[-1][0], np.uintp) if isinstance(arg, Memory) else arg)
        pointers = np.array([value.ctypes.data for value in values], np.uintp)
        regions = np.array(buffers, np.uintp)
        seed = self.seed and self.seed + len(self.log)
        shape, counted = (*grid, threads, shared_bytes), (ctypes.c_uint64 * len(COUNTS))()
        entry = built[f"enter_{kernel}"]
        fault = built.launch(
            entry, pointers.ctypes, *shape, seed, regions.ctypes, len(regions), counted
        )
        self.counts[kernel].update(dict(zip(COUNTS, counted, strict=True)))
        self.counts[kernel]["launches_with_barriers"] += counted[0] > 0  # did not return at once
        if fault:
            raise KernelFaultError(f"{kernel}, {fault.decode()}")


@cache
def _parameters(program, kernel):
    return program.signatures()[kernel].parameters
