"""Everything that gpusvm uses of Numba beyond its documented interface.

Numba may change these in any release. Losing one makes the loops slower, or leaves them uncached.
"""

import zlib
from contextlib import suppress
from importlib import import_module
from typing import Any


def _find(module: str, name: str) -> Any:
    with suppress(ImportError):
        return getattr(import_module(module), name, None)
    return None


def known_options(**options: bool) -> dict[str, bool]:
    """Return those of these undocumented options of ``njit`` that it still has."""
    offered = _find("numba.core.cpu", "CPUTargetOptions")
    return {name: value for name, value in options.items() if hasattr(offered, name)}


_CacheFile: Any = _find("numba.core.caching", "IndexDataCacheFile") or object
_USED = ("save", "_data_name", "_save_data", "_save_index", "_load_index")


class NamedBySignature(_CacheFile):
    """A cache file whose variants are named by their signatures.

    Numba numbers a function's variants as they come. Two processes that compile different ones at
    once take the same number, and one variant then loads the other's code.
    """

    def save(self, key: object, data: object) -> None:
        name = self._data_name(zlib.crc32(repr(key).encode()))
        with suppress(OSError):  # a full disk costs only the cache
            self._save_data(name, data)
            self._save_index({**self._load_index(), key: name})


def cached_safely(make_loop: Any) -> Any:
    """Return ``make_loop(cache=True)``, or an uncached loop if its cache cannot be made safe."""
    if all(hasattr(_CacheFile, name) for name in _USED):
        with suppress(RuntimeError, AttributeError):  # the first if no folder can be written
            loop = make_loop(cache=True)
            loop._cache._cache_file.__class__ = NamedBySignature
            return loop
    return make_loop(cache=False)
