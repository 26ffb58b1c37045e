"""A real GPU, through CuPy. Nothing else imports CuPy, and this only once a GPU is asked for."""

import os
import shutil
import weakref
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from gpusvm.backends.cuda import installation
from gpusvm.backends.cuda.context import Context
from gpusvm.backends.cuda.device import Buffer, Device, adopted_type
from gpusvm.backends.cuda.programs import Program
from gpusvm.backends.cuda.self_test import SelfTest, has_verdicts, verdict_path
from gpusvm.backends.cuda.staging import StagedStream
from gpusvm.backends.cuda.tuning import Card
from gpusvm.core.arrays import Array
from gpusvm.core.errors import DeviceError

_SMALL_COPY_BYTES = 1 << 16  # up to here a copy is queued like a launch

# Estimates, until they have been measured on a GPU.
_OPENING_SECONDS = 1.0  # to import CuPy and make a context
_COMPILING_SECONDS = 2.0  # for a first job's programs and their checks, on a few cores

_opened: dict[int, "CupyDevice"] = {}


class _Memory:
    def __init__(self, address: int, whole: "_Memory | None" = None) -> None:
        self.address, self._whole = address, whole
        self.argument = np.array([address], np.uintp)


class CupyDevice(Device):
    """Works on streams of its own, and leaves the calling thread's context as it was.

    Memory bypasses CuPy's pool, which would keep it after a fit.
    """

    def __init__(self, cupy: Any, index: int) -> None:
        self._cupy, self._context = cupy, Context(cupy.cuda, index)
        self._kernels: dict[tuple[Program, str], Any] = {}
        with self._context.entered() as runtime:
            given = runtime.getDeviceProperties(index)
            self._main, self._beside = StagedStream(self._context), StagedStream(self._context)
        card = Card(
            given["name"].decode(),
            10 * given["major"] + given["minor"],
            given["totalGlobalMem"],
            given["multiProcessorCount"],
            given["sharedMemPerBlockOptin"],
            given["l2CacheSize"],
        )
        super().__init__(f"cuda:{index}", card)
        versions = runtime.driverGetVersion(), cupy.cuda.nvrtc.getVersion(), cupy.__version__
        identity = card, given.get("uuid"), _driver_release(), versions
        self.self_test = SelfTest(verdict_path(_verdict_folder(), identity))

    def check_for_fault(self) -> None:
        with self._context.entered() as runtime:
            self._context.is_done(runtime.streamQuery(self._main.stream.ptr))

    def _driver_free_bytes(self) -> int:
        with self._context.entered() as runtime:
            return int(runtime.memGetInfo()[0])

    def adopt(self, array: Any) -> tuple[Buffer, tuple[int, ...]]:
        cupy = self._cupy
        with self._context.entered(), self._main.stream:
            shared = cupy.from_dlpack(array)  # the producer puts its own work before our stream's
            given = self._outliving_the_queue(shared.data.ptr, owner=shared)
            dtype = adopted_type(shared.dtype, shared.shape)
            if not shared.size or (dtype == shared.dtype and shared.flags.c_contiguous):
                return Buffer(given, shared.size, dtype), shared.shape
            copy = self.empty(shared.size, dtype)
            cupy.copyto(self._view(copy, shared.shape), shared, casting="unsafe")
        return copy, shared.shape

    def export(self, buffer: Buffer, shape: tuple[int, ...]) -> Any:
        """Copy on the caller's stream, since CuPy's pool reuses memory in the order of
        that stream.
        """
        with self._context.entered():
            self._main.stream.synchronize()
            copy = self._view(buffer, shape).copy()
            self._cupy.cuda.get_current_stream().synchronize()
        return copy

    def _view(self, buffer: Buffer, shape: tuple[int, ...]) -> Any:
        cuda, n_bytes = self._cupy.cuda, buffer.size * buffer.dtype.itemsize
        place = cuda.UnownedMemory(buffer.memory.address, n_bytes, None)
        return self._cupy.ndarray(shape, buffer.dtype, cuda.MemoryPointer(place, 0))

    def _allocate(self, n_bytes: int) -> _Memory:
        if not n_bytes:
            return _Memory(0)
        try:
            with self._context.entered() as runtime:
                return self._outliving_the_queue(runtime.malloc(n_bytes), owner=None)
        except MemoryError:
            raise MemoryError(
                f"{self.name} has {self._driver_free_bytes():,} bytes free, and {n_bytes:,} more "
                "are needed. Free some, lower cache_size, or use device='cpu'."
            ) from None

    def _outliving_the_queue(self, address: int, owner: Any) -> _Memory:
        """Memory that goes back, to its owner or else the driver, once no queued call uses it."""
        memory = _Memory(address)
        arguments = self._context, self._main.stream, address, owner
        weakref.finalize(memory, _hand_back, *arguments).atexit = False
        return memory

    def _part(self, memory: _Memory, offset: int, n_bytes: int) -> _Memory:
        return _Memory(memory.address + offset, memory)

    def _copy_in(self, memory: _Memory, array: Array, fresh: bool) -> None:
        with self._context.entered():
            if not fresh or array.nbytes <= _SMALL_COPY_BYTES:
                self._main.copy_in(memory.address, array)
                return
            try:
                self._beside.copy_in(memory.address, array)
            finally:
                self._beside.stream.synchronize()

    def _copy_out(self, memory: _Memory, array: Array) -> None:
        with self._context.entered():
            self._main.copy_out(memory.address, array)

    def compile(self, program: Program) -> None:
        with self._context.entered():
            for name in program.signatures():
                compiled = self._cupy.RawKernel(program.code, name)
                compiled.compile()  # CuPy keeps the module, so the other kernels cost nothing
                if "extern __shared__" in program.code:  # past 48 KiB, it has to be asked for
                    spare = self.card.shared_bytes - compiled.shared_size_bytes
                    compiled.max_dynamic_shared_size_bytes = spare
                self._kernels[program, name] = compiled

    def _run(
        self,
        program: Program,
        kernel: str,
        grid: tuple[int, int],
        threads: int,
        shared_bytes: int,
        args: Sequence[Any],
    ) -> None:
        if (program, kernel) not in self._kernels:
            self.compile(program)
        values = tuple(each.argument if type(each) is _Memory else each for each in args)
        with self._context.entered():
            self._kernels[program, kernel](
                grid, (threads,), values, shared_mem=shared_bytes, stream=self._main.stream
            )


