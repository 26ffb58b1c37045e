"""The CUDA sources: their variants, and the signatures and records that they declare.

CuPy passes whatever it is given to a kernel. Reading the declarations from the source lets the
launcher check every argument, and keeps the host from having a second copy of them.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpusvm.backends import protocol
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.tuning import PLAIN_TILE, Tile, sparse_tile
from gpusvm.core import kernel
from gpusvm.core.arrays import Precision
from gpusvm.core.neighbourhoods import MOST_CELLS

_LAYOUTS = ("DENSE", "SPLIT", "SPARSE")
_CONSTANTS = {
    "CHUNK": tuning.CHUNK,
    "TILE_PADDING": tuning.TILE_PADDING,
    "BOX_BYTES": tuning.BOX_BYTES,
    "SOLVE_ITEMS": tuning.SOLVE_ITEMS,
    "BANDS": protocol.BANDS,
    "FIRST_MARGIN": protocol.FIRST_MARGIN,
    "LEAST_WHOLE_STEP": protocol.LEAST_WHOLE_STEP,
    "MOST_CELLS": MOST_CELLS,
    "BLOCK_STEPS_PER_VARIABLE": protocol.BLOCK_STEPS_PER_VARIABLE,
    "FLOAT32_REDUCTION": protocol.FLOAT32_REDUCTION,
    "GOAL_OVERSHOOT": protocol.GOAL_OVERSHOOT,
    "LEAST_CURVATURE": protocol.LEAST_CURVATURE,
    "DISTANCE_NOISE": kernel.DISTANCE_NOISE,
    "MATERN_REACH": kernel.MATERN_REACH,
    **{name: number for names in (_LAYOUTS, kernel.TERMS) for number, name in enumerate(names)},
    **{name.upper(): kind for name, kind in kernel.KINDS.items()},
}
_SCALARS = {
    "bool": np.bool_,
    "signed char": np.int8,
    "short": np.int16,
    "int": np.int32,
    "unsigned": np.uint32,
    "long long": np.int64,
    "unsigned long long": np.uint64,
    "float": np.float32,
    "double": np.float64,
}
_C_NAMES: dict[type, str] = {dtype: name for name, dtype in _SCALARS.items()}

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_KERNEL = re.compile(r'extern "C" __global__ void __launch_bounds__\((\w+).*\)\s+(\w+)\(([^)]*)\)')
_PARAMETER = re.compile(r"\s*(?:const )?([\w ]+?)(\*?) (\w+)")
_FIELD = re.compile(r"^  ([\w ]+) (\w+)(?:\[(\w+)\])?;", re.MULTILINE)


class Variant(NamedTuple):
    real: Precision = np.float64  # of the arithmetic
    source: type = np.float64  # of the data in memory
    layout: str = "DENSE"  # see points.cuh
    tile: Tile = PLAIN_TILE

    def constants(self) -> dict[str, float]:
        names = ("TILE_ROWS", "TILE_COLUMNS", "TILE_THREADS", "TILE_BYTES", "STAGES")
        of_tile = dict(zip(names, self.tile, strict=True))
        return {**_CONSTANTS, **of_tile, "SOLVE_THREADS": tuning.SOLVE_THREADS[self.real]}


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
    file: str
    code: str = field(repr=False)
    variant: Variant

    def signatures(self) -> dict[str, Signature]:
        return {
            name: Signature(tuple(map(self._parameter, listed.split(","))), self._number(bound))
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
            (name, self.dtype(kind), (self._number(count),) if count else ())
            for kind, name, count in _FIELD.findall(body)
        ]
        return np.dtype(fields, align=True)

    def _parameter(self, declaration: str) -> Parameter:
        match = _PARAMETER.fullmatch(declaration)
        if match is None:
            raise ValueError(f"{self.name}: cannot read the parameter {declaration!r}")
        return Parameter(match[3], self.dtype(match[1]), bool(match[2]))

    def _number(self, text: str) -> int:
        return int(self.variant.constants().get(text, text))


def source_folder() -> Path:
    """The CUDA sources lie inside the package once it is installed, and beside it in a checkout."""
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


def _serving(file: str, variant: Variant) -> Variant:
    """The variant that the file is compiled as: what it ignores takes its default."""
    code = _without_comments(file)
    return Variant(
        variant.real if re.search(r"\breal\b", code) else np.float64,
        variant.source if "source*" in code else np.float64,
        variant.layout if "LAYOUT" in code else "DENSE",
        variant.tile if "TILE_THREADS" in code else PLAIN_TILE,
    )


@cache
def _without_comments(file: str) -> str:
    return re.sub(r"//.*", "", _pasted(file, set()))


@cache
def _program(file: str, variant: Variant) -> Program:
    real, source, tile = _C_NAMES[variant.real], _C_NAMES[variant.source], variant.tile
    lines = [
        f"typedef {real} real;",
        f"typedef {source} source;",
        f"#define LAYOUT {variant.layout}",
    ]
    lines += [f"#define {name} {value!r}" for name, value in variant.constants().items()]
    shape = f" {tile.rows}x{tile.stages}" if tile.stages else ""
    name = f"{file}[{real} from {variant.layout.lower()} {source}{shape}]"
    return Program(name, file, "\n".join([*lines, _pasted(file, set())]), variant)


@cache
def _files() -> dict[str, str]:
    return {
        name: path.name
        for path in sorted(source_folder().glob("*.cu"))
        for _, name, _ in _KERNEL.findall(path.read_text(encoding="utf-8"))
    }


@cache
def program_of(file: str, variant: Variant) -> Program:
    return _program(file, _serving(file, variant))


@cache
def find_kernel(name: str, variant: Variant) -> tuple[Program, Signature]:
    program = program_of(_files()[name], variant)
    return program, program.signatures()[name]


@cache
def record(name: str) -> np.dtype:
    """The NumPy type of a struct in layout.cuh."""
    return _program("layout.cuh", Variant()).dtype(name)


def all_programs(tensor_tiles: Iterable[Tile] = ()) -> list[Program]:
    """A file with a "Layouts:" line reads points; any other may read data of either precision."""
    floats = (np.float32, np.float64)
    of_points = [
        *(Variant(real, real) for real in floats),
        *(Variant(real, real, "SPARSE", sparse_tile(real)) for real in floats),
        *(Variant(np.float32, np.uint32, "SPLIT", tile) for tile in tensor_tiles),
    ]
    programs = []
    for file in sorted(set(_files().values())):
        layouts = "".join(re.findall(r"// Layouts:(.*)", _pasted(file, set()))).split()
        variants = [each for each in of_points if each.layout in layouts] or [
            Variant(real, source) for real, source in product(floats, floats)
        ]
        programs += [program_of(file, each) for each in variants]
    return list(dict.fromkeys(programs))
