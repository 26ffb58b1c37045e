"""Dividing a range of work among threads. The compiled loops release the GIL."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache

import numpy as np
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from gpusvm.core.arrays import Array

# Work is counted in multiply-adds; a core does some 50 billion a second.
_WORTH_A_THREAD = 8e6
LONGEST_PIECE = 4e9  # Ctrl-C is noticed between pieces
_PIECES_PER_THREAD = 4
_MOST_PARTIAL_SUMS = 32

_local = threading.local()


class _AbandonedError(Exception):
    """Another thread of the same call failed, or the user pressed Ctrl-C."""


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="gpusvm")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the threads


@cache
def _limits() -> tuple[int, ThreadpoolController]:
    return cpu_count(), ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """The cores that this process may use, or fewer where BLAS has been limited.

    Following BLAS makes OMP_NUM_THREADS, threadpool_limits and joblib's workers all apply.
    """
    cores, blas = _limits()
    if allowed_here := getattr(_local, "allowed", 0):
        return min(cores, allowed_here)
    with _Held.lock:
        allowed = (
            _Held.before if _Held.holders else [each.num_threads for each in blas.lib_controllers]
        )
    return min([cores, *(each or cores for each in allowed)])


@contextmanager
def allowing_threads(count: int) -> Iterator[None]:
    """Let calls from this thread use so many threads.

    Dask limits BLAS to one, whatever its worker has.
    """
    _local.allowed = count
    try:
        yield
    finally:
        _local.allowed = 0


class _Held:
    """BLAS has one setting for the process, so overlapping holders set it and restore it once."""

    lock, holders, before = threading.RLock(), 0, list[int]()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, for a stretch of many short calls.

    Its threads spin while they wait for each other, which beside other work makes such calls many
    times slower. Long products can go through ``in_parallel`` meanwhile.
    """
    libraries = _limits()[1].lib_controllers
    with _Held.lock:
        if not _Held.holders:
            _Held.before = [each.num_threads for each in libraries]
        _Held.holders += 1
    try:
        for library in libraries:
            library.set_num_threads(1)
        yield
    finally:
        with _Held.lock:
            _Held.holders -= 1
            if not _Held.holders:
                for library, count in zip(libraries, _Held.before, strict=True):
                    library.set_num_threads(count)


def free_threads() -> int:
    """Return how many threads a call made here may use. Inside parallel work, that is one."""
    return thread_count() if _failures() is None else 1


def in_parallel(
    run: Callable[[int, int], object], size: int, work: float, multiple: int = 1
) -> None:
    """Call ``run(start, stop)`` over pieces of ``range(size)`` that cost ``work`` in all.

    Pieces start at multiples of ``multiple``. Inside a piece, further calls stay on their thread.
    """
    if size and work < _WORTH_A_THREAD and not _failures():
        run(0, size)
        return
    units = -(-size // multiple)
    worthwhile = min(int(work / _WORTH_A_THREAD), units)
    threads = min(free_threads(), worthwhile) if worthwhile > 1 else 1
    pieces = int(work / LONGEST_PIECE) + 1
    if threads > 1:
        pieces = max(pieces, threads * min(_PIECES_PER_THREAD, worthwhile // threads))
    step = max(-(-units // pieces), 1) * multiple
    each_in_parallel(lambda k: run(k * step, min((k + 1) * step, size)), -(-size // step), threads)


def sum_in_parallel(
    run: Callable[[int, int, Array], object], size: int, work: float, width: int
) -> Array:
    """Add up what ``run(start, stop, zeros)`` adds to a vector over pieces of ``range(size)``.

    The pieces depend on the work alone, so the sum has the same bits on any number of threads.
    """
    pieces = int(min(work / max(_WORTH_A_THREAD, 200 * width), _MOST_PARTIAL_SUMS))
    if pieces < 2:
        run(0, size, total := np.zeros(width))
        return total
    pieces, threads = pieces // 2 * 2, free_threads()
    parts = np.zeros((pieces, width))
    each_in_parallel(
        lambda k: run(k * size // pieces, (k + 1) * size // pieces, parts[k]), pieces, threads
    )
    return parts.sum(axis=0)


def each_in_parallel(run: Callable[[int], object], count: int, threads: int) -> None:
    """Call ``run`` on every number below ``count``, handing them out in order."""
    numbers = iter(range(count))

    def drain(failure: list[BaseException] | None) -> None:
        for number in numbers:
            if failure:
                raise _AbandonedError
            run(number)

    if min(threads, count) > 1:
        _run_together(drain, min(threads, count))
    else:
        drain(_failures())


def _failures() -> list[BaseException] | None:
    """The failures of the parallel call that this thread takes part in, if there is one."""
    return getattr(_local, "failure", None)


def _run_together(drain: Callable[[list[BaseException]], None], threads: int) -> None:
    failure: list[BaseException] = []
    allowed = getattr(_local, "allowed", 0)

    def take_part() -> None:
        _local.failure, _local.allowed = failure, allowed
        try:
            drain(failure)
        except BaseException as error:
            failure.append(error)
        finally:
            _local.failure = None

    helpers = [_pool().submit(take_part) for _ in range(threads - 1)]
    try:
        take_part()
        wait([helper for helper in helpers if not helper.cancel()])
    except BaseException as error:
        failure.append(error)
    if failure:
        wait([helper for helper in helpers if not helper.cancel()])
        del failure[1:]  # their tracebacks would keep the call's memory alive
        raise failure.pop()
