"""The named fields that start a text model, and the lines of numbers that follow them."""

import re
import warnings
from codecs import BOM_UTF8
from typing import IO, Any

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.io.files import FileFault, FileName, quoted
from gpusvm.io.rows import Rows, read_rows
from gpusvm.io.text.parsing import MODEL
from gpusvm.io.words import number_or_nan

_FIELDS = {
    *("gpusvm", "svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv"),
    *("rho", "label", "probA", "probB", "prob_density_marks", "nr_sv"),
    *("solver_type", "nr_feature", "bias"),  # LIBLINEAR's
    "coef",  # ThunderSVM's sum of a linear model's vectors, which is not needed
}
_END = re.compile(rb"(?<=[\r\n])[ \t]*(SV|w)([ \t#][^\r\n]*)?(\r\n?|\n|\Z)")
_LAST_WORD = re.compile(rb"(?<=\s)\S*\Z")
_LONGEST_NAME = 80
_FIRST_BYTES = 1 << 20


class Header:
    """``start`` is what has been read from the stream already."""

    def __init__(self, path: FileName, stream: IO[bytes], start: bytes = b"") -> None:
        self.path, self._stream = path, stream
        text = (start + stream.read(_FIRST_BYTES)).removeprefix(BOM_UTF8)
        while not (end := _END.search(text)) or end.end() == len(text):
            if not (more := stream.read(len(text) + 1)):
                break
            # A file of another kind is refused here, before all of it is in memory.
            unfinished = _LAST_WORD.search(text, len(text) - _LONGEST_NAME)
            self._take(text[: unfinished.start() if unfinished else None])
            text += more
        self._take(text[: end.end() if end else None])
        if not end:
            raise FileFault.at(path, "the model is cut short: its header has no end.")
        self._unread, self.last_byte = text[end.end() :], text[-1:]

    def _take(self, text: bytes) -> None:
        self._fields: dict[str, tuple[int, list[str]]] = {}
        values: list[str] | None = None
        self._n_lines = 0
        for self._n_lines, line in enumerate(text.rstrip().splitlines(), 1):
            name, rest, *_ = *line.decode(errors="replace").split(maxsplit=1), "", ""
            if name in self._fields:
                raise FileFault.at(self.path, f"the model has a second {name}.", self._n_lines)
            if name.startswith("#") or not name or _END.fullmatch(b"\n" + line, 1):
                continue
            if name in _FIELDS and "\0" not in rest:
                self._fields[name] = self._n_lines, (values := [])
            elif values is not None and not np.isnan(number_or_nan(name)):
                values.append(name)  # LIBSVM lets a field's values go on over several lines.
            else:
                cause = "the model is damaged" if self._fields else "this is not a model file"
                cause += f": it has {quoted(line if name in _FIELDS else name)} in its header."
                raise FileFault.at(self.path, cause, self._n_lines)
            values += [rest] if name == "gpusvm" else re.split(r"(?:^|\s)#", rest)[0].split()
        if not self._fields:
            raise FileFault.at(self.path, "this is not a model file: it has no header.")

    def rows(self, n_leading: int) -> Rows:
        """The rest of the file."""
        stream: Any = self
        return read_rows(stream, self.path, n_leading, self._n_lines + 1, MODEL)

    def read(self, size: int) -> bytes:
        text, self._unread = self._unread or self._stream.read(size), b""
        self.last_byte = text[-1:] or self.last_byte
        return text

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def fault(self, name: str, cause: str) -> FileFault:
        line = self._fields[name][0] if name in self else None
        return FileFault.at(self.path, f"the model is damaged: {name} {cause}.", line)

    def words(self, name: str) -> list[str]:
        if name not in self:
            raise self.fault(name, "is missing")
        return self._fields[name][1]

    def choice(self, name: str, choices: tuple[str, ...]) -> int:
        if (text := " ".join(self.words(name))) not in choices:
            raise self.fault(name, f"is {quoted(text)}, not one of {', '.join(choices)}")
        return choices.index(text)

    def numbers(self, name: str, count: int, finite: bool = True) -> Array:
        if len(words := self.words(name)) != count:
            raise self.fault(name, f"has {len(words)} value(s), where {count} are due")
        values = np.array([*map(number_or_nan, words)], float)
        for place in np.flatnonzero(~np.isfinite(values)):
            if finite or not re.fullmatch(r"(?i)[+-]?(inf|infinity|nan(\(\w*\))?)", words[place]):
                raise self.fault(name, f"has {quoted(words[place])}, which is not a finite number")
        return values

    def number(self, name: str) -> float:
        return float(self.numbers(name, 1)[0])

    def whole_numbers(self, name: str, count: int, least: int, most: int) -> Array:
        values = self.numbers(name, count)
        for value in values[(values % 1 != 0) | (values < least) | (values > most)][:1]:
            raise self.fault(name, f"has {value:g}, not a whole number from {least} to {most}")
        return values.astype(np.int64)

    def whole_number(self, name: str, least: int, most: int) -> int:
        return int(self.whole_numbers(name, 1, least, most)[0])

    def labels(self, count: int) -> Array:
        labels = self.whole_numbers("label", count, -(2**53), 2**53)
        if len(np.unique(labels)) < count:
            raise self.fault("label", "names a class twice")
        return labels

    def doubt_the_end(self) -> None:
        """Warns where the last line may be whole, as LIBSVM takes it to be, or may not."""
        warnings.warn(
            f"{self.path} does not end with a line break, so its last line may be cut short.",
            stacklevel=1,
        )
