"""Votes and pairwise coupling on a GPU, so that the pairs' values need not cross the bus."""

from typing import Any

import numpy as np

from gpusvm.backends.cuda.device import Buffer, Device
from gpusvm.backends.cuda.points import THREADS, warp_grid
from gpusvm.backends.cuda.tuning import WARP
from gpusvm.core.readout import LEAST_PROBABILITY, PROBABILITIES, WINNERS, Readout

_COUPLING_WARPS = 32  # on each multiprocessor
_COUPLING_BYTES = 1 << 25  # for their systems, which are best kept in the L2 cache


def start_readout(device: Device, readout: Readout, decisions: Buffer, n_rows: int) -> Buffer:
    """Queues the readout of (rows, pairs) values, and returns where it will be."""
    n_classes = readout.n_classes
    values: dict[str, Any] = {"decisions": decisions, "n_rows": n_rows, "n_classes": n_classes}
    values |= {"n_outputs": decisions.size // n_rows, "results": None, "winners": None}
    if readout.kind == WINNERS:
        out = values["winners"] = device.empty(n_rows, np.int32)
    else:
        out = values["results"] = device.empty(n_rows * n_classes, np.float64)
    if readout.kind != PROBABILITIES:
        device.launch("vote", (warp_grid(n_rows), 1), THREADS, values)
        return out
    each = n_classes * (n_classes + 1)
    most = min(_COUPLING_WARPS * device.card.multiprocessors, _COUPLING_BYTES // (8 * each))
    n_warps = min(max(most, THREADS // WARP), n_rows)
    values |= {"sigmoids": device.upload(readout.sigmoids), "least": LEAST_PROBABILITY}
    values |= {"systems": device.empty(n_warps * each, np.float64), "n_warps": n_warps}
    device.launch("couple", (warp_grid(n_warps), 1), THREADS, values)
    return out
