"""Compiling and disassembling the CUDA programs for any card, with no GPU or driver."""

import ctypes
import hashlib
import os
import re
import subprocess
import time
from functools import cache
from importlib.metadata import files
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib

from gpusvm import SVC
from gpusvm.backends.cuda import driver
from gpusvm.backends.cuda.first_use import for_sweeps
from gpusvm.backends.cuda.programs import Program
from gpusvm.backends.cuda.self_test import SelfTest
from tests.emulator.device import CARDS, EmulatedDevice

_KEPT = Path(__file__).parents[1] / "build" / "nvrtc"


class Usage(NamedTuple):
    registers: int
    static_shared_bytes: int
    spill_bytes: int  # stores, and arrays that are not in registers


class Compiled(NamedTuple):
    cubin: Path
    log: str

    def usage(self) -> dict[str, Usage]:
        """Of each kernel, as the assembler reports it."""

        def number(pattern: str, report: str) -> int:
            return sum(map(int, re.findall(rf"(\d+) {pattern}", report)))

        patterns = ("registers", "bytes smem", "bytes (?:spill stores|stack frame)")
        return {
            report.partition("'")[0]: Usage(*(number(each, report) for each in patterns))
            for report in self.log.split("Compiling entry function '")[1:]
        }

    def instructions(self) -> list[str]:
        (tool,) = (each for each in files("nvidia-cuda-nvdisasm") or () if each.stem == "nvdisasm")
        listing = subprocess.check_output([str(tool.locate()), "-c", self.cubin], text=True)
        return re.findall(r"/\*[0-9a-f]+\*/\s+(?:@\S+ )?([A-Z][\w.]*)", listing)


def compile_for(program: Program, architecture: int) -> Compiled:
    """Results are kept on disk."""
    version = _nvrtc_version()
    digest = hashlib.sha256(repr((version, architecture, program.code)).encode()).hexdigest()[:16]
    cubin, log = _KEPT / f"{digest}.cubin", _KEPT / f"{digest}.log"
    if not log.exists():
        options = [*_options(architecture), "--ptxas-options=-v"]
        _KEPT.mkdir(parents=True, exist_ok=True)
        for path, content in zip((cubin, log), _run_nvrtc(program, options), strict=True):
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_bytes(content)
            partial.replace(path)
    return Compiled(cubin, log.read_text())


def first_programs() -> list[Program]:
    """All that an emulated H100 compiles, for the self-test too, in a first fit and prediction.

    The problem is larger than a working set, and has too many vectors to predict in float64.
    """
    random, device = np.random.default_rng(0), EmulatedDevice(card=CARDS["H100"])
    device.self_test, y = SelfTest(), np.arange(2100) % 2
    X = random.normal(size=(len(y), 10)) + 0.45 * y[:, None]
    with patch.object(driver, "open_device", return_value=device):
        SVC(device="cuda").fit(X, y).predict(X[:200])
    return list(device.compiled)


def first_use() -> dict[str, Any]:
    """The CPU time that NVRTC takes over those programs, with no cache."""
    seconds, programs = {}, first_programs()
    (points,) = (each.variant for each in programs if each.file == "gram.cu")
    for program in [*programs, *for_sweeps(points, local=False)]:
        start = time.process_time()
        _run_nvrtc(program, _options(CARDS["H100"].architecture))
        seconds[program.name] = round(time.process_time() - start, 3)
    return {
        "compile_seconds": round(sum(seconds[each.name] for each in programs), 2),
        "compile_seconds_with_sweeps": round(sum(seconds.values()), 2),
        "programs": len(programs),
        "seconds_of_each": seconds,
    }


def _options(architecture: int) -> list[str]:
    """Those that CuPy adds to a RawKernel's. A result from the driver's cache has no report."""
    options = [f"-arch=sm_{architecture}", "--std=c++17", "-ftz=true"]
    options.append("--device-as-default-execution-space")
    return [*options, "--no-cache"] if _nvrtc_version() >= (12, 9) else options


@cache
def _nvrtc() -> ctypes.CDLL:
    """The library that CuPy would load, of either major version."""
    return ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)


def _nvrtc_version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _nvrtc().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def _run_nvrtc(program: Program, options: list[str]) -> tuple[bytes, bytes]:
    nvrtc, handle = _nvrtc(), ctypes.c_void_p()

    def result(name: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{name}Size"](handle, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{name}"](handle, content)
        return content.raw

    nvrtc.nvrtcCreateProgram(ctypes.byref(handle), program.code.encode(), b"k.cu", 0, None, None)
    listed = (ctypes.c_char_p * len(options))(*(each.encode() for each in options))
    if nvrtc.nvrtcCompileProgram(handle, len(options), listed):
        raise ValueError(f"{program.name} does not compile:\n{result('ProgramLog').decode()}")
    results = result("CUBIN"), result("ProgramLog")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(handle))
    return results
