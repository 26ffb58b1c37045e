"""How the hot loops are compiled and cached."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from numba import njit
from numba.extending import register_jitable

from gpusvm.core.arrays import Array
from gpusvm.runtime import pauses
from gpusvm.runtime.numba_private import cached_safely, known_options
from gpusvm.runtime.sources import SOURCES

# The loops allocate nothing, so they need no reference counts (_nrt), and no fast-math: the same
# pair of rows must give the same kernel value wherever it is computed.
_OPTIONS = {"error_model": "numpy", **known_options(_nrt=False, no_cfunc_wrapper=True)}

# Numba notices a change only in a function's own file, not in those of the functions it calls.
_FINGERPRINT = zlib.crc32(b"".join(path.read_bytes() for path in SOURCES))

pauses.watch()


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """A loop that Python calls: it releases the GIL, and is cached on disk where possible."""
    function.__qualname__ += f"_{_FINGERPRINT:08x}"
    return cast(Function, cached_safely(partial(njit, function, nogil=True, **_OPTIONS)))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A piece of a compiled loop."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def called[Function: Callable[..., Any]](function: Function) -> Function:
    """A piece of a compiled loop that is long enough to be worth a call. Python cannot call it.

    Numba compiles a jitable function anew for each kind of caller, and this kind only once.
    """
    return cast(Function, njit(**known_options(no_cpython_wrapper=True), **_OPTIONS)(function))


def reordered[Function: Callable[..., Any]](function: Function) -> Function:
    """A piece whose sums may be regrouped, so that they vectorise."""
    options = {**_OPTIONS, "fastmath": {"reassoc", "contract"}}
    return cast(Function, register_jitable(forceinline=True, **options)(function))


def read_only(array: Array) -> Array:
    """A view that compiles to one signature, whatever the caller's own array allows."""
    view = array.view()
    view.flags.writeable = False
    return view
