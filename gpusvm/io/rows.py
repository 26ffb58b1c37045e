"""The lines of LIBSVM's data and model files: leading numbers, then index:value pairs."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpusvm.core.arrays import Array, pieces
from gpusvm.io.files import FileFault, FileName, quoted
from gpusvm.io.text import parsing
from gpusvm.io.text.formatting import format_rows
from gpusvm.io.text.parsing import DATA, MODEL

_BYTES_PER_CHUNK = 1 << 20
_NUMBERS_PER_CHUNK = 1 << 16
_LONGEST_WORD = 1 << 12
_WORD = re.compile(rb"[^ \t\r\n#]*")


class Rows(NamedTuple):
    leading: Array  # (rows, n_leading): the label, or a support vector's coefficients
    X: csr_array  # column j is index j, so column 0 is empty in most files
    lines: Array  # (rows,) where each row stands in the file


def read_rows(
    stream: IO[bytes],
    path: FileName,
    n_leading: int = 1,
    first_line: int = 1,
    manner: int = DATA,
) -> Rows:
    parts, line, entries = [], first_line, 0
    parse = partial(parsing.parse, n_leading=n_leading, manner=manner)
    for text in _chunks(stream, parse):
        part = parse(text)
        if part.fault:
            cause = _cause(text, part, n_leading, manner == MODEL)
            raise FileFault.at(path, cause, line + part.n_lines)
        for position, place in part.undecided.tolist():
            word = _word_at(text, position)
            if abs(value := float(word)) == np.inf:
                cause = f"{quoted(word)} is too large for float64."
                raise FileFault.at(path, cause, line + len(text[: position + 1].splitlines()) - 1)
            (part.values if place >= 0 else part.leading)[max(place, ~place)] = value
        parts.append(
            (part.leading, part.lines + line, part.ends + entries, part.indices, part.values)
        )
        line, entries = line + part.n_lines, entries + len(part.values)
    leading, lines, ends, indices, values = map(np.concatenate, zip(*parts, strict=True))
    starts = np.append(0, ends).astype(np.int32 if entries < 2**31 else np.int64)
    X = csr_array((values, indices, starts), (len(lines), int(indices.max(initial=0)) + 1))
    return Rows(leading.reshape(len(lines), n_leading), X, lines)


def write_rows(stream: IO[bytes], leading: Array, X: csr_array, digits: int) -> None:
    """Leading numbers have 17 digits, and values ``digits``."""
    sizes = np.diff(X.indptr).astype(np.int64) + leading.shape[1]
    for piece in pieces(sizes, _NUMBERS_PER_CHUNK):
        starts = X.indptr[piece.start : piece.stop + 1]
        span = slice(starts[0], starts[-1])
        entries = (starts - starts[0], X.indices[span], X.data[span])
        stream.write(format_rows(leading[piece], *entries, digits))


def _chunks(stream: IO[bytes], parse: Callable[[bytes], parsing.Parsed]) -> Iterator[bytes]:
    """Whole lines, and at least one. A line without end is given up once it shows a fault."""
    text = stream.read(max(_BYTES_PER_CHUNK, len(BOM_UTF8))).removeprefix(BOM_UTF8)
    while True:
        # A carriage return at the very end may be the first half of a line break.
        if end := max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1:
            yield text[:end]
        elif (part := parse(text + b"\n")).fault and part.position < len(text) - _LONGEST_WORD:
            break
        text = text[end:]
        if not (more := stream.read(max(_BYTES_PER_CHUNK, len(text)))):
            break
        text = (text[-1:] if text.isspace() else text) + more
    yield text + b"\n"


def _word_at(text: bytes, position: int) -> bytes:
    match = _WORD.match(text, position)
    assert match is not None
    return match[0]


def _cause(text: bytes, part: parsing.Parsed, n_leading: int, is_model: bool) -> str:
    word = _word_at(text, part.position)
    index, colon, _ = word.partition(b":")
    if b"\0" in text:
        return (
            "this is not plain text. Save it as UTF-8, not UTF-16; the name of a compressed file "
            "must end in .gz, .bz2 or .xz."
        )
    if part.fault == parsing.LARGE_INDEX:
        return f"the index {quoted(index)} is past the limit of {parsing.LARGEST_INDEX:,}."
    if part.fault == parsing.DESCENDING_INDEX:
        return f"the index {int(index)} is repeated or out of order: a line's indices must rise."
    if part.fault == parsing.BAD_VALUE:
        return f"the value in {quoted(word)} is not a finite number such as -1.5 or 2e-3."
    if part.fault == parsing.BAD_LEADING and n_leading > 1:
        return f"expected {n_leading} coefficients, and found {quoted(word)}."
    if part.fault == parsing.BAD_LEADING and is_model:
        return f"expected a coefficient, and found {quoted(word)}."
    if part.fault == parsing.BAD_LEADING and colon and index.isdigit():
        return f"there is no label before {quoted(word)}."
    expected = "a number as the label" if part.fault == parsing.BAD_LEADING else "index:value"
    may_be_title = not (colon or len(part.lines) or is_model)
    hint = " A title needs a # before it, and a table --target." if may_be_title else ""
    return f"expected {expected}, and found {quoted(word)}.{hint}"
