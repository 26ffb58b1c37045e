"""From the ``device`` parameter to a backend."""

import re
import warnings
from functools import cache, partial
from typing import Any, Protocol, runtime_checkable

from scipy.sparse import issparse

from gpusvm.backends.protocol import Backend
from gpusvm.core.arrays import Array
from gpusvm.core.data import DeviceArray, LazyGram, Matrix
from gpusvm.core.errors import DeviceError, DeviceWarning
from gpusvm.runtime import warm_up

# In multiply-adds: about a tenth of a second on a few cores. Below it, launches and transfers are
# expected to cost what a GPU saves. An estimate, until the benchmark has run on one.
_WORTH_A_GPU, _ITS_SECONDS = 2e10, 0.1
_KERNEL_FUNCTION_COST = 16
_NUMPY_TERM_SECONDS, _NUMPY_VALUE_SECONDS, _SPARSE_ENTRY_COST = 5e-11, 7e-9, 20
_DLPACK_CUDA = (2, 13)  # device and managed memory

ALL_GPUS = "cuda:all"  # as a backend it is "cuda", which does whatever needs only one

_Job = tuple[str, Matrix, float]  # see first_use.for_job

_reported: set[str] = set()
_forgone = 0.0  # the work of all jobs so far that were large enough for a GPU


@runtime_checkable
class _Streaming(Protocol):
    def can_stream(self, X: Matrix) -> bool: ...


def is_device_name(device: object) -> bool:
    return isinstance(device, str) and bool(re.fullmatch(r"auto|cpu|cuda(:[0-9]+|:all)?", device))


def backend_for(
    X: Matrix, device: str, columns: float, insist: bool = True, kind: str = "prediction"
) -> Backend:
    """The backend for a job of about ``columns`` inner products with each row of X.

    Unless ``insist``, a GPU that cannot be had gives way to the CPU: a model predicts anywhere.
    The self-test then comes first, for the programs that this ``kind`` of job is likely to use.
    """
    if isinstance(X, DeviceArray):
        if device not in ("auto", "cuda", ALL_GPUS, X.device_name):
            raise ValueError(f"X is on {X.device_name}, but device is {device!r}.")
        return open_backend(X.device_name)
    if device == "auto":
        work = (X.size + _KERNEL_FUNCTION_COST * X.shape[0]) * columns
        device, insist = "cuda" if _repays_a_gpu(work) else "cpu", False
    job = kind, X, columns
    return (
        open_backend(device, job if device == "cpu" else None)
        if insist
        else open_or_fall_back(device, job)
    )


def _repays_a_gpu(work: float) -> bool:
    """Jobs add up, so that many of middling size start the GPU as one large one does."""
    global _forgone
    if work < _WORTH_A_GPU:
        return False
    from gpusvm.backends.cuda import driver

    _forgone += work
    return _forgone >= _WORTH_A_GPU * (1 + driver.start_up_seconds() / _ITS_SECONDS)


def _seconds_in_numpy(kind: str, X: Matrix, columns: float) -> float:
    """Estimate how long the job would take without the compiled loops."""
    entries = X.size * (_SPARSE_ENTRY_COST if issparse(X) else 1)
    values = 0 if kind == "passes" else X.shape[0]
    return (entries * _NUMPY_TERM_SECONDS + values * _NUMPY_VALUE_SECONDS) * columns


def backend_to_fit(
    X: Matrix, device: str, columns: float, is_precomputed: bool = False, may_stream: bool = False
) -> Backend:
    """Choose a backend as backend_for does, and check that it has the memory for a fit.

    With "auto", a GPU that is too small gives way to the CPU.

    A fit that ``may_stream`` uses a kernel matrix, whose rows need not all be on the GPU at once.
    """
    if isinstance(X, LazyGram):  # its function sets the pace, wherever the solver runs
        return open_backend("cpu")
    kind = "precomputed" if is_precomputed else "fit" if may_stream else "passes"
    backend = backend_for(X, device, columns, kind=kind)
    shortfall = backend.shortfall(X, is_precomputed)
    if shortfall is None:
        return backend
    if (
        may_stream
        and not is_precomputed
        and isinstance(backend, _Streaming)
        and backend.can_stream(X)
    ):
        return backend
    if device != "auto" or backend.name == "cpu" or isinstance(X, DeviceArray):
        raise MemoryError(shortfall)
    _report_once(shortfall)
    return backend_to_fit(X, "cpu", columns, is_precomputed)


def from_gpu(array: Any) -> DeviceArray | Array | None:
    """A CuPy array or CUDA tensor: in place if it is a matrix, else copied to the host.

    None for anything that is not on a GPU.
    """
    try:
        kind, index = array.__dlpack_device__()
    except (AttributeError, TypeError):  # Arrow's text arrays have the method, and refuse
        return None
    if kind not in _DLPACK_CUDA:
        return None
    from gpusvm.backends.cuda import driver
    from gpusvm.backends.cuda.array import adopt

    return adopt(driver.open_device(index), array)


def open_backend(device: str, job: _Job | None = None) -> Backend:
    # Imported here so that a process pays for Numba or CuPy only if it uses them.
    if device == "cpu" and job and warm_up.suits_numpy(partial(_seconds_in_numpy, *job)):
        from gpusvm.backends.plain.backend import PlainBackend

        return PlainBackend(_compiled_cpu)
    if device == "cpu":
        return _compiled_cpu()
    from gpusvm.backends.cuda import driver, first_use
    from gpusvm.backends.cuda.backend import CudaBackend

    index = device.partition(":")[2]
    opened = driver.open_device(int(index) if index.isdigit() else None)
    try:
        all_pass = opened.may_use(first_use.for_job(*job, opened.tuning) if job else [])
    except MemoryError as error:
        raise DeviceError(f"There is no room for the self-test. {error}") from error
    if job and job[0] == "precomputed" and not all_pass:
        raise DeviceError(f"{opened.name} fails the self-test for a precomputed kernel.")
    return CudaBackend(opened)


@cache
def _compiled_cpu() -> Backend:
    from gpusvm.backends.cpu.backend import CpuBackend

    return CpuBackend()


def open_or_fall_back(device: str, job: _Job | None = None) -> Backend:
    """Like open_backend, but takes the CPU if it must, saying why if a GPU is going unused."""
    try:
        return open_backend(device, job)
    except DeviceError as error:
        from gpusvm.backends.cuda import driver

        if driver.gpu_is_present():
            _report_once(str(error))
        return open_backend("cpu", job)


def _report_once(cause: str) -> None:
    kind = re.sub(r"[0-9,]+", "", cause)  # a count of bytes does not make a new cause
    if kind not in _reported:
        _reported.add(kind)
        warnings.warn(f"Running on the CPU. {cause}", DeviceWarning, stacklevel=3)
