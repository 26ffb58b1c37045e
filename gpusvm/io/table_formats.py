"""CSV, TSV and Parquet files as Arrow tables, with the causes and lines of their faults."""

import codecs
import csv
import io
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from gpusvm.io.files import FileFault, FileName, plain_suffix
from gpusvm.io.table_layout import (
    Dialect,
    find_decimal,
    find_header,
    find_separator,
    fitted_names,
)
from gpusvm.io.words import loosely

_BYTES_PER_BLOCK = 1 << 23
_LONGEST_ROW = 1 << 24
_SAMPLE_ROWS, _SAMPLE_BYTES = 200, 1 << 18

csv.field_size_limit(1 << 22)  # A column that is ignored may hold whole documents.


def open_table(
    path: FileName, stream: IO[bytes], dialect: Dialect, asked: Sequence[str]
) -> "_Parquet | _Text":
    """Open a table, whose ``names`` can be checked before ``read`` takes in the rest.

    ``asked`` are names that it is likely to have.
    """
    if plain_suffix(path) == ".parquet":
        return _Parquet(path, stream)
    return _Text(path, stream, dialect, asked)


class _Parquet:
    decimal, has_lines = ".", False

    def __init__(self, path: FileName, stream: IO[bytes]) -> None:
        try:
            content = start + stream.read() if (start := stream.read(4)) == b"PAR1" else start
            table = pa.parquet.ParquetFile(pa.BufferReader(content)).read()
        except (pa.ArrowException, OSError) as error:
            raise FileFault.at(path, f"it cannot be read as Parquet: {error}") from None
        numbering = [name for name in table.column_names if name.startswith("__index_level_")]
        self._table = table.drop_columns(numbering)  # pandas' row numbers
        self.names: list[str] = self._table.column_names

    def read(self, texts: Sequence[str]) -> list[Any]:
        return self._table.columns

    def line_of(self, row: int) -> None:
        return None


class _Text:
    has_lines = True

    def __init__(
        self, path: FileName, stream: IO[bytes], dialect: Dialect, asked: Sequence[str]
    ) -> None:
        self._path, self._blocks = path, _text_blocks(path, stream)
        self._content = next(self._blocks, b"")
        self._skipped, self._width = dialect.skip_lines, 0
        default = "\t" if plain_suffix(path) == ".tsv" else ","
        # Fewer rows are sampled from a wide table.
        n_rows = min(_SAMPLE_ROWS, 20 + self._content.count(b"\n", 0, _SAMPLE_BYTES))
        sample = [*islice(filter(str.strip, self._lines()), n_rows)]
        self._separator = dialect.separator or find_separator(sample, default)
        try:
            records = [*islice(self._records(), n_rows)]
        except csv.Error as error:
            raise self._fault(error) from None
        if not records:
            raise FileFault.at(path, "it holds no data.")
        rows = [cells for _, cells in records]
        if dialect.has_header:
            place = find_header(rows, asked)
            self._skipped, self._rows = records[place][0], rows[place + 1 :]
            self.names = fitted_names(rows[place], self._rows)
            self._model = f"the header on line {self._skipped}"
        else:
            self._rows, self.names = rows, [str(k + 1) for k in range(len(rows[0]))]
            self._model = "the first row"
        self._width, self.decimal = len(self.names), dialect.decimal or ""

    def read(self, texts: Sequence[str]) -> list[Any]:
        """The columns named in ``texts`` are never taken for numbers."""
        self._content = b"".join([self._content, *self._blocks, b"\n"])
        loose = set(map(loosely, texts))
        places = {k for k, name in enumerate(self.names) if loosely(name.strip()) in loose}
        self.decimal = self.decimal or find_decimal(
            [cell for row in self._rows for k, cell in enumerate(row) if k not in places]
        )
        try:
            columns = pa.csv.read_csv(
                pa.BufferReader(self._content),
                pa.csv.ReadOptions(
                    skip_rows=self._skipped,
                    column_names=[*map(str, range(self._width))],
                    block_size=_LONGEST_ROW,
                ),
                pa.csv.ParseOptions(
                    delimiter=self._separator,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: (
                        "error" if self._says_anything(row.text) else "skip"
                    ),
                ),
                pa.csv.ConvertOptions(
                    column_types={str(k): pa.string() for k in places},
                    null_values=[""],
                    decimal_point=self.decimal,
                ),
            ).columns
            if b'"' in self._content and any(map(_spans_lines, columns)):
                deque(self._records(strict=True), 0)  # Arrow lets an open quote swallow rows
        except (pa.ArrowException, csv.Error) as error:
            raise self._fault(error) from None
        return columns

    def line_of(self, row: int) -> int | None:
        return next((line for line, _ in islice(self._records(), row, None)), None)

    def _says_anything(self, line: str) -> bool:
        return bool(line.replace(self._separator, "").strip())

    def _lines(self) -> Iterator[str]:
        # The first block may end inside a character.
        text = io.TextIOWrapper(io.BytesIO(self._content), "utf-8-sig", "ignore", newline="")
        return islice(text, self._skipped, None)

    def _records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The line and cells of each row that Arrow returns."""
        reader = csv.reader(self._lines(), delimiter=self._separator, strict=strict)
        for cells in filter(None, reader):
            if len(cells) == self._width or self._says_anything("".join(cells)):
                yield self._skipped + reader.line_num, cells

    def _fault(self, error: Exception) -> FileFault:
        line = self._skipped
        try:
            for line, cells in self._records(strict=isinstance(error, csv.Error)):
                if self._width and len(cells) != self._width:
                    cause = f"{len(cells)} cell(s), but {self._model} has {self._width}."
                    return FileFault.at(self._path, cause, line)
        except csv.Error:
            cause = "a quote is left open, or a cell is very long."
            return FileFault.at(self._path, cause, line + 1)
        return FileFault.at(self._path, f"it cannot be read as a table: {error}")


def _text_blocks(path: FileName, stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the file in blocks, each of which is checked before the next is expanded."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        while block := stream.read(_BYTES_PER_BLOCK):
            if b"\0" in block:
                raise UnicodeError
            decoder.decode(block)
            yield block
        decoder.decode(b"", final=True)
    except UnicodeError:
        raise FileFault.at(path, "it is not UTF-8 text. Save it as UTF-8.") from None


def _spans_lines(column: Any) -> bool:
    return pa.types.is_string(column.type) and pc.any(pc.match_substring(column, "\n")).as_py()
