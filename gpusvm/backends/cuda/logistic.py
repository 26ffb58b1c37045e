"""The pass over held-out values that fits Platt's sigmoids. See reference.logistic_pass."""

from collections.abc import Callable

import numpy as np

from gpusvm.backends.cuda.device import Device, launch_waves
from gpusvm.backends.cuda.points import THREADS
from gpusvm.backends.cuda.tuning import WARP, slice_count
from gpusvm.backends.cuda.values import run
from gpusvm.core.arrays import Array, round_up

_VALUES_PER_THREAD = 8


def logistic_pass(
    device: Device, offsets: Array, values: Array, first: Array, targets: Array
) -> Callable[[Array, Array], Array]:
    n_problems, wanted = len(targets), -(-int(np.diff(offsets).max()) // _VALUES_PER_THREAD)
    threads = min(round_up(wanted, WARP), THREADS)
    blocks = slice_count(device.card, n_problems, -(-wanted // threads))
    given = {"offsets": offsets, "values": values, "first": first, "targets": targets}
    buffers = {name: device.upload(array) for name, array in given.items()}
    buffers["sigmoids"] = device.empty(2 * n_problems, np.float64)
    buffers["sums"] = device.empty(n_problems * blocks * threads // WARP * 6, np.float64)
    launches = [
        device.bind(
            "logistic_sums",
            (blocks, wave.stop - wave.start),
            threads,
            {**buffers, "first_problem": wave.start, "n_problems": n_problems},
        )
        for wave in launch_waves(np.zeros(n_problems, np.int64), 1 << 40)
    ]

    def sums_at(A: Array, B: Array) -> Array:
        device.write(buffers["sigmoids"], np.append(A, B))
        run(launches)
        return np.einsum("pwt->pt", device.download(buffers["sums"]).reshape(n_problems, -1, 6))

    return sums_at
