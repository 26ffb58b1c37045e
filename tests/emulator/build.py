"""Compiling a CUDA program with g++, once for each source text and mode."""

import ctypes
import hashlib
import os
import platform
import re
import subprocess
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build" / "emulator"

COMMON = ["-std=c++17", "-fPIC", "-fno-strict-aliasing", "-fno-gnu-unique", f"-I{HERE}"]
COMMON += ["-fvisibility-inlines-hidden", "-ffp-contract=off"]
if platform.machine() == "x86_64":
    # A shadow stack would forbid switching fibers.
    COMMON += ["-mfma", "-mavx2", "-mf16c", "-fcf-protection=none"]
MODES = {
    "plain": ["-O2"],
    "races": ["-O1", "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"],
    # Stack red zones would outlive abandoned fibers; the bounds check covers local arrays.
    "address": [
        "-O1",
        "-g1",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
        "--param=asan-stack=0",
    ],
}
SHARED = re.compile(r"__shared__ ([^;\[]*?(\w+)(?:\[[^\]]*\])*);")
DYNAMIC_SHARED = re.compile(r"extern __shared__ .* dynamic_memory\[\];")
ASSEMBLY = re.compile(r'asm(?: volatile)?\(((?:\s*"[^"]*")+)([^;]*)\);')
OPERAND = re.compile(r'"[=+]?\w"\(([^()]*)\)')


def _as_call(statement):
    """``asm("op.x %1, [%0], 16;" ...)`` as ``ptx::op_x(b, a, 16)``, so that the text is tested."""
    opcode, _, listed = "".join(statement[1].split('"')[1::2]).rstrip(";").partition(" ")
    operands = OPERAND.findall(statement[2])
    arguments = [
        operands[int(each[1:])] if each[0] == "%" else each for each in re.findall(r"%?\d+", listed)
    ]
    call = f"ptx::{opcode.replace('.', '_')}({', '.join(arguments)});"
    return call + "\n" * statement[0].count("\n")


def _cached(name, command, text=""):
    """The output of a g++ command, kept under a hash of all that goes into it."""
    own = b"".join(path.read_bytes() for path in sorted([*HERE.glob("*.h"), *HERE.glob("*.cpp")]))
    digest = hashlib.sha256(own + repr((command, text)).encode()).hexdigest()[:16]
    path = BUILD / f"{digest}-{name}"
    if not path.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        subprocess.run(["g++", *command, "-o", partial], input=text, text=True, check=True)
        partial.replace(path)
    return str(path)


@cache
def library(program, mode, architecture):
    """Exports ``launch``, and ``enter_<kernel>`` and ``measure_<kernel>`` for each kernel."""
    code = ASSEMBLY.sub(_as_call, DYNAMIC_SHARED.sub("", program.code))
    code = SHARED.sub(r"static \1; emulator::declare_shared(&\2, sizeof \2);", code)
    for name in program.signatures():
        code += f'\nextern "C" void enter_{name}(void** values) {{ unpack({name}, values); }}'
        code += f'\nextern "C" void measure_{name}(size_t* sizes) {{ measure({name}, sizes); }}'
    runtime = [
        _cached(
            f"{name}.o", [*COMMON, "-O3", "-fno-trapping-math", "-c", str(HERE / f"{name}.cpp")]
        )
        for name in ("runtime", "ptx")
    ]
    generation = f"-D__CUDA_ARCH__={800 if architecture >= 80 else 750}"  # all that sources ask
    compile_kernels = [*COMMON, *MODES[mode], generation, "-include", "cuda.h", "-c", "-xc++", "-"]
    kernels = _cached("kernels.o", compile_kernels, code)
    # Linked without the thread sanitizer's library, whose hooks the runtime supplies.
    sanitizers = ["-fsanitize=address,undefined"] if mode == "address" else []
    link = ["-shared", "-Wl,-Bsymbolic", *sanitizers, kernels, *runtime]
    loaded = ctypes.PyDLL(_cached("kernels.so", link))  # holds the GIL: the runtime is global
    loaded.launch.restype = ctypes.c_char_p
    return loaded


def address_sanitizer_environment():
    """Python is not built with the sanitizer, so its library has to be loaded first."""
    found = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return {**os.environ, "LD_PRELOAD": " ".join(found), "ASAN_OPTIONS": "detect_leaks=0"}
