"""Choosing a device, and the CuPy adapter over a stand-in for CuPy."""

import ctypes
import pickle
import sys
import warnings
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from gpusvm import SVC, DeviceError, DeviceWarning
from gpusvm.backends import choice
from gpusvm.backends.cuda import driver
from gpusvm.backends.cuda.programs import all_programs
from gpusvm.backends.cuda.tuning import tensor_tiles
from tests.emulator.device import SMALL_CARD, EmulatedDevice, TensorOnDevice
from tests.support import assert_exact, blobs, run_python

pytestmark = pytest.mark.host_only
X, y = blobs(60)
PROPERTIES = {
    "name": b"Emulated GPU",
    "major": 9,
    "minor": 0,
    "totalGlobalMem": 15 << 30,
    "multiProcessorCount": 2,
    "sharedMemPerBlockOptin": SMALL_CARD.shared_bytes,
    "l2CacheSize": 4 << 20,
}
PROGRAMS = {each.code: each for each in all_programs(tensor_tiles(SMALL_CARD))}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class StandInCupy:
    """The calls that the adapter makes, with CuPy's rules: copies land only at a synchronise,
    memory and kernels belong to the current device, arguments are pointers or size-1 arrays, and
    shared memory past 48 KiB has to be asked for."""

    def __init__(self, count=2, **options):
        emulated, pending, current = EmulatedDevice(**options), [], [0]
        self.emulated, self.current = emulated, current
        self.stream = SimpleNamespace(synchronize=lambda: land(pending), done=True)

        class Stream:
            def __init__(self, non_blocking):
                self.pending, self.device_id = [], current[-1]

            def synchronize(self):
                land(self.pending)

        class Device(nullcontext):
            mem_info = property(lambda _: (emulated.free_bytes(), emulated.capacity))

            def __enter__(self):
                current.append(self.enter_result)

            def __exit__(self, *_):
                current.pop()

        class MemoryPointer:
            def __init__(self, memory, offset):
                assert offset == 0
                self.memory, self.device_id = memory, current[-1]

            def copy_from_host_async(self, address, size, stream=None):
                copy = (self.memory._bytes.ctypes.data, ctypes.string_at(address, size), size)
                assert stream is None or stream.device_id == current[-1]
                stream.pending.append(copy) if stream else land([copy])

            def copy_to_host_async(self, address, size):
                pending.append((address, self.memory._bytes.ctypes.data, size))

        def allocate(size):
            if size > emulated.free_bytes():
                raise CUDARuntimeError(2)
            return emulated._allocate(size)

        def land(copies):
            while copies:
                ctypes.memmove(*copies.pop())

        def device_count():
            if count == 0:
                raise CUDARuntimeError(35)
            return count

        self.cuda = SimpleNamespace(
            Device=Device,
            Memory=allocate,
            MemoryPointer=MemoryPointer,
            Stream=Stream,
            get_current_stream=lambda: self.stream,
            runtime=SimpleNamespace(
                CUDARuntimeError=CUDARuntimeError,
                getDeviceCount=device_count,
                getDevice=lambda: current[-1],
                getDeviceProperties=lambda index: PROPERTIES,
            ),
        )

    def from_dlpack(self, tensor):
        assert tensor.__dlpack_device__()[1] == self.current[-1]
        return tensor._values

    def ascontiguousarray(self, values, dtype):
        values = np.ascontiguousarray(values, dtype)
        data = self.cuda.MemoryPointer(self.cuda.Memory(values.nbytes), 0)
        data.copy_from_host_async(values.ctypes.data, values.nbytes)
        return SimpleNamespace(data=data, size=values.size)

    def RawKernel(self, code, name):
        def call(grid, block, args, shared_mem):
            assert type(grid) is type(block) is tuple
            assert shared_mem <= call.max_dynamic_shared_size_bytes
            for arg in args:
                assert (
                    arg.size == 1
                    if isinstance(arg, np.ndarray)
                    else arg.device_id == self.current[-1]
                )
            args = [getattr(arg, "memory", arg) for arg in args]
            self.emulated._run(PROGRAMS[code], name, grid, *block, shared_mem, args)

        call.shared_size_bytes, call.max_dynamic_shared_size_bytes = 0, 48 << 10
        return call


@pytest.fixture
def install(monkeypatch):
    monkeypatch.setattr(choice, "_reported", set())

    def install(cupy, gpu_present=True, self_test=False):
        monkeypatch.setitem(sys.modules, "cupy", cupy)
        monkeypatch.setattr(driver, "gpu_is_present", lambda: gpu_present)
        if not self_test:
            monkeypatch.setattr(driver, "run_self_test", lambda device: None)
        return cupy

    return install


@pytest.fixture
def every_job_is_large(monkeypatch):
    monkeypatch.setattr(choice, "_WORTH_A_GPU", 0)


