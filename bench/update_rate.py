"""The CPU's fused RBF update beside BLAS's best rate: ``python -m bench.update_rate``.

Only the inner products' operations are counted, so the exponential and the sum lower the share.
"""

import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

from gpusvm.backends.cpu.matrix import CpuMatrix
from gpusvm.core.kernel import RBF, Kernel

_ROWS, _CHANGED = 20_000, 1024
_BLAS_SIDE = 4096


def _gflops(action: Callable[[], object], multiply_adds: float) -> float:
    time.sleep(0.5)  # BLAS's idle threads spin for a while
    return 2e-9 * multiply_adds / min(timeit.repeat(action, number=1, repeat=6))


def main() -> None:
    random = np.random.default_rng(0)
    square = random.standard_normal((2, _BLAS_SIDE, _BLAS_SIDE), np.float32)
    peak = _gflops(partial(np.matmul, *square), _BLAS_SIDE**3)
    print(f"sgemm: {peak:.0f} GFLOP/s")
    rows = np.arange(_ROWS, dtype=np.int32)
    changed, delta = random.permutation(rows)[:_CHANGED], random.normal(size=_CHANGED)
    for features in (16, 64, 256, 784, 4096):
        X = random.standard_normal((_ROWS, features), np.float32)
        values = CpuMatrix(X, Kernel(RBF, 1 / features), None).values(np.float32)
        rate = _gflops(partial(values.multiply, rows, changed, delta), X.size * _CHANGED)
        print(f"{features} features: {rate:.0f} GFLOP/s, {rate / peak:.0%}")


if __name__ == "__main__":
    main()
