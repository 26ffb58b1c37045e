"""Reading command lines in LIBSVM's manner, and the options that several commands share."""

import math
import os
import re
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from gpusvm.backends.choice import is_device_name
from gpusvm.io.dataset import Dataset, read_libsvm
from gpusvm.io.extras import Extras
from gpusvm.io.files import STANDARD_STREAM, FileFault, check_writable, plain_suffix
from gpusvm.io.words import number_or_nan

_TABLES = (".csv", ".tsv", ".parquet")


class Unfit(NamedTuple):
    """An option's value that is out of range, which counts only if the option is used."""

    number: float
    complaint: str


class Parser(ArgumentParser):
    def __init__(self, command: str, files: str, description: str, examples: str) -> None:
        super().__init__(
            f"gpusvm {command}",
            f"%(prog)s [options] {files}",
            description,
            f"examples:\n{examples}",
            formatter_class=partial(RawDescriptionHelpFormatter, max_help_position=32),
            add_help=False,  # -h is svm-train's shrinking
            allow_abbrev=False,
        )
        self._negative_number_matcher = re.compile(r"-\.?[0-9]")  # also -1e-3 and -5,15,2
        self.add_argument("--help", action="help", help="show this text")

    def read(self, arguments: Sequence[str]) -> Namespace:
        if [*arguments] in (["-h"], ["-help"]):
            arguments = ["--help"]
        end = arguments.index("--") if "--" in arguments else len(arguments)
        words = [each for word in arguments[:end] for each in self._spelled_out(word)]
        return self.parse_intermixed_args([*words, *arguments[end:]])

    def _spelled_out(self, word: str) -> list[str]:
        known = self._option_string_actions
        if word.startswith("-w") and "--weight" in known:
            return ["--weight", word[2:] or "0"]
        if word in known or word[:2] not in known or not re.fullmatch(r"-[a-z]{2}[\w-]*", word):
            return [word]
        action = known[word[:2]]
        if not (meaning := action.option_strings[-1]).startswith(f"-{word}"):
            if action.type is None:  # The next word must not become a file that is written.
                return [word]
            message = f"{word} is read as {word[:2]} ({meaning}): LIBSVM goes by the first letter."
            warnings.warn(message, stacklevel=1)
        return [word[:2]]

    def error(self, message: str) -> NoReturn:
        self.exit(1, f"{self.prog}: {message}\n{self.format_usage()}See {self.prog} --help.\n")

    def add_quiet(self) -> None:
        self.add_argument("-q", "--quiet", action="store_true", help="print no progress or summary")

    def add_probability(self, meaning: str) -> None:
        self.add_argument(
            "-b", "--probability", type=switch, default=0, metavar="0|1", help=meaning
        )

    def add_device(self) -> None:
        self.add_argument(
            "--device", type=_device, default="auto", help="auto (default), cpu, cuda or cuda:N"
        )

    def add_training_files(self) -> None:
        self.add_argument("training_file", help="- is standard input")
        self.add_argument(
            "model_file", nargs="?", help="default: the file's name plus .model, here"
        )

    def add_training_options(self) -> None:
        add, meaning = self.add_argument, "or -wCLASS W: multiply the class's C by W"
        add("--weight", nargs=2, action="append", default=[], metavar=("CLASS", "W"), help=meaning)
        add("--class-weight", choices=["balanced"], help="give every class the same total weight")
        add("--seed", type=whole(0), default=0, metavar="N", help="draws the folds")
        self.add_quiet()
        self.add_device()
        self.add_table_options()

    def add_keep(self) -> None:
        meaning = "copy it to the predictions; may be repeated"
        self.add_argument("--keep", action="append", default=[], metavar="COLUMN", help=meaning)

    def add_table_options(self) -> None:
        add = self.add_argument_group("for CSV, TSV and Parquet files").add_argument
        add("--target", metavar="COLUMN", help="the column of labels or targets")
        add("--ignore", action="append", default=[], metavar="COLUMN", help="may be repeated")
        add("--separator", type=_separator, metavar="CHAR", help="default: found from the file")
        add("--decimal", choices=".,", metavar="CHAR", help="a point or a comma, if in doubt")
        add("--no-header", action="store_true", help="the columns are named 1, 2, ...")
        add("--skip-lines", type=whole(0), default=0, metavar="N", help="those above the header")


