"""Whether the CPU's loops have been compiled, and what short jobs do until they are.

Compiling takes far longer than a small job. So such a job runs in NumPy, while another process
compiles into Numba's disk cache. A process that has spent about as long in NumPy as it would have
waited does wait after all, and so never loses more than that time.
"""

import os
import subprocess
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from gpusvm.runtime.sources import SOURCES, processor
from gpusvm.runtime.threads import one_blas_thread

SETTING = "GPUSVM_COMPILE"
_CHOICES = ("background", "wait")
_SECONDS_IN_NUMPY = 10.0  # for a process in all
_LOCK_SECONDS = 900  # after which a background process is taken to have died

_spent = 0.0
_compiled = False
_local = threading.local()


def suits_numpy(seconds: Callable[[], float]) -> bool:
    """Decide whether a job that would take so long in NumPy should run there.

    If so, another process starts to compile the loops.
    """
    global _compiled
    if _compiled:
        return False
    if (choice := os.environ.get(SETTING) or _CHOICES[0]) not in _CHOICES:
        raise ValueError(f"{SETTING} must be {' or '.join(_CHOICES)}, not {choice!r}.")
    if choice == "wait" or 2 * seconds() > seconds_left():
        return False
    if _compiled := is_compiled():
        return False
    _compile_in_background()
    return True


def seconds_left() -> float:
    since = getattr(_local, "since", None)
    return _SECONDS_IN_NUMPY - _spent - (0.0 if since is None else time.monotonic() - since)


@contextmanager
def in_numpy() -> Iterator[None]:
    """Counts the time."""
    global _spent
    _local.since = time.monotonic()
    try:
        with one_blas_thread():
            yield
    finally:
        _spent, _local.since = _spent + time.monotonic() - _local.since, None


def is_compiled() -> bool:
    return (path := marker()) is not None and path.exists()


@cache
def marker() -> Path | None:
    """The file that says so, in the first of Numba's own folders that can be written.

    Its name changes with all that makes Numba compile again.
    """
    numba = find_spec("numba")
    files = [*SOURCES, *([Path(numba.origin)] if numba and numba.origin else [])]
    stamps = [(str(each), each.stat().st_mtime, each.stat().st_size) for each in files]
    name = f"gpusvm-{zlib.crc32(repr((stamps, sys.version, processor())).encode()):08x}.compiled"
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for folder in (
        os.environ.get("NUMBA_CACHE_DIR"),
        SOURCES[0].parent / "__pycache__",
        f"{home}/numba",
    ):
        with suppress(OSError):
            if folder:
                os.makedirs(folder, exist_ok=True)
                if os.access(folder, os.W_OK):
                    return Path(folder, name)
    return None


@cache
def _compile_in_background() -> None:
    """Start the one process that compiles.

    It outlives this one, or short scripts would never gain.
    """
    if (path := marker()) is None or getattr(sys, "frozen", False) or not sys.executable:
        return
    lock = path.with_suffix(".compiling")
    with suppress(OSError):
        if lock.exists() and time.time() - lock.stat().st_mtime > _LOCK_SECONDS:
            lock.unlink()
        lock.touch(exist_ok=False)
        # The same copy of the package, and nothing from the user's current folder.
        code = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})"
        code += "; from gpusvm.cli.compile import quietly; quietly()"
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=process.wait, daemon=True).start()
        tell("gpusvm is compiling its loops in the background. Until then, small jobs are slower.")


def tell(message: str) -> None:
    """Print a notice, but only if a person is at the terminal."""
    with suppress(AttributeError, ValueError):  # there may be no stream, or a closed one
        if sys.stderr.isatty():
            print(message, file=sys.stderr, flush=True)
