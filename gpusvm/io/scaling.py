"""Scaling each feature to an interval, as svm-scale does, and its range file."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpusvm.core.arrays import Array
from gpusvm.io.files import FileFault, FileName, quoted, reading, writing
from gpusvm.io.text.parsing import LARGEST_INDEX
from gpusvm.io.words import number_or_nan

_COLUMNS = "# columns "  # svm-scale stops reading at this line
_LONGEST_LINE = 1 << 22


class Interval(NamedTuple):
    lower: float
    upper: float

    def place(self, values: Array, least: Array | float, greatest: Array | float) -> Array:
        """Maps [least, greatest] here, with svm-scale's order of operations."""
        with np.errstate(all="ignore"):
            inside = self.lower + (self.upper - self.lower) * (values - least) / (greatest - least)
        placed = np.where(
            values == least, self.lower, np.where(values == greatest, self.upper, inside)
        )
        if not np.isfinite(placed).all():
            raise ValueError("Scaling fails: a range is empty, or too wide for float64.")
        return placed


@dataclass(frozen=True)
class Scaling:
    interval: Interval
    features: Array  # sorted indices; the other features were constant, and become zero
    least: Array
    greatest: Array

    @classmethod
    def of(cls, X: csr_array, interval: Interval) -> "Scaling":
        features = np.unique(X.indices)
        used = _only(X, features).tocsc()
        least, greatest = (each.toarray().ravel() for each in (used.min(0), used.max(0)))
        varies = least < greatest
        return cls(interval, features[varies], least[varies], greatest[varies])

    @property
    def moves_zero(self) -> Array:
        """Which features get an entry in the rows that had none."""
        return self._place(np.zeros(len(self.features)), slice(None)) != 0

    def apply(self, X: csr_array) -> csr_array:
        known, moved = _only(X, self.features), self.moves_zero
        full = csr_array(self._place(known[:, moved].toarray(), moved))
        full = csr_array((full.data, np.flatnonzero(moved)[full.indices], full.indptr), known.shape)
        known.data = np.where(moved[known.indices], 0.0, self._place(known.data, known.indices))
        scaled = known + full
        shape = (X.shape[0], int(self.features.max(initial=0)) + 1)
        return csr_array((scaled.data, self.features[scaled.indices], scaled.indptr), shape)

    def _place(self, values: Array, which: Array | slice) -> Array:
        return self.interval.place(values, self.least[which], self.greatest[which])


class Ranges(NamedTuple):
    """What a range file holds."""

    x: Scaling
    y: tuple[Interval, Interval] | None = None  # where targets go, and where they came from
    columns: list[str] | None = None  # if it was made from a table


def checked_scaling(interval: Interval, table: Array) -> Scaling:
    """Make a scaling from a file's (features, 3) rows of index, least value and greatest value."""
    indices, least, greatest = table[table[:, 1] != table[:, 2]].T
    if not (np.isfinite(table).all() and -np.inf < interval.lower < interval.upper < np.inf):
        raise ValueError("the limits must be finite, with the lower below the upper.")
    if (indices % 1).any() or (np.diff(np.r_[-1, indices, LARGEST_INDEX + 1]) <= 0).any():
        raise ValueError("the feature indices must be whole numbers that rise.")
    return Scaling(interval, indices.astype(np.int32), least, greatest)


def write_ranges(path: FileName, ranges: Ranges) -> None:
    x, y, columns = ranges
    lines = [] if y is None else ["y", *(f"{low:.17g} {high:.17g}" for low, high in y)]
    lines += ["x", f"{x.interval.lower:.17g} {x.interval.upper:.17g}"]
    lines += map("{} {:.17g} {:.17g}".format, x.features, x.least, x.greatest)
    if columns is not None:
        lines.append(_COLUMNS + json.dumps(columns))
    with writing(path) as stream:
        stream.write("\n".join([*lines, ""]).encode())


def read_ranges(path: FileName) -> Ranges:
    sections: dict[str, list[list[float]]] = {}
    columns = name = None
    for number, line in enumerate(_lines(path), 1):
        if line.startswith(_COLUMNS):
            try:
                columns = list(map(str, json.loads(line.removeprefix(_COLUMNS))))
            except (ValueError, TypeError):
                raise FileFault.at(path, "the names of the columns are damaged.", number) from None
        words = line.partition("#")[0].split()
        if words in (["x"], ["y"]) and words[0] not in sections:
            sections[name := words[0]] = []
        elif words:
            count = 3 if name == "x" and sections[name] else 2
            numbers = list(map(number_or_nan, words))
            if name is None or len(numbers) != count or not np.isfinite(numbers).all():
                expected = "x or y, as in a range file" if name is None else f"{count} numbers"
                raise FileFault.at(path, f"expected {expected}, and found {quoted(line)}.", number)
            sections[name].append(numbers)
    if not sections.get("x") or len(sections.get("y", "..")) != 2:
        raise FileFault.at(path, "it is not a whole range file.")
    limits, *table = sections["x"]
    try:
        x = checked_scaling(Interval(*limits), np.array(table).reshape(-1, 3))
    except ValueError as error:
        raise FileFault.at(path, error) from None
    y = (Interval(*sections["y"][0]), Interval(*sections["y"][1])) if "y" in sections else None
    return Ranges(x, y, columns)


def _lines(path: FileName) -> Iterator[str]:
    with reading(path) as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig", "replace")
        while line := text.readline(_LONGEST_LINE):
            yield line.removesuffix("\n")
        text.detach()  # Standard input stays open.


def _only(X: csr_array, features: Array) -> csr_array:
    """The given columns. Unlike X[:, features], it takes no memory for the others."""
    places = np.searchsorted(features, X.indices)
    kept = np.append(features, -1)[places] == X.indices
    starts = np.append(0, np.cumsum(kept))[X.indptr]
    return csr_array((X.data[kept], places[kept], starts), (X.shape[0], len(features)))