def number(wanted: str, fits: Callable[[float], bool]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        if not fits(value := number_or_nan(text)):
            raise ArgumentTypeError(f"must be {wanted}, not {text!r}")
        return value

    return convert


def if_used(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    """Lets any number through, as LIBSVM checks only the options that the model uses."""

    def attempt(text: str) -> Any:
        try:
            return convert(text)
        except ArgumentTypeError as error:
            if math.isnan(number_or_nan(text)) and text.lower() != "nan":
                raise
            return Unfit(number_or_nan(text), str(error))

    return attempt


def check_used(options: Namespace, name: str, flag: str, is_used: bool) -> None:
    """Raise if an option that was read by ``if_used`` is out of range, now that it is used."""
    if isinstance(value := getattr(options, name), Unfit):
        if is_used:
            raise ValueError(f"argument {flag}/--{name}: {value.complaint}")
        setattr(options, name, 1)  # Any value that is allowed will do.


def whole(least: int) -> Callable[[str], int]:
    fitting = number(f"a whole number from {least}", lambda x: least <= x < 2**31 and x % 1 == 0)
    return lambda text: int(fitting(text))


def one_of(names: Sequence[str], **aliases: int) -> Callable[[str], int]:
    """A choice, by its number or its name."""
    known = {word: k for k, name in enumerate(names) for word in (str(k), name)} | aliases

    def convert(text: str) -> int:
        if (word := re.sub(r"\.0*$", "", text.lower().replace("-", "_"))) not in known:
            raise ArgumentTypeError(f"must be one of {listed(names)}; not {text!r}")
        return known[word]

    return convert


def listed(names: Sequence[str]) -> str:
    return ", ".join(f"{k} or {name}" for k, name in enumerate(names))


def switch(text: str) -> int:
    return int(number("0 or 1", lambda x: x in (0, 1))(text))


finite = number("a finite number", math.isfinite)
positive = number("a positive number", lambda x: 0 < x < math.inf)
fraction = number("above 0 and at most 1", lambda x: 0 < x <= 1)
not_negative = number("zero or a positive number", lambda x: 0 <= x < math.inf)


def read_data(
    path: str, options: Namespace, known: Extras | None = None, learns_coding: bool = False
) -> Dataset:
    """A table's ``known`` columns are found by name, and that target is read if it is all there."""
    known, kept = known or Extras(), getattr(options, "keep", [])
    if options.target is None and options.separator is None and plain_suffix(path) not in _TABLES:
        if kept or known.codes_text:
            needs = "--keep needs" if kept else "the model codes text columns, and so needs"
            raise FileFault.at(path, f"{needs} a table, not LIBSVM text.")
        return read_libsvm(path)
    try:
        from gpusvm.io.table import Request, read_table
        from gpusvm.io.table_layout import Dialect

        dialect = Dialect(
            options.separator, options.decimal, options.skip_lines, not options.no_header
        )
        insists = options.target not in (None, known.target)
        target = options.target if insists else known.target
        features = (known.columns, known.coding, learns_coding)
        return read_table(path, dialect, Request(target, insists, options.ignore, kept, *features))
    except ModuleNotFoundError as error:
        cure = "install gpusvm with its [tables] extra."
        raise ImportError(f"tables need {error.name}: {cure}") from None


def check_output(path: str, *inputs: str | None) -> None:
    check_writable(path)
    for each in filter(None, inputs):
        if os.path.isfile(path) and os.path.isfile(each) and os.path.samefile(path, each):
            raise ValueError(f"{path} is an input, and would be overwritten.")


def reporter(options: Namespace, output: str | None = None) -> Callable[[Any], None]:
    """Prints result lines, unless -q is given; but never into the middle of an output file."""
    stream = sys.stderr if output == STANDARD_STREAM else sys.stdout
    return lambda line: None if options.quiet else print(line, file=stream, flush=True)


def _device(text: str) -> str:
    if not is_device_name(text):
        raise ArgumentTypeError(f"must be auto, cpu, cuda, cuda:N or cuda:all, not {text!r}")
    return text


def _separator(text: str) -> str:
    text = "\t" if text in ("\\t", "tab") else text
    if len(text.encode()) != 1 or text in '"\r\n':
        raise ArgumentTypeError(f"must be one ASCII character or 'tab', not {text!r}")
    return text
