"""The programs that a piece of work is about to use, so that they can be compiled together.

A list that falls short does no harm: any other program is compiled and checked when it is bound.
"""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import issparse

from gpusvm.backends.cuda.points import suits_tensor_cores
from gpusvm.backends.cuda.programs import Program, Variant, all_programs, program_of
from gpusvm.backends.cuda.tuning import Tile, Tuning, sparse_tile
from gpusvm.core.arrays import Precision
from gpusvm.core.data import Matrix, float_type
from gpusvm.core.kernel import PRECOMPUTED, RBF, Kernel

_FEW_VECTORS = 1024  # a model of no more is likely to be evaluated in float64


def for_rounds(
    X: Matrix, kernel: Kernel, real: Precision, tile: Tile | None, stored: bool = False
) -> list[Program]:
    """List the programs that rounds use, on tensor cores if there is a ``tile``.

    Float32 rounds end with a check in float64.
    """
    steps = _programs(["solve.cu", "report.cu"], Variant(real))
    if real is np.float32:  # smaller problems take no rounds, and are solved in float64
        steps += _programs(["select.cu", "levels.cu"], Variant(real))
    if not kernel.is_linear:
        steps += _programs(["slices.cu"], Variant())
    if kernel.is_precomputed:
        return steps + [
            program_of("stored.cu", Variant(each, X.dtype.type)) for each in _both(real)
        ]
    update = "linear.cu" if kernel.is_linear else "update.cu"
    if real is np.float32:
        steps += _on(X, np.float64, None, update)
    return steps if stored else steps + _on(X, real, tile, "gram.cu", update)


def for_tensor_rounds(X: Matrix, tile: Tile) -> list[Program]:
    return _on(X, np.float32, tile, "gram.cu", "update.cu")


def for_sweeps(points: Variant, local: bool) -> list[Program]:
    files = ["cells.cu", "sweeps.cu", *["near.cu"] * local]
    return _programs(files, points)


def for_stored_rows(points: Variant) -> list[Program]:
    return [
        program_of("store.cu", points),
        program_of("stored.cu", Variant(points.real, points.real)),
    ]


def for_tensor_prediction(tile: Tile) -> list[Program]:
    """The rows that will be given may be of either precision."""
    splits = [program_of("split.cu", Variant(source=each)) for each in _both(np.float32)]
    return [*splits, program_of("predict.cu", Variant(np.float32, np.uint32, "SPLIT", tile))]


def for_job(kind: str, X: Matrix, columns: float, tuning: Tuning) -> list[Program]:
    """List the programs that a job with default parameters uses.

    ``kind`` is "fit", "precomputed", "passes" for a linear model, or "prediction".
    """
    kernel = Kernel(PRECOMPUTED if kind == "precomputed" else RBF)
    if kind == "passes":
        return _on(X, np.float64, None, "linear.cu", "residuals.cu")
    if kind == "prediction" and columns <= _FEW_VECTORS:
        return _on(X, np.float64, None, "predict.cu", "slices.cu")
    tile = tuning.prediction_tile if kind == "prediction" else tuning.tensor_tile
    tile = tile if suits_tensor_cores(X, kernel, np.float32) else None
    if kind == "prediction":
        return _on(X, np.float32, tile, "predict.cu", "slices.cu")
    return for_rounds(X, kernel, np.float32, tile)


def every_program(tuning: Tuning) -> list[Program]:
    """List all programs that a card with these sizes can be asked to run."""
    programs = [
        program
        for tile, predicts in [(tuning.tensor_tile, False), (tuning.prediction_tile, True)]
        for program in all_programs([tile] if tile else [])
        if (program.file == "cells.cu" or (program.file == "predict.cu") == predicts)
        and (tile or program.file != "split.cu")
    ]
    return list(dict.fromkeys(programs))


def _on(X: Matrix, real: Precision, tile: Tile | None, *files: str) -> list[Program]:
    """Files that read X's points, and the one that makes them."""
    if issparse(X):
        return _programs(files, Variant(real, real, "SPARSE", sparse_tile(real)))
    points = Variant(real, np.uint32, "SPLIT", tile) if tile else Variant(real, real)
    maker = program_of(
        "split.cu" if tile else "prepare.cu", Variant(real, float_type(X.dtype).type)
    )
    return [*_programs(files, points), maker]


def _programs(files: Iterable[str], variant: Variant) -> list[Program]:
    return [program_of(file, variant) for file in files]


def _both(real: Precision) -> tuple[Precision, Precision]:
    return real, np.float64
