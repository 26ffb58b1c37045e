"""How much host memory a fit may use."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from scipy.sparse import issparse

from gpusvm.core.data import Matrix

ALWAYS_THERE = 1 << 26  # bytes; not worth reading the system's files for
_SMALL = 1 << 20  # elements; a sparse matrix this small takes the dense path, and gives its bits
_BYTES_PER_ROW = 200
_DENSE_ENOUGH = 0.25
_FRACTION_OF_AVAILABLE = 0.25
_MOST_OF_AVAILABLE = 0.75
_ASSUMED_AVAILABLE = 2 << 30  # where the system does not say
_NEVER_OVERCOMMIT = "2"

# The limits of ``ulimit -v`` and ``ulimit -d``, and the lines of the process's status that count
# against them.
_USAGE = {"address space": "VmSize:", "data size": "VmData:"}

# The control-group files of each version: the mount, the limit, the usage, and the line of
# memory.stat for file cache, which counts as usage but is given back on demand.
_GROUP_FILES = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    "memory": (
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
    ),
}


def host_budget(cache_bytes: int | None) -> int:
    """The bytes for kernel values: what was asked for, if the machine has it to spare."""
    if cache_bytes is None:
        return int(available_bytes() * _FRACTION_OF_AVAILABLE)
    return min(cache_bytes, int(available_bytes() * _MOST_OF_AVAILABLE))


def require_room(needed: float, what: str, cure: str) -> None:
    """Refuse work before it starts, since the system would let it grow and then kill it."""
    if needed > ALWAYS_THERE and needed > (available := available_bytes()):
        raise MemoryError(
            f"{what} needs {int(needed):,} bytes of memory, and {available:,} are available. {cure}"
        )


def host_shortfall(X: Matrix, is_precomputed: bool) -> str | None:
    """Why a fit on X would not fit in this machine's memory, if it would not."""
    needed = (0 if is_precomputed else 12 * X.size) + _BYTES_PER_ROW * X.shape[0]
    if needed < ALWAYS_THERE or needed <= (available := available_bytes()):
        return None
    return f"The fit needs {needed:,} bytes of memory, and {available:,} are available."


def dense_if_cheap(X: Matrix, cache_bytes: int | None = None) -> Matrix:
    """A sparse matrix as an array, if it is small or mostly full, and fits the budget."""
    if not issparse(X):
        return X
    size = X.shape[0] * X.shape[1]
    faster = size <= _SMALL or X.nnz >= _DENSE_ENOUGH * size
    return X.toarray() if faster and size * X.dtype.itemsize <= host_budget(cache_bytes) else X


def available_bytes(root: Path = Path("/")) -> int:
    """What the machine can still give, within the limits of this process and of its container."""
    return max(min([*_machine_rooms(root), *_process_rooms(root), *_container_rooms(root)]), 0)


def _machine_rooms(root: Path) -> Iterator[int]:
    kibibytes = _named_numbers(root / "proc/meminfo")
    if "MemAvailable:" in kibibytes:
        yield kibibytes["MemAvailable:"] * 1024
    elif hasattr(os, "sysconf"):
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    else:
        yield _ASSUMED_AVAILABLE
    if _text(root / "proc/sys/vm/overcommit_memory").strip() == _NEVER_OVERCOMMIT:
        yield (kibibytes["CommitLimit:"] - kibibytes["Committed_AS:"]) * 1024


def _process_rooms(root: Path) -> Iterator[int]:
    limits = _text(root / "proc/self/limits")
    for name, limit in re.findall(r"Max (address space|data size) +(\d+)", limits):
        yield int(limit) - _named_numbers(root / "proc/self/status").get(_USAGE[name], 0) * 1024


def _container_rooms(root: Path) -> Iterator[int]:
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in _GROUP_FILES:
            continue
        mount, limit_file, usage_file, cache_name = _GROUP_FILES[controller]
        own = Path(group.lstrip("/"))
        for folder in (root / mount / each for each in (own, *own.parents)):
            limit = _text(folder / limit_file).strip()
            if limit.isdigit() and int(limit) < 1 << 60:
                used = int(_text(folder / usage_file) or 0)
                yield int(limit) - used + _named_numbers(folder / "memory.stat").get(cache_name, 0)


def _named_numbers(path: Path) -> dict[str, int]:
    """The lines that give a number after their name."""
    return {name: int(value) for name, value in re.findall(r"(?m)^(\S+)[ \t]+(\d+)\b", _text(path))}


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
