"""Array types and the small index helpers that several layers need."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Precision = type  # np.float32 or np.float64


def offsets_of(sizes: Array | list[int]) -> Array:
    """Where each of several pieces starts when laid end to end, followed by their total."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def joined_ranges(starts: Array, sizes: Array) -> Array:
    """The concatenation of ``arange(start, start + size)`` over all pairs."""
    offsets = offsets_of(sizes)
    ranges = np.repeat(starts - offsets[:-1], sizes)
    ranges += np.arange(offsets[-1], dtype=np.int32 if offsets[-1] < 2**31 else np.int64)
    return ranges


def nonzero(values: Array) -> Array:
    """np.flatnonzero, which is several times as fast on a mask as on numbers."""
    return (values != 0).ravel().nonzero()[0]


def split(values: Array, sizes: list[int]) -> list[Array]:
    """Views of pieces of these sizes. np.split takes several times as long over each."""
    return [values[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]


def distinct(indices: Array) -> tuple[Array, Array]:
    """np.unique with its inverse, in int32 and with no sort."""
    present = np.zeros(int(indices.max(initial=-1)) + 1, np.bool_)
    present[indices] = True
    values = np.flatnonzero(present).astype(np.int32)
    place = np.empty(len(present), np.int32)
    place[values] = np.arange(len(values), dtype=np.int32)
    return values, place[indices]


def pieces(sizes: Array, limit: int) -> Iterator[slice]:
    """Consecutive stretches whose sizes total at most ``limit``, or that hold one item."""
    offsets = offsets_of(sizes)
    start = 0
    while start < len(sizes):
        stop = max(int(np.searchsorted(offsets, offsets[start] + limit, "right")) - 1, start + 1)
        yield slice(start, stop)
        start = stop


def spread(size: int, count: int) -> Array:
    """Pick up to ``count`` distinct indices below ``size``, evenly but with no fixed period."""
    if size <= count:
        return np.arange(size)
    edges = np.arange(count + 1) * size // count
    return edges[:-1] + np.arange(count) * 2654435761 % (edges[1:] - edges[:-1])


def padded_to(indices: Array, multiple: int) -> Array:
    """Repeat the last index until the length is a multiple of ``multiple``."""
    return indices.take(np.arange(round_up(len(indices), multiple)), mode="clip")


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
