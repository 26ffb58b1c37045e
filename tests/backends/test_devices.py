"""Choosing a device, and the CuPy adapter over a stand-in for CuPy."""

import pickle
import sys
import threading
import warnings
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpusvm import SVC, DeviceError, DeviceWarning
from gpusvm.backends import choice, reference
from gpusvm.backends.cuda import driver, installation, staging
from gpusvm.backends.cuda.points import PlacedRows
from gpusvm.backends.cuda.self_test import SelfTest
from gpusvm.core.expansion import Expansion
from tests.backends.cuda.test_emulator import replacing
from tests.command_line import run
from tests.emulator.cupy import StandInCupy
from tests.emulator.device import TensorOnDevice
from tests.support import KERNELS, assert_exact, blobs, run_python

pytestmark = pytest.mark.host_only
X, y = blobs(60)


wrong_norms = replacing("= real(norm);", "= real(norm + 1);")


@pytest.fixture
def install(monkeypatch, tmp_path):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(choice, "_forgone", 0.0)
    monkeypatch.setattr(choice, "_reported", set())
    monkeypatch.setattr(installation, "suitable_version", lambda: None)

    def install(cupy, gpu_present=True, self_test=False):
        """As in a new process."""
        monkeypatch.setitem(sys.modules, "cupy", cupy)
        monkeypatch.setattr(driver, "_opened", {})
        monkeypatch.setattr(driver, "gpu_is_present", lambda: gpu_present)
        monkeypatch.setattr(driver, "SelfTest", SelfTest if self_test else lambda path: None)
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
    assert (model.device_, cupy.emulated.used) == (name, 0)
    assert model.score(X, y) > 0.8
    assert cupy.emulated.launches()["predict"] == 1
    del model
    assert cupy.thread.context == (name == "cuda:0")
    assert (cupy.contexts, cupy.emulated.used) == ({int(name[-1])}, 0)


def test_a_card_works_beside_one_that_is_taken_and_leaves_the_current_one(install):
    cupy = install(StandInCupy(count=3, taken={0}))
    assert SVC(device="cuda:1").fit(X, y).score(X, y) > 0.8
    with pytest.raises(DeviceError, match="cuda:0"):
        SVC(device="cuda").fit(X, y)
    cupy.cuda.runtime.setDevice(2)
    assert [SVC(device=each).fit(X, y).device_ for each in ("cuda:1", "cuda")] == [
        "cuda:1",
        "cuda:2",
    ]


@pytest.mark.usefixtures("every_job_is_large")
@pytest.mark.parametrize("kernel", ["prepare", "solve", "count_bands"])
def test_a_fault_is_an_error_and_later_jobs_avoid_the_card(install, kernel):
    cupy = install(StandInCupy())
    model = SVC(device="cuda").fit(X, y)
    expected, cupy.faulty = model.predict(X), kernel
    for _ in range(2):
        with pytest.raises(DeviceError, match=r"cuda:0 has failed \(CUDA error 700"):
            SVC(device="cuda").fit(X, y)
    with pytest.warns(DeviceWarning, match="has failed"):
        assert SVC().fit(X, y).device_ == "cpu"
    assert (model.predict(X) == expected).all()


@pytest.mark.parametrize(
    ("cupy", "device", "cure"),
    [
        (None, "cuda", r"CuPy cannot be imported.*cupy-cuda13x.*cupy-cuda12x"),
        (StandInCupy(count=0), "cuda", "no usable GPU.*NVIDIA driver"),
        (StandInCupy(), "cuda:2", "no cuda:2: CUDA sees 2"),
        (StandInCupy(taken={0}), "cuda", "cannot be opened.*not full or taken"),
        (StandInCupy(edit=wrong_norms), "cuda", "self-test .prepare.cu.*wrong norms"),
    ],
)
def test_an_unusable_gpu_is_an_error_that_names_the_cure(install, cupy, device, cure):
    install(cupy, self_test=True)
    with pytest.raises(DeviceError, match=cure):
        SVC(device=device).fit(X, y)


