"""``device="cuda:all"``: the GPUs of this machine as the workers of one fit."""

import math

from gpusvm.backends.cuda import driver
from gpusvm.backends.locality import is_local
from gpusvm.cluster.matrix import ClusterMatrix
from gpusvm.cluster.rows import ShardedRows
from gpusvm.cluster.team import ThreadTeam
from gpusvm.core.data import DeviceArray, Matrix
from gpusvm.core.kernel import Kernel

# Both are in multiply-adds, and estimated for an H100. See bench/gpu_scaling.py.
_WORTH_A_GPU = 2e13  # of problems that it solves alone: a few tenths of a second
_HOST_COST = 6e8  # a column of K that takes as long as one worker's Python, in a shared problem
_KERNEL_FUNCTION_COST = 100


def on_all_gpus(
    X: Matrix, kernel: Kernel, cache_bytes: int | None, n_fits: int
) -> tuple[ClusterMatrix, str] | None:
    """A matrix on as many GPUs as the work repays, and their names. None if that is one.

    A single GPU skips most values of a local kernel, and several could not.
    """
    column = X.size + _KERNEL_FUNCTION_COST * X.shape[0]
    apart = min(column * X.shape[0] * n_fits / _WORTH_A_GPU, n_fits)
    together = math.sqrt(column / _HOST_COST)  # a round takes column / count + count * host
    count = min(driver.device_count(), int(max(apart, together)))
    if count < 2 or isinstance(X, DeviceArray) or (n_fits == 1 and is_local(kernel, X)):
        return None
    rows = ShardedRows(ThreadTeam(X, [f"cuda:{k}" for k in range(count)], cache_bytes))
    return ClusterMatrix(rows, kernel), rows.device_name