@pytest.mark.parametrize(("device", "name"), [("cuda", "cuda:0"), ("cuda:1", "cuda:1")])
def test_a_fit_through_the_adapter(install, device, name):
    cupy = install(StandInCupy())
    model = SVC(device=device).fit(X, y)
    assert_exact(model, X, y)
    assert (model.device_, cupy.current) == (name, [0])
    assert model.score(X, y) > 0.8
    assert cupy.emulated.launches()["predict"] == 1


@pytest.mark.parametrize(
    ("cupy", "device", "cure"),
    [
        (None, "cuda", r"CuPy cannot be imported.*\[cuda12\].*\[cuda13\]"),
        (StandInCupy(count=0), "cuda", "no usable GPU.*NVIDIA driver"),
        (StandInCupy(), "cuda:2", "no cuda:2: CUDA sees 2"),
        (StandInCupy(capacity=0), "cuda", "cannot run a kernel.*0 bytes free"),
        (StandInCupy(edit=lambda code: code.replace("norm = 0", "norm = 1")), "cuda", "self-test"),
    ],
)
def test_an_unusable_gpu_is_an_error_that_names_the_cure(install, cupy, device, cure):
    install(cupy, self_test=True)
    with pytest.raises(DeviceError, match=cure):
        SVC(device=device).fit(X, y)


def test_a_device_describes_itself(install):
    install(StandInCupy(), self_test=True)
    device = driver.open_device(None)
    assert device.description == "Emulated GPU, compute capability 9.0, 15.0 GiB"
    assert device.self_test == (
        "passed: dense rows, sparse rows, linear models, tensor cores, stored rows"
    )


@pytest.mark.parametrize("size", [3, 30_000])
def test_an_upload_has_landed_before_the_next_call(install, size):
    install(StandInCupy())
    device, values = driver.open_device(1), np.arange(size)
    assert (device.download(device.upload(values)) == values).all()


def test_ctrl_c_is_heard_while_the_gpu_is_busy(install, monkeypatch):
    def interrupt(seconds):
        raise KeyboardInterrupt

    cupy = install(StandInCupy())
    cupy.stream.done = False
    monkeypatch.setattr(driver.time, "sleep", interrupt)
    with pytest.raises(KeyboardInterrupt):
        SVC(device="cuda").fit(X, y)
    cupy.stream.done = True
    assert_exact(SVC(device="cuda").fit(X, y), X, y)


def test_a_tensor_is_fitted_on_its_own_gpu(install):
    install(StandInCupy())
    whole = np.asfortranarray(np.round(4 * X).astype(np.int16))
    model = SVC().fit(TensorOnDevice(whole, 1), TensorOnDevice(y, 1))
    assert model.device_ == "cuda:1"
    assert_exact(model, whole, y)
    with pytest.raises(ValueError, match="X is on cuda:1, but device is 'cuda:0'"):
        SVC(device="cuda:0").fit(TensorOnDevice(X, 1), y)


def test_a_full_gpu_is_a_memory_error(install):
    install(StandInCupy(capacity=1000))
    with pytest.raises(MemoryError, match="needs 14,400 bytes on cuda:0, and 1,000 are free"):
        SVC(device="cuda").fit(X, y)
    with pytest.raises(MemoryError, match="1,000 bytes free, and 2,400 more"):
        driver.open_device(0).upload(X)


@pytest.mark.usefixtures("every_job_is_large")
def test_auto_leaves_a_gpu_that_is_too_small(install):
    install(StandInCupy(capacity=1000))
    with pytest.warns(DeviceWarning, match="needs 14,400 bytes"):
        assert SVC().fit(X, y).device_ == "cpu"


def test_auto_keeps_small_jobs_on_the_cpu_and_gives_large_ones_to_the_gpu(install):
    cupy = install(StandInCupy())
    assert SVC().fit(X, y).device_ == "cpu"
    assert not cupy.emulated.log
    assert choice.backend_for(np.empty((50_000, 20)), "auto", 50_000).name == "cuda:0"


@pytest.mark.usefixtures("every_job_is_large")
@pytest.mark.parametrize(("gpu_present", "n_warnings"), [(True, 1), (False, 0)])
def test_auto_says_once_why_a_gpu_goes_unused(install, gpu_present, n_warnings):
    install(None, gpu_present)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [SVC().fit(X, y).device_ for _ in range(2)] == ["cpu", "cpu"]
    assert [each.category for each in caught] == [DeviceWarning] * n_warnings


def test_a_gpu_model_predicts_where_there_is_no_gpu(install):
    install(StandInCupy())
    model = SVC(device="cuda").fit(X, y)
    expected = model.predict(X)
    install(None, gpu_present=False)
    assert (pickle.loads(pickle.dumps(model)).predict(X) == expected).all()


def test_importing_loads_nothing_heavy_and_never_cuda():
    script = """
import sys, gpusvm
print(*(name in sys.modules for name in ("sklearn", "numba")))
gpusvm.SVC().fit([[0], [1]], [0, 1]).predict([[1]])
print("gpusvm.backends.cuda.driver" in sys.modules or "cupy" in sys.modules)
"""
    assert run_python(script).split() == ["False"] * 3
