"""The CUDA tests run on the emulator, or with ``--gpu`` on real hardware."""

import os
import sysconfig
from importlib import import_module

import numpy as np
import pytest
from sklearn import config_context

from gpusvm.backends.choice import backend_for
from gpusvm.backends.cuda import backend as cuda_backend
from gpusvm.backends.cuda import driver
from gpusvm.backends.cuda.device import Device
from gpusvm.runtime import memory, warm_up
from tests.emulator.build import MODES
from tests.emulator.device import EmulatedDevice, TensorOnDevice

# Without root, tests/install-tools puts its programs in the environment, which may not be active.
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])

# Tests get the compiled loops, whatever the disk cache holds, unless they ask for NumPy.
os.environ[warm_up.SETTING] = "wait"

# All that a machine needs for the tests with --gpu.
_ESSENTIAL = {"bench", "cupy", "gpusvm", "numba", "numpy", "scipy", "sklearn", "tests"}


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run only the GPU's tests, on a real one")
    parser.addoption("--unpooled", action="store_true", help="let a sanitizer see each buffer")
    parser.addoption("--emulator", choices=MODES, default="plain", help="how kernels are built")


def _lacks_an_extra(error):
    return (
        isinstance(error, ModuleNotFoundError) and str(error.name).split(".")[0] not in _ESSENTIAL
    )


class _ModuleForGpu(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            if _lacks_an_extra(error.__cause__):
                pytest.skip(str(error.__cause__), allow_module_level=True)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    if parent.config.getoption("--gpu"):
        return _ModuleForGpu.from_parent(parent, path=module_path)
    return None


def _runs_on_a_gpu(item):
    given = item.callspec.params if hasattr(item, "callspec") else {}
    uses_one = "gpu" in item.fixturenames or given.get("device") == "cuda"
    return (
        uses_one and "emulate" not in item.fixturenames and not item.get_closest_marker("host_only")
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--gpu"):
        config.hook.pytest_deselected(items=[item for item in items if not _runs_on_a_gpu(item)])
        items[:] = filter(_runs_on_a_gpu, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """On a GPU, the only reason to skip a test is that an optional package is absent."""
    report = yield
    if item.config.getoption("--gpu") and call.excinfo and not hasattr(report, "wasxfail"):
        if _lacks_an_extra(error := call.excinfo.value):
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, str(error))
        else:
            report.outcome = "failed"
    return report


def _install(monkeypatch, **options):
    device = EmulatedDevice(**options)
    monkeypatch.setattr(driver, "open_device", lambda index: device)
    return device


@pytest.fixture
def emulate(monkeypatch):
    """Makes ``device="cuda"`` an EmulatedDevice with the given options."""
    return lambda **options: _install(monkeypatch, **options)


@pytest.fixture
def gpu(request, monkeypatch):
    if request.config.getoption("--unpooled"):
        monkeypatch.setattr(Device, "pooled", lambda device: device)
    if request.config.getoption("--gpu"):
        return driver.open_device(None)
    return _install(monkeypatch, mode=request.config.getoption("--emulator"), seed=1)


@pytest.fixture
def to_gpu(gpu):
    """Puts a NumPy array where a caller's CuPy array would be."""
    return TensorOnDevice if isinstance(gpu, EmulatedDevice) else import_module("cupy").asarray


@pytest.fixture
def uncompiled(monkeypatch):
    """Makes the CPU run jobs in NumPy, as on a fresh machine, but compile nothing meanwhile."""
    monkeypatch.setenv(warm_up.SETTING, "background")
    replaced = {"_compiled": False, "_spent": 0.0, "_SECONDS_IN_NUMPY": 1e3}
    for name, value in (replaced | {"is_compiled": bool, "_compile_in_background": bool}).items():
        monkeypatch.setattr(warm_up, name, value)


@pytest.fixture(params=["cpu", "numpy", "cuda"])
def device(request):
    if request.param != "cpu":
        request.getfixturevalue("gpu" if request.param == "cuda" else "uncompiled")
    return "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture
def backend(device):
    return backend_for(np.ones((1, 1)), device, 1)


@pytest.fixture
def small_working_set(monkeypatch):
    """Makes small data take rounds, levels and the row cache on CUDA, as large data would."""
    monkeypatch.setattr(cuda_backend, "LARGEST_WORKING_SET", 64)
    monkeypatch.setattr("gpusvm.backends.cuda.shared.STORED_VALUE_CYCLES", 0.5)


@pytest.fixture
def stay_sparse(monkeypatch):
    """Keeps small sparse matrices on the sparse path."""
    monkeypatch.setattr(memory, "_SMALL", 0)


@pytest.fixture
def dispatch(monkeypatch):
    """Switches scikit-learn's array API dispatch on."""
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    with config_context(array_api_dispatch=True):
        yield
