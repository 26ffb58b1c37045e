"""``gpusvm info``: the versions, and which device would run and why."""

import platform
from argparse import Namespace
from importlib import metadata

from gpusvm import __version__
from gpusvm.backends.cuda import driver
from gpusvm.backends.cuda.self_test import SelfTest
from gpusvm.cli.arguments import Parser
from gpusvm.core.errors import DeviceError
from gpusvm.runtime.memory import available_bytes
from gpusvm.runtime.threads import thread_count

_PACKAGES = ("numpy", "scipy", "numba", "scikit-learn", "pyarrow", "duckdb", "matplotlib")


def parser() -> Parser:
    parser = Parser(
        "info",
        "",
        "Show the versions, test the GPU, and say which device would run and why.",
        "  gpusvm info\n  gpusvm info --device cuda:1    fails unless that GPU works",
    )
    parser.add_device()
    return parser


def run(options: Namespace) -> None:
    _show("gpusvm", __version__)
    _show("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for name in _PACKAGES:
        _show(name, next((each.version for each in metadata.distributions(name=name)), "absent"))
    builds = [each for each in metadata.distributions() if each.name.lower().startswith("cupy")]
    _show("CuPy", ", ".join(f"{each.name} {each.version}" for each in builds) or "absent")
    _show("CPU", f"{thread_count()} thread(s), {available_bytes() / 2**30:.1f} GiB available")
    _show("device", _choose(options.device))


def _choose(wanted: str) -> str:
    if wanted == "cpu":
        return "cpu, as asked"
    index = wanted.partition(":")[2]
    try:
        device = driver.open_device(int(index) if index else None)
        verdict = (device.self_test or SelfTest()).run_all(device)
    except DeviceError as error:
        if wanted != "auto":
            raise
        _show("GPU", str(error))
        _show("self-test", "not passed" if driver.gpu_is_present() else "not run")
        if driver.gpu_is_present():
            return "cpu, because the GPU is present but unusable"
        return "cpu, because no NVIDIA GPU is visible"
    _show("GPU", device.description)
    _show("self-test", verdict)
    if wanted != "auto":
        return f"{device.name}, as asked"
    return f"{device.name}; but cpu for jobs too small to repay a GPU, or too large for its memory"


def _show(name: str, value: str) -> None:
    print(f"{name:14}{value}", flush=True)
