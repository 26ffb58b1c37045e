"""The CUDA sources: their variants, and the signatures and records that they declare.

CuPy passes whatever it is given to a kernel. Reading the declarations from the source lets the
launcher check every argument, and keeps the host from having a second copy of them.
"""

import re
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpusvm.backends import protocol
from gpusvm.core import kernel
from gpusvm.core.arrays import Precision

TILE = 64
TILE_THREADS = 256
WARP = 32

_LAYOUTS = ("DENSE", "SPARSE", "TABLE")
_CONSTANTS = {
    "TILE": TILE,
    "TILE_THREADS": TILE_THREADS,
    "BANDS": protocol.BANDS,
    "FIRST_MARGIN": protocol.FIRST_MARGIN,
    "BLOCK_REDUCTION": protocol.BLOCK_REDUCTION,
    "BLOCK_STEPS_PER_VARIABLE": protocol.BLOCK_STEPS_PER_VARIABLE,
    "FLOAT32_REDUCTION": protocol.FLOAT32_REDUCTION,
    "GOAL_OVERSHOOT": protocol.GOAL_OVERSHOOT,
    "LEAST_CURVATURE": protocol.LEAST_CURVATURE,
    "DISTANCE_NOISE": kernel.DISTANCE_NOISE,
    **{name: number for number, name in enumerate(_LAYOUTS)},
    **{name.upper(): kind for name, kind in kernel.KINDS.items()},
}
_SCALARS = {
    "bool": np.bool_,
    "signed char": np.int8,
    "int": np.int32,
    "long long": np.int64,
    "float": np.float32,
    "double": np.float64,
}
_FLOATS: dict[Precision, str] = {np.float32: "float", np.float64: "double"}

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_KERNEL = re.compile(r'extern "C" __global__ void __launch_bounds__\((\w+).*\)\s+(\w+)\(([^)]*)\)')
_PARAMETER = re.compile(r"\s*(?:const )?([\w ]+?)(\*?) (\w+)")
_FIELD = re.compile(r"^  ([\w ]+) (\w+)(?:\[(\w+)\])?;", re.MULTILINE)


class Variant(NamedTuple):
    real: Precision = np.float64  # of the arithmetic
    source: Precision = np.float64  # of the data in memory
    layout: str = "DENSE"  # see points.cuh


class Parameter(NamedTuple):
    name: str
    dtype: np.dtype
    is_pointer: bool


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...]
    max_threads: int


@dataclass(frozen=True, eq=False)
class Program:
    """One .cu file with its headers pasted in, as one variant."""

    name: str
    code: str
    variant: Variant

    def signatures(self) -> dict[str, Signature]:
        return {
            name: Signature(tuple(map(self._parameter, listed.split(","))), _number(bound))
            for bound, name, listed in _KERNEL.findall(self.code)
        }

    def dtype(self, c_type: str) -> np.dtype:
        scalars = {**_SCALARS, "real": self.variant.real, "source": self.variant.source}
        if c_type in scalars:
            return np.dtype(scalars[c_type])
        (body,) = re.findall(
            rf"^struct {c_type} {{\n(.*?)^}};", self.code, re.MULTILINE | re.DOTALL
        )
        fields = [
            (name, self.dtype(kind), (_number(count),) if count else ())
            for kind, name, count in _FIELD.findall(body)
        ]
        return np.dtype(fields, align=True)

    def _parameter(self, declaration: str) -> Parameter:
        match = _PARAMETER.fullmatch(declaration)
        if match is None:
            raise ValueError(f"{self.name}: cannot read the parameter {declaration!r}")
        return Parameter(match[3], self.dtype(match[1]), bool(match[2]))


def _number(text: str) -> int:
    return int(_CONSTANTS.get(text, text))


def source_folder() -> Path:
    """Inside the package once installed, and beside it in a checkout."""
    package = Path(__file__).parents[2]
    installed = package / "_kernels_cuda"
    return installed if installed.is_dir() else package.parent / "kernels_cuda"


def _pasted(name: str, seen: set[str]) -> str:
    """Headers are pasted in because CuPy's disk cache would not notice a change to one."""
    if name in seen:
        return ""
    seen.add(name)
    text = (source_folder() / name).read_text(encoding="utf-8").replace("#pragma once", "")

    def header(match: re.Match[str]) -> str:
        next_line = text.count("\n", 0, match.start()) + 2
        return f'{_pasted(match[1], seen)}\n#line {next_line} "{name}"'

    return f'#line 1 "{name}"\n{_INCLUDE.sub(header, text)}'


@cache
def _variants(file: str) -> dict[Variant, Variant]:
    """Each variant that the file can be asked for, and the one that serves it.

    A file that ignores a type has one program for both. One with a "Layouts:" line reads points,
    whose values have the working precision unless they are the caller's table.
    """
    code = re.sub(r"//(?! Layouts).*", "", _pasted(file, set()))
    layouts = "".join(re.findall(r"// Layouts:(.*)", code)).split()
    served = {}
    for real, source, layout in product(_FLOATS, _FLOATS, layouts or _LAYOUTS):
        if layouts and layout != "TABLE" and real is not source:
            continue
        served[Variant(real, source, layout)] = Variant(
            real if re.search(r"\breal\b", code) else np.float64,
            source if "source*" in code else np.float64,
            layout if layouts else "DENSE",
        )
    return served


@cache
def _program(file: str, variant: Variant) -> Program:
    real, source = _FLOATS[variant.real], _FLOATS[variant.source]
    lines = [
        f"typedef {real} real;",
        f"typedef {source} source;",
        f"#define LAYOUT {variant.layout}",
    ]
    lines += [f"#define {name} {value!r}" for name, value in _CONSTANTS.items()]
    name = f"{file}[{real} from {variant.layout.lower()} {source}]"
    return Program(name, "\n".join([*lines, _pasted(file, set())]), variant)


@cache
def _files() -> dict[str, str]:
    return {
        name: path.name
        for path in sorted(source_folder().glob("*.cu"))
        for _, name, _ in _KERNEL.findall(path.read_text(encoding="utf-8"))
    }


@cache
def find_kernel(name: str, variant: Variant) -> tuple[Program, Signature]:
    file = _files()[name]
    program = _program(file, _variants(file)[variant])
    return program, program.signatures()[name]


@cache
def record(name: str) -> np.dtype:
    """The NumPy type of a struct in layout.cuh."""
    return _program("layout.cuh", Variant()).dtype(name)


def all_programs() -> list[Program]:
    files = sorted(set(_files().values()))
    return [
        _program(file, each) for file in files for each in dict.fromkeys(_variants(file).values())
    ]
