"""Every kernel variant compiles through NVRTC for every supported card, and fits its limits."""

import re

import pytest
from cuda.bindings import nvrtc

from gpusvm.backends.cuda.programs import all_programs

ARCHITECTURES = [75, 80, 86, 90, 100, 120]
REGISTERS_PER_BLOCK = 65536
STATIC_SHARED_BYTES = 48 * 1024


def compile_log(program, architecture):
    """With the options that CuPy adds to a RawKernel's."""
    options = [f"-arch=sm_{architecture}", "--std=c++17", "-ftz=true", "--ptxas-options=-v"]
    if nvrtc.nvrtcVersion()[1:] >= (12, 9):
        options.append("--no-cache")  # with a driver present, a cached result has no ptxas report
    _, handle = nvrtc.nvrtcCreateProgram(program.code.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), [each.encode() for each in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(handle)[1]
    nvrtc.nvrtcGetProgramLog(handle, log)
    nvrtc.nvrtcDestroyProgram(handle)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    return log.decode()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("program", all_programs(), ids=lambda program: program.name)
def test_compiles_within_the_launch_limits(program, architecture):
    log = compile_log(program, architecture)
    assert "warning" not in log.lower()
    reports = {part.partition("'")[0]: part for part in log.split("Compiling entry function '")[1:]}
    assert set(reports) == set(program.signatures())
    for name, signature in program.signatures().items():
        registers = int(re.search(r"Used (\d+) registers", reports[name])[1])
        shared = re.search(r"(\d+) bytes smem", reports[name])
        assert -(-registers // 8) * 8 * signature.max_threads <= REGISTERS_PER_BLOCK
        assert shared is None or int(shared[1]) <= STATIC_SHARED_BYTES
        assert " 0 bytes spill stores" in reports[name] or architecture not in (80, 90)
