"""``python -m bench.calibrate``: measures the record of gpusvm/backends/cpu/costs.py.

Every thread is at work, as in a fit. To see AVX2's costs on a wider processor, set
NUMBA_CPU_NAME=haswell and NUMBA_CPU_FEATURES=+avx2,+fma.
"""

import timeit
from collections.abc import Callable

import numpy as np
from scipy import sparse

from gpusvm.backends.cpu.costs import COSTS, Costs
from gpusvm.backends.cpu.loops.lazy_block import fetch_rows
from gpusvm.backends.cpu.loops.simd import aligned_empty
from gpusvm.backends.cpu.rows import PreparedRows
from gpusvm.backends.cpu.store import Store, StoredValues
from gpusvm.backends.cpu.values import KernelValues, multiply_stored
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import RBF, Kernel
from gpusvm.runtime.threads import thread_count

_ROWS, _LINES, _BLOCK = 20_480, 4096, 1024


def _seconds(action: Callable[[], object]) -> float:
    return min(timeit.repeat(action, number=1, repeat=6))


def _values_of(X: Matrix) -> KernelValues:
    kernel = Kernel(RBF, 1 / X.shape[1])
    return KernelValues(kernel, PreparedRows(X, kernel).points(np.float32))


def measure() -> Costs:
    random, rows = np.random.default_rng(0), np.arange(_ROWS, dtype=np.int32)

    def per_value(X: Matrix) -> float:
        values = _values_of(X)
        seconds = _seconds(lambda: values.multiply(rows, rows[:_BLOCK], np.ones(_BLOCK)))
        return seconds / (_ROWS * _BLOCK)

    narrow, wide = (per_value(random.normal(size=(_ROWS, width))) for width in (16, 272))
    unit = (wide - narrow) / 256
    fixed = narrow - 16 * unit
    entry = per_value(sparse.random_array((_ROWS, 1000), density=0.03, format="csr", rng=0)) - fixed
    pairs = per_value(random.integers(0, 256, (_ROWS, 512), np.uint8)) - fixed
    few, many = (per_value(random.random((_ROWS, bits)) < 0.4) for bits in (1024, 4096))

    values, size = _values_of(random.normal(size=(_ROWS, 16))), _ROWS * _LINES

    def filled() -> Store:
        store = Store(values, rows, aligned_empty(size, np.float32))
        store.admit(rows[:_LINES])
        return store

    write, store = _seconds(filled) / size - narrow, filled()
    lines, panels = store.row_starts[:_LINES], np.arange(0, _ROWS, values.lanes)
    read = _seconds(lambda: multiply_stored(store.memory, lines, np.ones(_LINES), panels)) / size
    source, block = StoredValues(values, store).source(_BLOCK), aligned_empty(_BLOCK**2, np.float32)
    source.rows[:] = random.permutation(_ROWS)[:_BLOCK]
    source.row_starts[:] = np.resize(random.permutation(lines), _ROWS)

    def gather() -> None:
        source.filled[:] = False
        fetch_rows(source, block, _BLOCK, np.arange(_BLOCK))

    picked = _seconds(gather) / _BLOCK**2 / thread_count()  # it runs on one thread
    measured = fixed, entry / 30, pairs / 256, (many - few) / 96, read / 4, write / 4, picked
    return Costs(*(each / unit for each in measured))


if __name__ == "__main__":
    for name, measured, assumed in zip(Costs._fields, measure(), COSTS, strict=True):
        print(f"{name:16} measured {measured:6.3g}   assumed {assumed:6.3g}")
