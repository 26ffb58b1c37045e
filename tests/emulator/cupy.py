"""The part of CuPy that the adapter calls, over the emulator, and as awkward as CUDA may be.

- A stream runs nothing until it is waited for, so whatever a queued call uses must last.
- Copies are queued only from and to pinned memory, and freeing does not wait.
- Selecting a device makes a context on it, and memory, kernels and streams belong to one device.
- A fault shows only later, and then in every call. A query returns its code, and does not raise.
- Shared memory past 48 KiB has to be asked for.
"""

import ctypes
import threading
from collections import deque
from types import SimpleNamespace

import numpy as np

from gpusvm.backends.cuda.programs import all_programs
from gpusvm.backends.cuda.tuning import tensor_tiles
from tests.emulator.device import SMALL_CARD, EmulatedDevice, Memory, TensorOnDevice

OUT_OF_MEMORY, NO_DRIVER, UNAVAILABLE, NOT_READY, ILLEGAL_ADDRESS = 2, 35, 46, 600, 700
PROGRAMS = {each.code: each for each in all_programs(tensor_tiles(SMALL_CARD))}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class CUDADriverError(RuntimeError):
    pass


class Stream:
    def __init__(self, cupy):
        self._cupy, self.device, self.ptr = cupy, cupy.active(), id(self)
        self.queue, self.n_done = deque(), 0
        cupy.handles[self.ptr] = self

    def __enter__(self):
        self._cupy.current_stream = self

    def __exit__(self, *_):
        self._cupy.current_stream = None

    def add(self, name, call):
        assert self.device == self._cupy.active()
        self.queue.append((name, call))

    def record(self, event):
        assert self.device == self._cupy.active()
        event.stream, event.place = self, self.n_done + len(self.queue)
        return event

    def run_to(self, place):
        while self.n_done < place and not self._cupy.fault:
            name, call = self.queue.popleft()
            self._cupy.fault = ILLEGAL_ADDRESS if name == self._cupy.faulty else call()
            self.n_done += 1

    def synchronize(self):
        others = (each for each in self._cupy.handles.values() if isinstance(each, Stream))
        if self.queue:
            self._cupy.overtaken += [
                k for each in others if each is not self for k, _ in each.queue
            ]
        self.run_to(self.n_done + len(self.queue))
        self._cupy.active()


class Runtime:
    CUDARuntimeError = CUDARuntimeError
    memcpyHostToDevice, memcpyDeviceToHost = 1, 2

    def __init__(self, cupy, count, taken):
        self._cupy, self._count, self._taken = cupy, count, taken
        self.driver_version = 13000

    def driverGetVersion(self):
        return self.driver_version

    def getDeviceCount(self):
        if self._count == 0:
            raise CUDARuntimeError(NO_DRIVER)
        return self._count

    def getDevice(self):
        thread = self._cupy.thread
        return thread.context - 1 if thread.context else thread.last_device

    def setDevice(self, index):
        if index in self._taken:
            raise CUDARuntimeError(UNAVAILABLE)
        self._cupy.contexts.add(index)
        self._cupy.thread.context, self._cupy.thread.last_device = index + 1, index

    def getDeviceProperties(self, index):
        return {
            "name": b"Emulated GPU",
            "major": 9,
            "minor": 0,
            "totalGlobalMem": 15 << 30,
            "multiProcessorCount": 2,
            "sharedMemPerBlockOptin": SMALL_CARD.shared_bytes,
            "l2CacheSize": 4 << 20,
        }

    def memGetInfo(self):
        self._cupy.active()
        return self._cupy.emulated._driver_free_bytes(), self._cupy.emulated.capacity

    def malloc(self, size):
        if size > self.memGetInfo()[0]:
            raise CUDARuntimeError(OUT_OF_MEMORY)
        memory = self._cupy.emulated._allocate(size)
        return self._cupy.register(memory._bytes, self._cupy.active(), memory)

    def free(self, address):
        assert self._cupy.regions.pop(address)[1] == self._cupy.active()

    def memcpyAsync(self, target, source, size, kind, stream):
        cupy, inward = self._cupy, kind == self.memcpyHostToDevice
        places = (cupy.active(), "pinned") if inward else ("pinned", cupy.active())
        cupy.emulated.log.append(("upload" if inward else "download", size))

        def copy():
            for address, place in zip((target, source), places, strict=True):
                cupy.memory_from(address, size, place)
            ctypes.memmove(target, source, size)

        cupy.handles[stream].add("copy", copy)

    def streamQuery(self, stream):
        return self._cupy.fault or (NOT_READY if self._cupy.handles[stream].queue else 0)

    def eventQuery(self, handle):
        """The first look at unfinished work finds it so."""
        cupy, event = self._cupy, self._cupy.handles[handle]
        cupy.n_queries += 1
        assert cupy.stuck or cupy.n_queries < 10**5, "this wait would never end"
        if cupy.fault or event.stream is None or event.stream.n_done >= event.place:
            return cupy.fault or 0
        if not cupy.stuck:
            event.stream.run_to(event.place)
        return NOT_READY