def test_a_device_describes_itself(install):
    install(StandInCupy())
    assert driver.open_device(None).description == "Emulated GPU, compute capability 9.0, 15.0 GiB"


def test_a_card_is_checked_once_for_each_driver(install, tmp_path):
    def launches(driver_version=13000):
        cupy = install(StandInCupy(), self_test=True)
        cupy.cuda.runtime.driver_version = driver_version
        SVC(device="cuda").fit(X, y)
        return cupy.emulated.launches().total()

    first, later = launches(), launches()
    assert first > later
    assert launches(13010) == first
    for path in (tmp_path / "gpusvm").iterdir():
        path.write_text("[damaged")
    assert [launches(), launches()] == [first, later]


@pytest.mark.usefixtures("every_job_is_large")
def test_a_failed_self_test_is_not_repeated_until_info_is_asked(install):
    cupy = install(StandInCupy(edit=wrong_norms), self_test=True)
    with pytest.warns(DeviceWarning, match="Running on the CPU.*wrong norms"):
        assert SVC().fit(X, y).device_ == "cpu"
    cupy.emulated.log.clear()
    for mended in (False, True):
        cupy = install(StandInCupy(), self_test=True) if mended else cupy
        with pytest.raises(DeviceError, match=r"wrong norms.*gpusvm info"):
            SVC(device="cuda").fit(X, y)
        assert not cupy.emulated.log
    assert "programs passed" in run("info --device cuda")
    install(StandInCupy(), self_test=True)
    assert SVC().fit(X, y).device_ == "cuda:0"


@pytest.mark.usefixtures("every_job_is_large")
def test_auto_leaves_a_card_that_cannot_read_a_precomputed_kernel(install):
    install(StandInCupy(edit=replacing("+ max(a, b)]", "+ min(a, b)]")), self_test=True)
    with pytest.warns(DeviceWarning):
        assert SVC(kernel="precomputed").fit(X @ X.T, y).device_ == "cpu"
    assert SVC().fit(X, y).device_ == "cuda:0"


def test_a_compiler_that_fails_is_named_and_tried_again_by_the_next_process(install, monkeypatch):
    def refuse(program):
        raise RuntimeError("nvrtc: error: invalid value for --gpu-architecture")

    monkeypatch.setattr(installation, "suitable_version", lambda: 12)
    install(StandInCupy(), self_test=True)
    model = SVC(device="cuda").fit(X, y)
    install(StandInCupy(), self_test=True).on_compile = refuse
    with pytest.warns(DeviceWarning, match="cannot be compiled"):
        assert model.score(X, y) > 0.8
    with pytest.raises(DeviceError, match=r"gpu-architecture.*pip install 'cupy-cuda12x"):
        SVC(device="cuda").fit(X, y)
    install(StandInCupy(), self_test=True)
    assert SVC(device="cuda").fit(X, y).device_ == "cuda:0"


