"""The CUDA tests run on the emulator, or with ``--gpu`` on real hardware."""

import os
import sysconfig
from importlib import import_module

import pytest

from gpusvm.backends import memory
from gpusvm.backends.choice import open_backend
from gpusvm.backends.cuda import backend as cuda_backend
from gpusvm.backends.cuda import driver
from tests.emulator.build import MODES
from tests.emulator.device import EmulatedDevice, TensorOnDevice

# Without root, tests/install-tools puts its programs in the environment, which may not be active.
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use a real GPU; a skip is a failure")
    parser.addoption("--emulator", choices=MODES, default="plain", help="how kernels are built")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--gpu"):
        left_out = [
            item
            for item in items
            if item.get_closest_marker("host_only") or "emulate" in item.fixturenames
        ]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and item.config.getoption("--gpu"):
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
    if request.config.getoption("--gpu"):
        return driver.open_device(None)
    return _install(monkeypatch, mode=request.config.getoption("--emulator"), seed=1)


@pytest.fixture
def to_gpu(gpu):
    """Puts a NumPy array where a caller's CuPy array would be."""
    return TensorOnDevice if isinstance(gpu, EmulatedDevice) else import_module("cupy").asarray


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture
def backend(device):
    return open_backend(device)


@pytest.fixture
def small_working_set(monkeypatch):
    """Makes small data take rounds, levels and the row cache on CUDA, as large data would."""
    monkeypatch.setattr(cuda_backend, "LARGEST_WORKING_SET", 64)
    monkeypatch.setattr("gpusvm.backends.cuda.shared._COSTLY_ON_TENSOR_CORES", 128)


@pytest.fixture
def stay_sparse(monkeypatch):
    """Keeps small sparse matrices on the sparse path."""
    monkeypatch.setattr(memory, "_SMALL", 0)
