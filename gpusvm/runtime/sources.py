"""What the compiled loops depend on. It does not import Numba, which takes long."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
SOURCES = [
    *sorted(_PACKAGE.glob("backends/cpu/loops/*.py")),
    *sorted(_PACKAGE.glob("io/text/*.py")),
    _PACKAGE / "runtime/jit.py",
    _PACKAGE / "core/whole_numbers.py",
    _PACKAGE / "backends/protocol.py",
    _PACKAGE / "core/kernel.py",
    _PACKAGE / "core/loss.py",
    _PACKAGE / "core/expansion.py",
    _PACKAGE / "core/readout.py",
]


def processor() -> tuple[str, str]:
    """The one that Numba compiles for."""
    from llvmlite import binding

    name = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
    return name, os.environ.get("NUMBA_CPU_FEATURES") or binding.get_host_cpu_features().flatten()
