"""How the hot loops are compiled and cached."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from numba import njit
from numba.core.caching import IndexDataCacheFile
from numba.extending import register_jitable

from gpusvm.backends.cpu import pauses
from gpusvm.backends.cpu.identity import SOURCES
from gpusvm.core.arrays import Array

# The loops allocate nothing, so they need no reference counts (_nrt), and no fast-math: the same
# pair of rows must give the same kernel value wherever it is computed.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# Numba notices a change only in a function's own file, not in those of the functions it calls.
_FINGERPRINT = zlib.crc32(b"".join(path.read_bytes() for path in SOURCES))

pauses.watch()


class _NamedBySignature(IndexDataCacheFile):
    """Numba numbers a function's cached variants as they come. Two processes that compile
    different ones at once take the same number, and one variant then loads the other's code."""

    def save(self, key: object, data: object) -> None:
        name = self._data_name(zlib.crc32(repr(key).encode()))
        with suppress(OSError):  # a full disk costs only the cache
            self._save_data(name, data)
            self._save_index({**self._load_index(), key: name})


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """A loop that Python calls: it releases the GIL, and is cached on disk where possible."""
    function.__qualname__ += f"_{_FINGERPRINT:08x}"
    loop = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no writable folder
        loop.enable_caching()
        loop._cache._cache_file.__class__ = _NamedBySignature
    return cast(Function, loop)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A piece of a compiled loop."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def called[Function: Callable[..., Any]](function: Function) -> Function:
    """A piece of a compiled loop that is long enough to be worth a call. Python cannot call it.

    Numba compiles a jitable function anew for each kind of caller, and this kind only once.
    """
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def reordered[Function: Callable[..., Any]](function: Function) -> Function:
    """A piece whose sums may be regrouped, so that they vectorise."""
    options = {**_OPTIONS, "fastmath": {"reassoc", "contract"}}
    return cast(Function, register_jitable(forceinline=True, **options)(function))


def read_only(array: Array) -> Array:
    """A view that compiles to one signature, whatever the caller's own array allows."""
    view = array.view()
    view.flags.writeable = False
    return view
