"""CSV, TSV and Parquet files, read by Arrow."""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpusvm.core.arrays import Array
from gpusvm.io.dataset import Dataset, as_numbers, loosely, number_or_nan
from gpusvm.io.files import FileFault, FileName, plain_suffix, quoted, reading

try:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv
    import pyarrow.parquet
except ImportError as error:
    raise ImportError("Tables need pyarrow: install gpusvm with its [tables] extra.") from error

_SEPARATORS = ",;\t|"
_TITLE = "If a title stands above the header, leave it out with --skip-lines."


class Dialect(NamedTuple):
    separator: str | None = None  # a tab for .tsv, and else a comma
    decimal: str = "."
    skip_lines: int = 0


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
    with reading(path) as stream:
        content = stream.read()
    is_parquet = plain_suffix(path) == ".parquet"
    source = _Parquet(path, content) if is_parquet else _Text(path, content, dialect, target)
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


class _Parquet:
    header_hint = ""

    def __init__(self, path: FileName, content: bytes) -> None:
        try:
            table = pa.parquet.ParquetFile(pa.BufferReader(content)).read()
        except (pa.ArrowException, OSError) as error:
            raise FileFault.at(path, f"it cannot be read as Parquet: {error}") from None
        numbering = [name for name in table.column_names if name.startswith("__index_level_")]
        self.table = table.drop_columns(numbering)  # pandas' row numbers

    def line_of(self, row: int) -> None:
        return None


class _Text:
    def __init__(
        self, path: FileName, content: bytes, dialect: Dialect, target: str | None
    ) -> None:
        self._separator = dialect.separator or ("\t" if plain_suffix(path) == ".tsv" else ",")
        self._content, self._skipped = content, dialect.skip_lines
        try:
            if "\0" in content.decode():
                raise UnicodeError
        except UnicodeError:
            raise FileFault.at(path, "it is not UTF-8 text. Save it as UTF-8.") from None
        if not content.strip():
            raise FileFault.at(path, "it holds no data.")
        try:
            header: list[str] = next(self._records(), (0, []))[1]
            self.header_hint = self._hint(header)
            self.table = self._read(header, target, dialect.decimal)
        except (pa.ArrowException, csv.Error) as error:
            raise self._fault(path, error) from None

    def line_of(self, row: int) -> int | None:
        return next((line for k, (line, _) in enumerate(self._records()) if k > row), None)

    def _read(self, header: list[str], target: str | None, decimal: str) -> Any:
        return pa.csv.read_csv(
            pa.BufferReader(self._content + b"\n"),
            pa.csv.ReadOptions(skip_rows=self._skipped, block_size=1 << 24),
            pa.csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=True,
                invalid_row_handler=lambda row: (
                    "error" if self._says_anything(row.text) else "skip"
                ),
            ),
            pa.csv.ConvertOptions(
                column_types={name: pa.string() for name in header if _may_be(name, target)},
                null_values=[""],
                decimal_point=decimal,
            ),
        )

    def _says_anything(self, line: str) -> bool:
        return bool(line.replace(self._separator, "").strip())

    def _records(self) -> Any:
        """The line and cells of the header and of each row that Arrow returns. For messages."""
        text = io.TextIOWrapper(io.BytesIO(self._content), "utf-8-sig", newline="")
        for _ in zip(range(self._skipped), text, strict=False):
            pass
        reader, width = csv.reader(text, delimiter=self._separator), 0
        for cells in filter(None, reader):
            if len(cells) == (width := width or len(cells)) or self._says_anything("".join(cells)):
                yield self._skipped + reader.line_num, cells

    def _hint(self, header: list[str]) -> str:
        """The likely cause of a header that does not fit the rest."""
        counts = {each: "".join(header).count(each) for each in _SEPARATORS}
        other = max(counts, key=counts.__getitem__)
        if len(header) == 1 and counts[other]:
            return f" If its columns are separated by {other!r}, pass --separator {other!r}."
        if len(header) == 1:
            return f" {_TITLE} For another separator than {self._separator!r}, pass --separator."
        return f" {_TITLE}" if not all(map(str.strip, header)) else ""

    def _fault(self, path: FileName, error: Exception) -> FileFault:
        records = self._records()
        try:
            first, header = next(records, (0, []))
            for row, (line, cells) in enumerate(records):
                if len(cells) != len(header):
                    cause = (
                        f"{len(cells)} cell(s), but the header on line {first} has {len(header)}."
                    )
                    hint = self._hint(header) or ("" if row else f" {_TITLE}")
                    return FileFault.at(path, cause + hint, line)
        except csv.Error:
            return FileFault.at(path, "a quote is left open, or a cell is very long.")
        return FileFault.at(path, f"it cannot be read as a table: {error}")


def _may_be(name: str, asked: str | None) -> bool:
    return asked is not None and loosely(name.strip()) == loosely(asked)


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
