"""From a table's named columns to features and labels."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from gpusvm.core.arrays import Array
from gpusvm.io.dataset import Dataset, as_numbers, loosely, number_or_nan
from gpusvm.io.files import FileFault, FileName, quoted
from gpusvm.io.table_formats import Dialect, open_table


def read_table(
    path: FileName,
    dialect: Dialect,
    target: str | None,
    ignored: Sequence[str] = (),
    columns: list[str] | None = None,
    needs_target: bool = True,
) -> Dataset:
    """The features are ``columns``, in that order, or else all but the target and the ignored.

    Unless ``needs_target``, a target that is absent or has empty cells is left unread.
    """
    source = open_table(path, dialect, target)
    asked = [*ignored, *(columns or []), *filter(None, [target])]
    names = _as_asked([name.strip() for name in source.table.column_names], asked)
    cells = [_blanks_as_null(column) for column in source.table.columns]
    rows = np.flatnonzero(np.any([each.is_valid().to_numpy() for each in cells], axis=0))
    # Spreadsheets leave rows and columns that hold nothing but separators.
    named = [(n, c) for n, c in zip(names, cells, strict=True) if n or c.null_count < len(c)]
    by_name = {name: c.take(rows) if len(rows) < len(c) else c for name, c in named}

    if not needs_target and (target not in by_name or by_name[target].null_count):
        target = None  # rows that wait for their predictions
    wanted = [*([] if target is None else [target]), *(ignored if columns is None else columns)]
    if columns is None:
        columns = [name for name in by_name if name not in wanted]
    _check_header(path, [name for name, _ in named], wanted, columns, source.header_hint)
    if not len(rows):
        raise FileFault.at(path, "it holds no data.")

    labels = None if target is None else _as_text(path, target, by_name[target])
    blank = Dataset(path, csr_array((0, 0)), None, lambda row: source.line_of(rows[row]))
    if labels is not None:
        for row in np.flatnonzero(labels == "")[:1]:
            raise blank.fault(row, f"the cell in column {quoted(target or '')} is empty.")
    X = np.zeros((len(rows), len(columns) + 1), order="F")
    for index, name in enumerate(columns, 1):
        X[:, index] = _feature(blank, name, by_name[name], dialect.decimal)
    return Dataset(path, _compressed(X), labels, blank.line_of, columns, target, dialect.decimal)


def _as_asked(names: list[str], asked: list[str]) -> list[str]:
    """A column that was asked for and is absent may be there in another case."""
    absent, exact = {loosely(name): name for name in set(asked) - set(names)}, set(asked)
    return [name if name in exact else absent.get(loosely(name), name) for name in names]


def _check_header(
    path: FileName, names: list[str], wanted: list[str], features: list[str], hint: str
) -> None:
    counts = Counter(names)
    if missing := [name for name in wanted if name not in counts]:
        found = ", ".join(map(quoted, names[:8])) + (", ..." if len(names) > 8 else "")
        cause = f"there is no column {quoted(missing[0])}. The header has: {found}.{hint}"
    elif "" in features:
        cause = "a column has no name. If it holds row numbers, pass --ignore ''." + hint
    elif repeated := [name for name in [*wanted, *features] if counts[name] > 1 and name]:
        cause = f"{counts[repeated[0]]} columns are named {quoted(repeated[0])}."
    elif not features:
        cause = "it has no feature columns." + hint
    elif not wanted and np.isfinite(numbers := [*map(number_or_nan, names)]).all():
        if (np.diff(numbers) == 1).all():  # columns that are named by their places
            return
        cause = "the first line holds numbers, but it must name the columns."
    else:
        return
    raise FileFault.at(path, cause)


def _blanks_as_null(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    trimmed = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def _as_text(path: FileName, name: str, column: Any) -> Array:
    try:
        coded = column.cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
    except pa.ArrowException:
        raise FileFault.at(path, f"the column {quoted(name)} holds {column.type}.") from None
    texts = [unicodedata.normalize("NFC", text) for text in coded.dictionary.to_pylist()]
    return np.array(texts, object)[coded.indices.to_numpy()]


def _feature(data: Dataset, name: str, column: Any, decimal: str) -> Array:
    kind = column.type
    if any(test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)):
        numbers = column.cast(pa.float64(), safe=False).to_numpy()
    else:
        numbers = as_numbers(_as_text(data.path, name, column), decimal)
    for row in np.flatnonzero(~np.isfinite(numbers))[:1]:
        cell, where = column[row].as_py(), f"column {quoted(name)}"
        if cell is None:
            raise data.fault(row, f"the cell in {where} is empty.")
        if np.isfinite(number_or_nan(str(cell).replace(",", "."))) and decimal == ".":
            cure = " For decimal commas, pass --decimal ','. Thousands must not be grouped."
        else:
            cure = "" if np.isfinite(numbers).any() else " Train with --ignore to leave it out."
        raise data.fault(row, f"{quoted(cell)} in {where} is not a finite number.{cure}")
    return numbers


def _compressed(X: Array) -> csr_array:
    """Several times as fast as csr_array(X)."""
    X = np.ascontiguousarray(X)
    present = X != 0
    starts = np.append(0, np.cumsum(np.count_nonzero(present, axis=1)))
    indices = np.broadcast_to(np.arange(X.shape[1], dtype=np.int32), X.shape)[present]
    return csr_array(
        (X[present], indices, starts.astype(np.int32 if X.size < 2**31 else int)), X.shape
    )
