"""Step 4 for a list of jobs: the fused tiles, or for the linear kernel a weight vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpusvm.backends.cuda.device import Device
from gpusvm.backends.cuda.points import THREADS, Points, warp_grid
from gpusvm.backends.cuda.programs import TILE, TILE_THREADS, record
from gpusvm.core.arrays import Array, offsets_of
from gpusvm.core.kernel import LINEAR, Kernel


def weights_per_job(kernel: Kernel, points: Points) -> int:
    """The length of a job's share of ``w``, a float64 buffer that ``run_jobs`` needs."""
    return points.n_features + 1 if kernel.kind == LINEAR else 0


def jobs_end_to_end(n_targets: Sequence[int] | Array, n_columns: Sequence[int] | Array) -> Array:
    jobs = np.empty(len(n_targets), record("Job"))
    jobs["n_targets"], jobs["n_columns"] = n_targets, n_columns
    jobs["targets"], jobs["columns"] = (
        offsets_of(jobs[name])[:-1] for name in ("n_targets", "n_columns")
    )
    return jobs


def sum_rows(device: Device, points: Points, values: Mapping[str, Any], n_jobs: int) -> None:
    blocks = points.n_features // THREADS + 1 if points.layout == "DENSE" else 1
    device.launch("sum_rows", (blocks, n_jobs), THREADS, values, points.variant)


def run_jobs(
    device: Device, points: Points, values: Mapping[str, Any], n_jobs: int, most_targets: int
) -> None:
    if values["kernel"].kind == LINEAR:
        values = {**values, "bias": 0.0, "adds": True}
        sum_rows(device, points, values, n_jobs)
        device.launch("project", (warp_grid(most_targets), n_jobs), THREADS, values, points.variant)
    else:
        grid = (max(-(-most_targets // TILE), 1), n_jobs)
        device.launch("update", grid, TILE_THREADS, values, points.variant)
