"""What the first rows of a text table show: its separator, its header and its decimal mark."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import median_high
from tempfile import TemporaryDirectory
from typing import NamedTuple

from gpusvm.io.words import loosely

_SEPARATORS = ",;\t|"
_SNIFF = """
    select Delimiter, len("Columns") from sniff_csv(?, header = false, null_padding = true,
    all_varchar = true, quote = '"', escape = '"', comment = '')
"""
_COMMA_IN_CELL = re.compile(r"(?<=[;\t])-?\d+,(?=\d+([;\t]|$))|^-?\d+,(?=\d+[;\t])")
_NUMBER = re.compile(r"\s*[-+]?(\d+|\d*(?P<mark>[.,])\d+)([eE][-+]?\d+)?\s*")
_MAY_BE_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")


class Dialect(NamedTuple):
    """What is None is worked out from the file."""

    separator: str | None = None
    decimal: str | None = None
    skip_lines: int = 0
    has_header: bool = True


def find_separator(lines: list[str], default: str) -> str:
    # With a decimal comma in every cell, DuckDB would find as many commas as semicolons.
    sample = "".join(_COMMA_IN_CELL.sub("0.", line.rstrip("\r\n")) + "\n" for line in lines)
    has_rivals = any(each in sample for each in _SEPARATORS if each != default)
    if not has_rivals or (default == "\t" and default in sample):  # The name has said so.
        return default
    import duckdb  # Only a file that leaves a choice waits for the import.

    with TemporaryDirectory() as folder, duckdb.connect() as database:
        (path := Path(folder, "sample.csv")).write_text(sample, "utf-8")
        try:
            ((separator, width),) = database.execute(_SNIFF, [str(path)]).fetchall()
        except duckdb.Error:
            return default  # The reader names the fault, with its line.
    return str(separator) if width > 1 else default


def find_header(rows: list[list[str]], asked: Sequence[str]) -> int:
    """The row that has most of the asked names, or else the first that spans the table.

    DuckDB would also pass over rows of data, and over a header that ends in a comma.
    """
    later, wanted = rows[len(rows) // 2 :], {loosely(name) for name in asked if name}
    least, most = median_high(map(_extent, later)), median_high(map(len, later))
    merits = []
    for row in rows:
        spans = least <= _extent(row) <= most
        is_data = spans and any(map(_NUMBER.fullmatch, row))
        merits.append(
            (len(wanted & {loosely(cell.strip()) for cell in row}), spans and not is_data)
        )
        if is_data:
            break
    return merits.index(max(merits))


def fitted_names(header: list[str], rows: list[list[str]]) -> list[str]:
    """Return as many names as the rows have cells, if only one of the two ends in separators."""
    width = median_high(map(len, rows or [header]))
    fits = max(map(_extent, [header, *rows])) <= min(width, len(header))
    return (header + [""] * width)[:width] if fits else header


def find_decimal(cells: list[str]) -> str:
    """A comma only if no number has a point, and some comma cannot be grouping thousands."""
    numbers = filter(None, map(_NUMBER.fullmatch, cells))
    marks = {each["mark"] for each in numbers if not _MAY_BE_THOUSANDS.fullmatch(each[0])}
    return "," if marks - {None} == {","} else "."


def _extent(row: list[str]) -> int:
    return next((k for k in range(len(row), 0, -1) if row[k - 1].strip()), 0)
