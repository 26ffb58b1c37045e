"""A data file in memory, and reading one in LIBSVM's format."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array

from gpusvm.core.arrays import Array
from gpusvm.io.coding import Code
from gpusvm.io.files import FileFault, FileName, quoted, reading
from gpusvm.io.rows import read_rows
from gpusvm.io.words import number_or_nan

# Codes such as 007, and those too long for float64, are text.
_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")


@dataclass(frozen=True)
class Dataset:
    path: FileName
    X: csr_array  # column j is LIBSVM's index j; a table's first feature has index 1
    y: Array | None  # float64, or a table's labels as they are written; None if it has none
    line_of: Callable[[int], int | None]  # a row's line, in the formats that have lines
    columns: list[str] | None = None  # the names of a table's features
    target: str | None = None
    decimal: str = "."
    coding: list[Code] | None = None  # how those columns became features, if not as they are
    kept: dict[str, Array] = field(default_factory=dict)  # columns of text, for the predictions

    def fault(self, row: int, cause: str) -> FileFault:
        line = self.line_of(row)
        return FileFault.at(self.path, cause if line else f"row {row + 1}: {cause}", line)

    def has_text_labels(self) -> bool:
        if self.y is None or self.y.dtype.kind == "f":
            return False
        return not all(_NUMBER.fullmatch(_with_point(each, self.decimal)) for each in set(self.y))

    def numeric_targets(self, may_be_unknown: bool = False) -> Array:
        if self.y is None:
            raise FileFault.at(self.path, "name the column to predict with --target.")
        if may_be_unknown and self.y.dtype.kind == "f":
            return self.y
        numbers = as_numbers(self.y, self.decimal)
        for row in np.flatnonzero(~np.isfinite(numbers))[:1]:
            raise self.fault(row, f"the target {quoted(self.y[row])} is not a number.")
        return numbers


def as_numbers(cells: Array, decimal: str = ".") -> Array:
    """NaN for any text that is not a number."""
    if cells.dtype.kind in "if":
        return cells
    return np.array([number_or_nan(_with_point(each, decimal)) for each in cells.tolist()])


def _with_point(text: str, decimal: str) -> str:
    """Beside decimal commas a point may group thousands, so it must not pass for a number."""
    return text if decimal == "." else text.translate({ord(decimal): ".", ord("."): decimal})


def read_libsvm(path: FileName) -> Dataset:
    with reading(path) as stream:
        labels, X, lines = read_rows(stream, path)
    if not len(labels):
        raise FileFault.at(path, "it holds no data.")
    return Dataset(path, X, labels[:, 0], lambda row: int(lines[row]))


def with_width(X: csr_array, width: int) -> csr_array:
    """X with empty columns added, or with its last ones dropped."""
    if width < X.shape[1]:
        return X[:, :width]
    return csr_array((X.data, X.indices, X.indptr), (X.shape[0], width))
