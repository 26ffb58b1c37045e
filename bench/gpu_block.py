"""One block of a classifier on noise, for the benchmarks that take a round's steps by hand."""

from collections.abc import Callable

import numpy as np

from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.cuda.device import Device
from gpusvm.backends.protocol import Task, Workspace
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import RBF, Kernel
from gpusvm.core.problem import Batch, State


def in_one_block(
    device: Device, size: int, n_features: int, step_limit: int, act: Callable[[Workspace], None]
) -> None:
    """``act`` gets a float32 workspace whose working set holds the whole problem."""
    X, signs = (
        np.random.default_rng(0).normal(size=(size, n_features)),
        np.resize([1.0, -1.0], size),
    )
    box, zeros = (10 * np.minimum(signs, 0), 10 * np.maximum(signs, 0)), np.zeros(size)
    rows, group = np.arange(size, dtype=np.int32), np.zeros(size, np.int8)
    batch = Batch(np.array([0, size]), rows, signs, *box, zeros, group)
    state = State(batch, zeros.copy(), -signs, np.zeros(1, np.int64), zeros, np.zeros(1))

    def drive(space: Workspace, _: Array) -> None:
        space.assign([Task(0, size, size, 1e-3, step_limit)])
        act(space)

    matrix = CudaBackend(device).kernel_matrix(X, Kernel(RBF, 1 / n_features), None)
    matrix.in_waves(state, np.arange(1), np.float32, drive)