def _hand_back(context: Context, stream: Any, address: int, owner: Any) -> None:
    with suppress(DeviceError), context.entered() as runtime:  # a fault has taken all memory
        stream.synchronize()
        if owner is None:
            runtime.free(address)


def gpu_is_present() -> bool:
    """Whether this process is meant to see an NVIDIA GPU, judged without CUDA."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return Path("/dev/nvidiactl").exists() or shutil.which("nvidia-smi") is not None


def start_up_seconds() -> float:
    """What the next job would have to wait for, judged without CUDA."""
    if _opened:
        return 0.0
    return _OPENING_SECONDS + (0.0 if has_verdicts(_verdict_folder()) else _COMPILING_SECONDS)


def open_device(index: int | None) -> Device:
    """The GPU with this index, or CuPy's current one, unless it has had a fault."""
    cupy = _import_cupy()
    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
        if index is None:  # with no context, the runtime might name the card that we used last
            index = runtime.getDevice() if cupy.cuda.driver.ctxGetCurrent() else 0
    except RuntimeError as error:
        raise DeviceError(
            f"CUDA finds no usable GPU ({error}). Install or update the NVIDIA driver until "
            "nvidia-smi works, check CUDA_VISIBLE_DEVICES, start containers with --gpus all, and "
            "start worker processes by 'spawn' rather than 'fork'. CuPy must suit the driver: "
            f"{installation.advice()}. Or use device='cpu'."
        ) from error
    if index >= count:
        raise DeviceError(f"There is no cuda:{index}: CUDA sees {count} GPU(s), numbered from 0.")
    if (device := _opened.get(index)) is None:
        device = _opened.setdefault(index, _new_device(cupy, index))
    device.check_for_fault()
    return device


def device_count() -> int:
    """Count the GPUs that this process can see. Raises DeviceError if there is none."""
    open_device(0)
    return int(_import_cupy().cuda.runtime.getDeviceCount())


def _import_cupy() -> Any:
    if not _opened:
        folder = _cache_folder()
        nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
        if not os.access(nearest, os.W_OK):  # CuPy would fail on import, in making the folder
            os.environ.update(CUPY_CACHE_DIR=str(nearest), CUPY_CACHE_IN_MEMORY="1")
    try:
        return import_module("cupy")
    except (ImportError, OSError) as error:
        raise DeviceError(
            f"CuPy cannot be imported ({error}). To use a GPU: {installation.advice()}."
        ) from error


def _cache_folder() -> Path:
    """Where CuPy keeps what it has compiled."""
    default = os.path.expanduser("~/.cupy/kernel_cache")
    return Path(os.environ.get("CUPY_CACHE_DIR", default)).absolute()


def _verdict_folder() -> Path:
    return _cache_folder() / "gpusvm"


def _driver_release() -> str:
    """CUDA itself tells only which of its versions the driver supports."""
    with suppress(OSError):
        return Path("/proc/driver/nvidia/version").read_text()
    return ""


def _new_device(cupy: Any, index: int) -> CupyDevice:
    try:
        return CupyDevice(cupy, index)
    except Exception as error:  # CuPy's driver and loader errors share no other base
        raise DeviceError(
            f"cuda:{index} cannot be opened ({error.__cause__ or error}). Check that the card is "
            "not full or taken, and that CuPy has its CUDA libraries: "
            f"{installation.advice()}. Or use device='cpu'."
        ) from error


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_opened.clear)