def test_a_jobs_programs_are_compiled_side_by_side(install, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    meeting = threading.Barrier(5, timeout=60)
    cupy = install(StandInCupy(), self_test=True)

    def meet(program):
        cupy.compiled.add(program)
        if program.file != "prepare.cu":  # the rows come before the solver's choices
            meeting.wait()

    cupy.on_compile = meet
    SVC(device="cuda").fit(X, y)
    assert len(cupy.compiled) == 6


@pytest.mark.parametrize("size", [3, 30_000, 100_001])
def test_copies_outlast_the_callers_arrays(install, monkeypatch, size):
    monkeypatch.setattr(staging, "_HALF_BYTES", 1 << 18)
    install(StandInCupy())
    device, values, buffers = driver.open_device(1), np.arange(size), []
    for _ in range(3):
        buffers += [device.upload(values), device.empty(size, values.dtype)]
        device.write(buffers[-1], values)
        values += 1
    for k, buffer in enumerate(buffers):
        assert (device.download(buffer) == np.arange(size) + k // 2).all()


@pytest.mark.parametrize("pooled", [False, True])
def test_a_dropped_buffer_lasts_until_its_kernel_has_run(install, pooled):
    install(StandInCupy())
    device, rows = driver.open_device(0), np.ones((200, 100))
    device = device.pooled() if pooled else device
    device.reserve(2.5 * rows.nbytes)  # so that the next rows need the place of the first
    points = PlacedRows(device, rows).prepare(np.zeros(100), np.float64)
    following = device.upload(3 * rows)
    assert (device.download(points.norms) == 100).all()
    assert (device.download(following) == 3).all()


def test_a_chunk_crosses_the_bus_while_the_one_before_is_computed(install):
    cupy, rows, each = install(StandInCupy(capacity=2_000_000)), blobs(1400, 100)[0], np.arange(10)
    model = Expansion(KERNELS["rbf"], rows[:10], 10, each, each, each)
    evaluate = choice.open_backend("cuda").evaluator(model, np.float64)
    for _ in range(2):  # the first time, the pool is still growing
        cupy.overtaken, cupy.emulated.log = [], []
        assert_allclose(evaluate(rows), reference.evaluate(model, rows))
    assert cupy.overtaken.count("predict") == cupy.emulated.launches()["predict"] - 1 > 1


@pytest.mark.parametrize("dtype", [np.float16, "bfloat16"])
def test_half_precision_becomes_float32_on_the_card(install, dtype):
    cupy = install(StandInCupy())
    half = X.astype(getattr(import_module("ml_dtypes"), dtype) if dtype == "bfloat16" else dtype)
    adopted = choice.from_gpu(TensorOnDevice(half))
    assert adopted.dtype == np.float32
    assert not cupy.emulated.traffic()
    assert (adopted.to_host() == half.astype(np.float32)).all()
    assert choice.from_gpu(TensorOnDevice(half[0])).dtype == np.float32


def test_ctrl_c_is_heard_while_the_gpu_is_busy(install, monkeypatch):
    def interrupt(seconds):
        raise KeyboardInterrupt

    cupy = install(StandInCupy())
    cupy.stuck = True
    monkeypatch.setattr("time.sleep", interrupt)
    with pytest.raises(KeyboardInterrupt):
        SVC(device="cuda").fit(X, y)
    cupy.stuck = False
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    assert_exact(SVC(device="cuda").fit(X, y), X, y)


def test_a_tensor_is_fitted_on_its_own_gpu(install):
    install(StandInCupy())
    whole = np.asfortranarray(np.round(4 * X).astype(np.int16))
    model = SVC().fit(TensorOnDevice(whole, 1), TensorOnDevice(y, 1))
    assert model.device_ == "cuda:1"
    assert_exact(model, whole, y)
    with pytest.raises(ValueError, match="X is on cuda:1, but device is 'cuda:0'"):
        SVC(device="cuda:0").fit(TensorOnDevice(X, 1), y)


@pytest.mark.usefixtures("dispatch")
def test_results_stay_on_the_tensors_own_gpu(install):
    cupy, model = install(StandInCupy()), SVC().fit(X, y)
    values = model.decision_function(TensorOnDevice(X, 1))
    assert (values.device, cupy.contexts) == ("cuda:1", {1})
    assert_allclose(values._values, model.decision_function(X), atol=1e-9)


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
    assert choice.backend_for(np.empty((150_000, 20)), "auto", 150_000).name == "cuda:0"


def test_auto_counts_the_cost_of_starting_the_gpu(install, monkeypatch):
    def devices(seconds, n_jobs):
        """Of jobs in a new process that would each take a CPU so long."""
        monkeypatch.setattr(choice, "_forgone", 0.0)
        install(StandInCupy(), self_test=True)
        columns = seconds * 2e11 / (X.size + 16 * len(X))
        return [choice.backend_for(X, "auto", columns).name[:4] for _ in range(n_jobs)]

    assert devices(0.09, 100) == ["cpu"] * 100
    assert devices(2, 1) == ["cpu"]
    assert devices(0.9, 5) == ["cpu"] * 3 + ["cuda"] * 2  # they add up to the first compilation
    assert devices(2, 1) == ["cuda"]  # which is now on disk
    assert devices(0.2, 7) == ["cpu"] * 5 + ["cuda"] * 2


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