class Thread(threading.local):
    context = last_device = 0


class RawKernel:
    shared_size_bytes, max_dynamic_shared_size_bytes = 0, 48 << 10

    def __init__(self, cupy, code, name):
        self._cupy, self._program, self._name = cupy, PROGRAMS[code], name

    def compile(self):
        self._device = self._cupy.active()
        if self._program not in self._cupy.compiled:
            self._cupy.on_compile(self._program)

    def __call__(self, grid, block, args, shared_mem, stream):
        cupy = self._cupy
        assert type(grid) is type(block) is tuple
        assert shared_mem <= self.max_dynamic_shared_size_bytes
        assert self._device == cupy.active()
        assert all(isinstance(arg, np.ndarray) and arg.size == 1 for arg in args)
        parameters = self._program.signatures()[self._name].parameters

        def run():
            given = [
                cupy.memory_from(int(arg[0]), 1, self._device)
                if each.is_pointer and arg[0]
                else arg
                for arg, each in zip(args, parameters, strict=True)
            ]
            cupy.emulated._run(self._program, self._name, grid, *block, shared_mem, given)

        stream.add(self._name, run)


class StandInCupy:
    """Cards in ``taken`` refuse a context. Set ``faulty`` to a kernel's name, or ``stuck``."""

    __version__ = "14.2.0"

    def __init__(self, count=2, taken=(), **options):
        self.emulated, self.thread = EmulatedDevice(**options), Thread()
        self.contexts, self.handles, self.regions = set(), {}, {}
        self.fault = self.faulty = self.current_stream = None
        self.stuck, self.n_queries = False, 0
        self.overtaken = []  # what was still queued when a copy on another stream ended
        self.compiled, self._default_streams = set(), {}
        self.on_compile = self.compiled.add
        # It has to be a class, since scikit-learn looks for its instances.
        self.ndarray = type("ndarray", (), {"__new__": lambda _, *given: self._view(*given)})
        self.cuda = SimpleNamespace(
            runtime=Runtime(self, count, taken),
            driver=SimpleNamespace(
                CUDADriverError=CUDADriverError,
                ctxGetCurrent=lambda: self.thread.context,
                ctxSetCurrent=lambda context: setattr(self.thread, "context", context),
            ),
            nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
            Stream=lambda non_blocking: Stream(self),
            get_current_stream=self._callers_stream,
            Event=self._event,
            PinnedMemory=self._pinned,
            UnownedMemory=lambda address, size, owner: address,
            MemoryPointer=lambda address, offset: address + offset,
        )

    def active(self):
        """The current device, once the call is known to be allowed."""
        assert self.thread.context, "this call would make a context on GPU 0"
        if self.fault:
            raise CUDARuntimeError(self.fault)
        return self.thread.context - 1

    def register(self, array, place, owner=None):
        self.regions[array.ctypes.data] = array, place, owner
        return array.ctypes.data

    def memory_from(self, address, size, place):
        """To the end of its allocation, which must have at least ``size`` bytes more."""
        for start, (array, where, _) in list(self.regions.items()):
            if start <= address <= start + array.nbytes - size and where == place:
                memory = Memory(start + array.nbytes - address)
                memory._bytes = array.ravel("K").view(np.uint8)[address - start :]
                return memory
        raise AssertionError(f"a queued call uses memory that is freed, or is not {place}'s")

    def _event(self, disable_timing):
        self.active()
        event = SimpleNamespace(stream=None, ptr=len(self.handles))
        self.handles[event.ptr] = event
        return event

    def _pinned(self, size):
        self.active()
        return SimpleNamespace(ptr=self.register(np.empty(size, np.uint8), "pinned"))

    def RawKernel(self, code, name):
        return RawKernel(self, code, name)

    asarray = staticmethod(TensorOnDevice)

    def from_dlpack(self, tensor):
        """The producer's work comes before that of the current stream only."""
        assert tensor.__dlpack_device__()[1] == self.active()
        values = np.zeros_like(tensor._values)
        self.current_stream.add("produce", lambda: np.copyto(values, tensor._values))
        data = SimpleNamespace(ptr=self.register(values, self.active()))
        shared = {name: getattr(values, name) for name in ("dtype", "shape", "size", "flags")}
        return SimpleNamespace(data=data, values=values, **shared)

    def _view(self, shape, dtype, address):
        n_bytes = np.prod(shape) * dtype.itemsize
        values = self.memory_from(address, n_bytes, self.active())._bytes[:n_bytes].view(dtype)
        return SimpleNamespace(values=values.reshape(shape), copy=lambda: self._copy(values, shape))

    def _copy(self, values, shape):
        copy = TensorOnDevice(np.zeros(shape, values.dtype), self.active())
        self._callers_stream().add("copy", lambda: np.copyto(copy._values, values.reshape(shape)))
        return copy

    def _callers_stream(self):
        if self.active() not in self._default_streams:
            self._default_streams[self.active()] = Stream(self)
        return self.current_stream or self._default_streams[self.active()]

    def copyto(self, target, source, casting):
        self.current_stream.add("cast", lambda: np.copyto(target.values, source.values, casting))
