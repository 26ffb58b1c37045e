"""From the ``device`` parameter to a backend."""

import re
import warnings

from gpusvm.backends.protocol import Backend
from gpusvm.core.errors import DeviceError, DeviceWarning

# In multiply-adds: about a tenth of a second on a few cores. Below it, launches and transfers are
# expected to cost what a GPU saves. An estimate, until the benchmark has run on one.
_WORTH_A_GPU = 2e10
_KERNEL_FUNCTION_COST = 16

_reported: set[str] = set()


def is_device_name(device: object) -> bool:
    return isinstance(device, str) and bool(re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device))


def choose_backend(device: str, kernel_values: float, n_features: int) -> Backend:
    """The backend for a job of about this many kernel values."""
    if device != "auto":
        return open_backend(device)
    large = kernel_values * (n_features + _KERNEL_FUNCTION_COST) >= _WORTH_A_GPU
    return open_or_fall_back("cuda" if large else "cpu")


def open_backend(device: str) -> Backend:
    # Imported here so that a process pays for Numba or CuPy only if it uses them.
    if device == "cpu":
        from gpusvm.backends.cpu.backend import CpuBackend

        return CpuBackend()
    from gpusvm.backends.cuda import driver
    from gpusvm.backends.cuda.backend import CudaBackend

    index = device.partition(":")[2]
    return CudaBackend(driver.open_device(int(index) if index else None))


def open_or_fall_back(device: str) -> Backend:
    """Like open_backend, but takes the CPU if it must, saying why if a GPU is going unused."""
    try:
        return open_backend(device)
    except DeviceError as error:
        from gpusvm.backends.cuda import driver

        if str(error) not in _reported and driver.gpu_is_present():
            _reported.add(str(error))
            warnings.warn(f"Running on the CPU. {error}", DeviceWarning, stacklevel=2)
        return open_backend("cpu")
