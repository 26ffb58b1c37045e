"""``python -m bench.gpu_sweep``: times every tile and working set that a GPU can run.

The fused update stands beside an FP32 cuBLAS product of the same shape. The last line is the
results as a JSON object.
"""

import json
import os
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import make_classification

from bench.gpu_block import in_one_block
from gpusvm import SVC
from gpusvm.backends.cuda import driver
from gpusvm.backends.cuda.device import Device
from gpusvm.backends.cuda.points import PlacedRows
from gpusvm.backends.cuda.tuning import BOX_BYTES, Tile, tensor_tiles
from gpusvm.backends.cuda.values import ComputedValues, RectangleBounds, rectangle_buffers, run
from gpusvm.backends.protocol import Product, Workspace
from gpusvm.core.kernel import RBF, Kernel

Row = dict[str, Any]


class Sizes(NamedTuple):
    targets: int = 1 << 17
    columns: int = 2048
    features: tuple[int, ...] = (32, 128, 784)
    working_sets: tuple[int, ...] = (1024, 2048, 3072, 4096)
    fits: tuple[tuple[int, int], ...] = ((30_000, 123), (300_000, 54))  # rows and features
    repeats: int = 3


def _seconds(action: Callable[[], object], repeats: int) -> float:
    """The best of some runs after a first one. The action must wait for the device."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def _rates(name: str, seconds: float, sizes: Sizes, n_features: int) -> Row:
    per_second = sizes.targets * sizes.columns / seconds
    teraflops = 2e-12 * n_features * per_second
    return {"features": n_features, "by": name, "tflops": teraflops, "values_per_s": per_second}


def sweep_update(device: Device, arrays: Any, sizes: Sizes) -> list[Row]:
    """``arrays`` is CuPy."""
    rows = []
    for n_features in sizes.features:
        X = np.random.default_rng(0).standard_normal((sizes.targets, n_features), np.float32)
        placed = PlacedRows(device, X)
        for tile in [*tensor_tiles(device.card), None]:
            name = f"{tile.rows} x {tile.columns}, {tile.stages} stages" if tile else "plain FMA"
            seconds = _time_update(device, placed, tile, n_features, sizes)
            rows.append(_rates(name, seconds, sizes, n_features))
        seconds = _time_product(arrays.asarray(X), sizes)
        rows.append(_rates("FP32 cuBLAS, the product alone", seconds, sizes, n_features))
    return rows


def _time_update(
    device: Device, placed: PlacedRows, tile: Tile | None, n_features: int, sizes: Sizes
) -> float:
    points = placed.prepare(np.zeros(n_features), np.float32, None, tile)
    values = ComputedValues(device, Kernel(RBF, 1 / n_features), points)
    everyone = np.arange(sizes.targets)
    rectangle = Product(everyone, everyone[: sizes.columns], np.ones(sizes.columns))
    buffers = rectangle_buffers(device, values, [rectangle])
    launches = values.update(buffers, RectangleBounds.within([sizes.targets], [sizes.columns]))

    def update() -> None:
        run(launches)
        device.download(buffers["f"], 1)

    return _seconds(update, sizes.repeats)


def _time_product(X: Any, sizes: Sizes) -> float:
    columns = X[: sizes.columns].T
    out = X @ columns
    return _seconds(lambda: float(X.dot(columns, out=out)[0, 0]), sizes.repeats)


def sweep_working_sets(device: Device, sizes: Sizes) -> list[Row]:
    chosen, rows = device.tuning, []
    data = {f"{n} x {d}": make_classification(n, d, random_state=0) for n, d in sizes.fits}
    for q in (each for each in sizes.working_sets if each * BOX_BYTES < device.card.shared_bytes):
        device.tuning = chosen._replace(working_set=q)
        row = {"working_set": q, "microseconds_per_step": 1e6 * _time_step(device, q)}
        for name, (X, y) in data.items():
            fit = partial(SVC(device=device.name).fit, X.astype(np.float32), y)
            row[f"seconds_to_fit {name}"] = _seconds(fit, 1)
        rows.append(row)
    device.tuning = chosen
    return rows


def _time_step(device: Device, q: int) -> float:
    times = []

    def solve(space: Workspace) -> None:
        space.gram()
        space.report()
        start = time.perf_counter()
        space.solve()
        (report,) = space.report()
        times.append((time.perf_counter() - start) / report.steps)

    for _ in range(2):
        in_one_block(device, q, 8, 10**6, solve)
    return min(times)


def sweep(device: Device, arrays: Any, sizes: Sizes) -> Row:
    results = {
        "update": sweep_update(device, arrays, sizes),
        "working_sets": sweep_working_sets(device, sizes),
    }
    for row in (row for rows in results.values() for row in rows):
        print(
            *(f"{k}: {v:.3g}" if isinstance(v, float) else f"{k}: {v}" for k, v in row.items()),
            sep="; ",
        )
    return {"card": device.description, "chosen": repr(device.tuning), **results}


if __name__ == "__main__":
    os.environ["CUPY_TF32"] = "0"  # or cuBLAS would not be FP32
    print(json.dumps(sweep(driver.open_device(None), import_module("cupy"), Sizes())))
