"""Opening files: compressed by their names, "-" for the standard streams, and written whole."""

import errno
import lzma
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from gpusvm.runtime.threads import thread_count

FileName = str | os.PathLike[str]
STANDARD_STREAM = "-"

_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}


class FileFault(ValueError):
    """Something is wrong with what a file holds."""

    @classmethod
    def at(cls, path: FileName, cause: object, line: int | None = None) -> "FileFault":
        name = "standard input" if path == STANDARD_STREAM else os.fspath(path)
        return cls(f"{name}: {cause}" if line is None else f"{name}, line {line}: {cause}")


def quoted(text: str | bytes) -> str:
    """A piece of a file for a message: short, and with no control characters."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
    return repr(text if len(text) <= 40 else text[:40] + "...")


def plain_suffix(path: FileName) -> str:
    """The file's suffix in lower case, that of its compression aside."""
    name = Path(Path(path).name.lower())
    return Path(name.stem).suffix if name.suffix in _COMPRESSORS else name.suffix


@contextmanager
def reading(path: FileName) -> Iterator[IO[bytes]]:
    with nullcontext(sys.stdin.buffer) if path == STANDARD_STREAM else open(path, "rb") as file:
        try:
            with _through_compressor(file, path, "rb") as stream:
                yield stream
        except FileFault:
            raise
        except (EOFError, OSError, RuntimeError, ValueError, lzma.LZMAError, zlib.error) as error:
            raise FileFault.at(path, f"it cannot be read: {error}") from None


@contextmanager
def writing(path: FileName) -> Iterator[IO[bytes]]:
    """The file appears, or replaces the old one, only if the block ends well."""
    check_writable(path)
    with _destination(path) as file, _through_compressor(file, path, "wb") as stream:
        yield stream


def check_writable(path: FileName) -> None:
    """Raises what ``writing`` would, so that no long job ends with nowhere to put its result."""
    target = Path(os.path.realpath(path))
    if path != STANDARD_STREAM and target.is_dir():
        code = errno.EISDIR
    elif _is_stream(path):
        return
    elif not target.parent.is_dir():
        code = errno.ENOENT
    elif not all(os.access(each, os.W_OK) for each in (target, target.parent) if each.exists()):
        code = errno.EACCES
    else:
        return
    raise OSError(code, os.strerror(code), os.fspath(path))


def _is_stream(path: FileName) -> bool:
    """Pipes and devices cannot be replaced, and /dev/stdout may stand for an open file."""
    if path == STANDARD_STREAM or os.fspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def _destination(path: FileName) -> Iterator[IO[bytes]]:
    if _is_stream(path):
        sys.stdout.flush()
        with (
            nullcontext(sys.stdout.buffer) if path == STANDARD_STREAM else open(path, "ab") as file
        ):
            yield file
            file.flush()
        return
    target = Path(os.path.realpath(path))  # a link stays a link
    draft = target.with_name(f".gpusvm-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _through_compressor(file: IO[bytes], path: FileName, mode: str) -> Any:
    module = _COMPRESSORS.get(Path(path).suffix.lower())
    if (module, mode) == ("bz2", "rb"):  # Python's would take ten times as long as the parsing
        return import_module("indexed_bzip2").open(file, parallelization=thread_count())
    return import_module(module).open(file, mode) if module else nullcontext(file)
