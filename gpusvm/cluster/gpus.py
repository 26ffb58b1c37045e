"""``device="cuda:all"``: the GPUs of this machine as the workers of one fit."""

from gpusvm.backends.cuda import driver
from gpusvm.backends.locality import is_local
from gpusvm.cluster.matrix import ClusterMatrix
from gpusvm.cluster.rows import ShardedRows
from gpusvm.cluster.team import ThreadTeam
from gpusvm.core.data import DeviceArray, Matrix
from gpusvm.core.kernel import Kernel

# In multiply-adds for each GPU: a few tenths of a second on an H100. It is an estimate.
_WORTH_A_GPU = 2e13
_KERNEL_FUNCTION_COST = 100


def on_all_gpus(
    X: Matrix, kernel: Kernel, cache_bytes: int | None, n_fits: int
) -> tuple[ClusterMatrix, str] | None:
    """A matrix on as many GPUs as the work repays, and their names. None if that is one.

    A single GPU skips most values of a local kernel, and several could not.
    """
    work = (X.size + _KERNEL_FUNCTION_COST * X.shape[0]) * X.shape[0] * n_fits
    count = min(driver.device_count(), int(work / _WORTH_A_GPU))
    if count < 2 or isinstance(X, DeviceArray) or (n_fits == 1 and is_local(kernel, X)):
        return None
    rows = ShardedRows(ThreadTeam(X, [f"cuda:{k}" for k in range(count)], cache_bytes))
    return ClusterMatrix(rows, kernel), rows.device_name
