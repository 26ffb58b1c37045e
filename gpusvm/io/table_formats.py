"""CSV, TSV and Parquet files as Arrow tables, with the causes and lines of their faults."""

import csv
import io
from collections import deque
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from gpusvm.io.dataset import loosely
from gpusvm.io.files import FileFault, FileName, plain_suffix, reading

_SEPARATORS = ",;\t|"
_TITLE = "If a title stands above the header, leave it out with --skip-lines."


class Dialect(NamedTuple):
    separator: str | None = None  # a tab for .tsv, and else a comma
    decimal: str = "."
    skip_lines: int = 0


def open_table(path: FileName, dialect: Dialect, target: str | None) -> "_Parquet | _Text":
    """In a text file, the ``target`` column stays text."""
    with reading(path) as stream:
        content = stream.read()
    if plain_suffix(path) == ".parquet":
        return _Parquet(path, content)
    return _Text(path, content, dialect, target)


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
            if b'"' in content and any(map(_spans_lines, self.table.columns)):
                deque(self._records(strict=True), 0)  # Arrow lets an open quote swallow rows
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

    def _records(self, strict: bool = False) -> Any:
        """The line and cells of the header and of each row that Arrow returns. For messages."""
        text = io.TextIOWrapper(io.BytesIO(self._content), "utf-8-sig", newline="")
        for _ in zip(range(self._skipped), text, strict=False):
            pass
        reader, width = csv.reader(text, delimiter=self._separator, strict=strict), 0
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
        records = self._records(strict=isinstance(error, csv.Error))
        line = self._skipped
        try:
            first, header = next(records, (0, []))
            line = first
            for row, (line, cells) in enumerate(records):
                if len(cells) != len(header):
                    cause = (
                        f"{len(cells)} cell(s), but the header on line {first} has {len(header)}."
                    )
                    hint = self._hint(header) or ("" if row else f" {_TITLE}")
                    return FileFault.at(path, cause + hint, line)
        except csv.Error:
            return FileFault.at(path, "a quote is left open, or a cell is very long.", line + 1)
        return FileFault.at(path, f"it cannot be read as a table: {error}")


def _may_be(name: str, asked: str | None) -> bool:
    return asked is not None and loosely(name.strip()) == loosely(asked)


def _spans_lines(column: Any) -> bool:
    return pa.types.is_string(column.type) and pc.any(pc.match_substring(column, "\n")).as_py()
