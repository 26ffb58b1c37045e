"""From a table's named columns to features and labels."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from gpusvm.core.arrays import Array
from gpusvm.io.coding import Code, Texts, encode, holds_quantities, is_gap, learn
from gpusvm.io.dataset import Dataset, as_numbers
from gpusvm.io.files import FileFault, FileName, quoted, reading
from gpusvm.io.table_formats import open_table
from gpusvm.io.table_layout import Dialect
from gpusvm.io.words import loosely, number_or_nan

_NO_HEADER = "If the file has no header, pass --no-header, which names the columns 1, 2, ..."
_TRUTHS = {"false": "0", "true": "1"}


class Request(NamedTuple):
    """Which columns to read, and how."""

    target: str | None = None
    needs_target: bool = True  # If not, one that is absent or has empty cells is left unread.
    ignored: Sequence[str] = ()
    kept: Sequence[str] = ()  # to be copied to the predictions
    columns: list[str] | None = None  # the features, in order; else all that are left
    coding: list[Code] | None = None  # of those columns
    learns_coding: bool = False


def read_table(path: FileName, dialect: Dialect, request: Request) -> Dataset:
    target, columns = request.target, request.columns
    labelled = [] if target is None else [target]
    asked = [*request.ignored, *request.kept, *(columns or []), *labelled]
    wanted = [*labelled[: request.needs_target], *request.kept]
    wanted += request.ignored if columns is None else columns
    codes = zip(columns or [], request.coding or [], strict=False)
    coded = [name for name, code in codes if code.categories]
    with reading(path) as stream:
        source = open_table(path, stream, dialect, asked)
        names = _as_asked([name.strip() for name in source.names], asked)
        _check_names(path, names, wanted)
        cells = source.read([*labelled, *request.ignored, *request.kept, *coded])
    cells = [*map(_blanks_as_null, cells)]
    rows = _rows_of_data(source.names, cells)
    # Spreadsheets leave rows and columns that hold nothing but separators.
    named = [(n, c) for n, c in zip(names, cells, strict=True) if n or c.null_count < len(c)]
    by_name = {name: c.take(rows) if len(rows) < len(c) else c for name, c in named}

    if not request.needs_target and (target not in by_name or by_name[target].null_count):
        target = None  # rows that wait for their predictions
    if columns is None:
        columns = [name for name in by_name if name not in asked]
    used = columns if target is None else [*columns, target]
    _check_features(path, [name for name, _ in named], [*used, *request.kept], columns)
    if not len(rows):
        raise FileFault.at(path, "it holds no data.")

    data = Dataset(path, csr_array((0, 0)), None, lambda row: source.line_of(rows[row]))
    data = replace(data, columns=columns, target=target, decimal=source.decimal)
    if dialect.has_header and request.columns is None and source.has_lines:
        header = [name for name in by_name if name]
        _check_header(data, header, {name: by_name[name] for name in used}, is_named=bool(asked))
    kept = {name: _each_row(_as_texts(path, name, by_name[name])) for name in request.kept}
    labels = None if target is None else _labels(data, target, by_name[target])
    return replace(_with_features(data, by_name, request), y=labels, kept=kept)


def _as_asked(names: list[str], asked: list[str]) -> list[str]:
    """A column that was asked for and is absent may be there in another case."""
    absent, exact = {loosely(name): name for name in set(asked) - set(names)}, set(asked)
    return [name if name in exact else absent.get(loosely(name), name) for name in names]


def _check_names(path: FileName, names: list[str], wanted: list[str]) -> None:
    present = set(names)
    for name in [name for name in wanted if name not in present][:1]:
        found = ", ".join(map(quoted, names[:8])) + (", ..." if len(names) > 8 else "")
        cause = f"there is no column {quoted(name)}. The header has: {found}."
        raise FileFault.at(path, cause + _header_hint(names))


def _check_features(path: FileName, names: list[str], used: list[str], features: list[str]) -> None:
    counts = Counter(names)
    if "" in features:
        cause = "a column has no name. If it holds row numbers, pass --ignore ''."
    elif repeated := [name for name in used if counts[name] != 1]:
        cause = f"{counts[repeated[0]]} columns are named {quoted(repeated[0])}."
    elif not features:
        cause = "it has no feature columns."
    else:
        return
    raise FileFault.at(path, cause + _header_hint(names))


def _header_hint(names: list[str]) -> str:
    return f" {_NO_HEADER}" if np.isfinite([*map(number_or_nan, names)]).any() else ""


def _check_header(data: Dataset, header: list[str], used: dict[str, Any], is_named: bool) -> None:
    """A first row of data would pass for a header, and be lost. Some headers are numbers too."""
    numbers, alike = _numbers_of([*used], data.decimal), []
    for (name, column), number in zip(used.items(), numbers, strict=True):
        cells = _as_cells(data.path, name, column)
        if isinstance(cells, Texts) and not holds_quantities(cells):
            alike.append(name in cells.distinct)
            if name == data.target and not alike[-1]:  # It may still be a class of one row.
                if not all(alike[:-1]):
                    return
                header = [each for each in header if each != name]
        elif np.isnan(number) and not is_gap(name):
            return
        else:
            if isinstance(cells, Texts):
                cells = _numbers_of(cells.distinct, data.decimal)
            alike.append(is_gap(name) or ((cells <= number).any() and (cells >= number).any()))
    by_place = (np.diff(_numbers_of(header, data.decimal)) == 1).all()  # as pandas names columns
    if not by_place and (all(alike) or (not is_named and np.isfinite(numbers).all())):
        cause = "the first line looks like data, but it must name the columns."
        raise FileFault.at(data.path, f"{cause} {_NO_HEADER}")
    if all(alike) or (not by_place and (any(alike) or np.isfinite(numbers).any())):
        message = f"the first line of {data.path} may be data, and is taken as the header."
        warnings.warn(f"{message} {_NO_HEADER}", stacklevel=1)


def _is_text(column: Any) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _blanks_as_null(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if not _is_text(column):
        return column
    trimmed = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def _rows_of_data(names: list[str], cells: list[Any]) -> Array:
    """Find the rows that are neither empty nor the header again, as in files that were joined."""
    filled = np.any([each.is_valid().to_numpy() for each in cells], axis=0)
    named = [(name.strip(), each) for name, each in zip(names, cells, strict=True) if name.strip()]
    if len(named) > 1 and all(_is_text(each) for _, each in named):
        filled &= ~np.all([pc.equal(c, n).fill_null(False).to_numpy() for n, c in named], axis=0)
    return np.flatnonzero(filled)


def _as_texts(path: FileName, name: str, column: Any) -> Texts:
    try:
        coded = column.cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
    except pa.ArrowException:
        raise FileFault.at(path, f"the column {quoted(name)} holds {column.type}.") from None
    return Texts(coded.dictionary.to_pylist(), coded.indices.to_numpy())


def _as_cells(path: FileName, name: str, column: Any) -> Array | Texts:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    if any(test(column.type) for test in tests):
        return column.cast(pa.float64(), safe=False).to_numpy()
    return _as_texts(path, name, column)


def _each_row(texts: Texts) -> Array:
    return np.array(texts.distinct, object)[texts.places]


def _labels(data: Dataset, name: str, column: Any) -> Array:
    distinct, places = _as_texts(data.path, name, column)
    labels = _each_row(Texts([unicodedata.normalize("NFC", text) for text in distinct], places))
    for row in np.flatnonzero(labels == "")[:1]:
        raise data.fault(row, f"the cell in column {quoted(name)} is empty.")
    return labels


def _with_features(data: Dataset, by_name: dict[str, Any], request: Request) -> Dataset:
    names, columns, coding = [], [], []
    codes = request.learns_coding or request.coding is not None
    for place, name in enumerate(data.columns or []):
        code: Code | None = request.coding[place] if request.coding else Code()
        read = _as_texts if code and code.categories else _as_cells
        cells = read(data.path, name, by_name[name])
        is_text = request.learns_coding and isinstance(cells, Texts) and not holds_quantities(cells)
        if not is_text and read is _as_cells:
            cells = _numbers(data, name, by_name[name], cells, with_gaps=codes)
        if (code := learn(cells) if request.learns_coding else code) is None:
            message = f"the column {quoted(name)} is left out, as it has too many different texts."
            warnings.warn(message, stacklevel=1)
            continue
        names.append(name)
        columns.append(cells)
        coding.append(code)
    _check_features(data.path, names, [], names)
    X = encode(names, columns, coding)
    return replace(data, X=X, columns=names, coding=coding if codes else None)


def _numbers_of(texts: list[str], decimal: str) -> Array:
    return as_numbers(
        np.array([_TRUTHS.get(text.lower(), text) for text in texts], object), decimal
    )


def _numbers(data: Dataset, name: str, column: Any, cells: Array | Texts, with_gaps: bool) -> Array:
    if isinstance(cells, Texts):
        numbers = _numbers_of(cells.distinct, data.decimal)[cells.places]
        gaps = np.array([*map(is_gap, cells.distinct)])[cells.places]
    else:
        numbers, gaps = cells, np.isnan(cells)
    for row in np.flatnonzero(~np.isfinite(numbers) & ~(gaps & with_gaps))[:1]:
        cell, where = column[row].as_py(), f"column {quoted(name)}"
        if gaps[row]:
            cure = " A model of gpusvm tune fills such cells."
        elif np.isfinite(number_or_nan(str(cell).replace(",", "."))) and data.decimal == ".":
            cure = " For decimal commas, pass --decimal ','. Thousands must not be grouped."
        elif re.search(r"\d[,.'\s]\d{3}", str(cell)):
            cure = " Thousands must not be grouped."
        elif with_gaps or np.isfinite(numbers).any():
            cure = " Correct it, or train with --ignore."
        else:
            cure = " Train with --ignore to leave it out, or with gpusvm tune to code it."
        fault = f"{quoted(cell)} in {where} is not a finite number."
        raise data.fault(row, (f"the cell in {where} is empty." if cell is None else fault) + cure)
    return numbers
