"""A real GPU, through CuPy. Nothing else imports CuPy, and this only once a GPU is asked for."""

import os
import shutil
import time
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from gpusvm.backends.cuda.device import Buffer, Device
from gpusvm.backends.cuda.programs import Program
from gpusvm.backends.cuda.self_test import run_self_test
from gpusvm.backends.cuda.tuning import Card
from gpusvm.core.arrays import Array
from gpusvm.core.errors import DeviceError

_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_SMALL_COPY_BYTES = 1 << 16  # up to here a copy is queued like a launch
_SPIN_SECONDS = 0.005  # a longer wait sleeps between its looks at the stream
_NAP_SECONDS = 1e-4
_INSTALL = (
    "install gpusvm with the extra that matches the CUDA version that nvidia-smi shows: "
    "pip install '.[cuda12]' or '.[cuda13]'"
)


class CupyDevice(Device):
    """Works on the calling thread's current stream, and leaves its current device as it was.

    Memory bypasses CuPy's pool, so it goes back to the driver as soon as it is dropped.
    """

    def __init__(self, cupy: Any, index: int) -> None:
        given = cupy.cuda.runtime.getDeviceProperties(index)
        card = Card(
            given["name"].decode(),
            10 * given["major"] + given["minor"],
            given["totalGlobalMem"],
            given["multiProcessorCount"],
            given["sharedMemPerBlockOptin"],
            given["l2CacheSize"],
        )
        super().__init__(f"cuda:{index}", card)
        self._cupy, self._device = cupy, cupy.cuda.Device(index)
        self._kernels: dict[tuple[Program, str], Any] = {}

    def free_bytes(self) -> int:
        return int(self._device.mem_info[0])

    def adopt(self, array: Any) -> tuple[Buffer, tuple[int, ...]]:
        with self._device:
            shared = self._cupy.from_dlpack(array)  # ordered after the producer's own stream
            is_matrix = shared.ndim == 2 and shared.shape[1] > 1
            castable = shared.dtype.kind in "biuf" and shared.dtype != np.float32
            dtype = np.dtype(np.float64) if is_matrix and castable else shared.dtype
            flat = self._cupy.ascontiguousarray(shared, dtype)
        return Buffer(flat.data, flat.size, dtype), shared.shape

    def _allocate(self, n_bytes: int) -> Any:
        cuda = self._cupy.cuda
        with self._device:
            try:
                return cuda.MemoryPointer(cuda.Memory(n_bytes), 0)
            except cuda.runtime.CUDARuntimeError as error:
                if error.status != _OUT_OF_MEMORY:
                    raise
                raise MemoryError(
                    f"{self.name} has {self.free_bytes():,} bytes free, and {n_bytes:,} more are "
                    "needed. Free some, lower cache_size, or use device='cpu'."
                ) from None

    def _copy_in(self, memory: Any, array: Array, fresh: bool) -> None:
        # From pageable memory, this returns once the driver has its own copy of the array.
        with self._device:
            if fresh and array.nbytes > _SMALL_COPY_BYTES:
                beside = self._cupy.cuda.Stream(non_blocking=True)
                memory.copy_from_host_async(array.ctypes.data, array.nbytes, beside)
                beside.synchronize()
            else:
                memory.copy_from_host_async(array.ctypes.data, array.nbytes)

    def _copy_out(self, memory: Any, array: Array) -> None:
        with self._device:
            stream, start = self._cupy.cuda.get_current_stream(), time.monotonic()
            while not stream.done:  # unlike the driver's own wait, this lets Ctrl-C through
                if time.monotonic() - start > _SPIN_SECONDS:
                    time.sleep(_NAP_SECONDS)
            memory.copy_to_host_async(array.ctypes.data, array.nbytes)
            stream.synchronize()

    def _run(
        self,
        program: Program,
        kernel: str,
        grid: tuple[int, int],
        threads: int,
        shared_bytes: int,
        args: Sequence[Any],
    ) -> None:
        with self._device:
            if (compiled := self._kernels.get((program, kernel))) is None:
                compiled = self._cupy.RawKernel(program.code, kernel)
                if "extern __shared__" in program.code:  # past 48 KiB, it has to be asked for
                    spare = self.card.shared_bytes - compiled.shared_size_bytes
                    compiled.max_dynamic_shared_size_bytes = spare
                self._kernels[program, kernel] = compiled
            compiled(grid, (threads,), tuple(args), shared_mem=shared_bytes)


def gpu_is_present() -> bool:
    """Whether this process is meant to see an NVIDIA GPU, judged without CUDA."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return Path("/dev/nvidiactl").exists() or shutil.which("nvidia-smi") is not None


def open_device(index: int | None) -> Device:
    """The GPU with this index, or CuPy's current one, once it has passed the self-test."""
    cache = Path(os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache")))
    nearest = next(
        folder for folder in (cache, *cache.absolute().parents) if os.path.exists(folder)
    )
    if not os.access(nearest, os.W_OK):  # CuPy would fail on import, in making the folder
        os.environ.update(CUPY_CACHE_DIR=str(nearest), CUPY_CACHE_IN_MEMORY="1")
    try:
        cupy = import_module("cupy")
    except (ImportError, OSError) as error:
        raise DeviceError(
            f"CuPy cannot be imported ({error}). To use a GPU, {_INSTALL}."
        ) from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        index = cupy.cuda.runtime.getDevice() if index is None else index
    except RuntimeError as error:
        raise DeviceError(
            f"CUDA finds no usable GPU ({error}). Install or update the NVIDIA driver until "
            "nvidia-smi works, check CUDA_VISIBLE_DEVICES, start containers with --gpus all, and "
            "start worker processes by 'spawn' rather than 'fork'. Or use device='cpu'."
        ) from error
    if index >= count:
        raise DeviceError(f"There is no cuda:{index}: CUDA sees {count} GPU(s), numbered from 0.")
    return _tried_device(cupy, index)


@cache
def _tried_device(cupy: Any, index: int) -> Device:
    try:
        device = CupyDevice(cupy, index)
        run_self_test(device)
    except DeviceError:
        raise
    except Exception as error:  # CuPy's compiler, driver and loader errors share no other base
        raise DeviceError(
            f"cuda:{index} cannot run a kernel ({error}). Check that the card is not full, and "
            f"{_INSTALL}. Or use device='cpu'."
        ) from error
    return device


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tried_device.cache_clear)
