"""The passes of the linear models' solver on a GPU. Only vectors as long as w cross the bus."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusvm.backends.cuda.device import Device
from gpusvm.backends.cuda.points import THREADS, PlacedRows, warp_grid
from gpusvm.backends.cuda.tuning import WARP
from gpusvm.backends.cuda.values import bind_sum_rows, jobs_end_to_end
from gpusvm.core.arrays import Array, round_up
from gpusvm.core.data import Matrix
from gpusvm.core.loss import Loss

_LARGEST_MATRIX = 512
_ROWS_PER_PART = 256  # sums over rows are cut into parts, which are then added in order
_MOST_PARTS = 1024
_MOST_PARTIAL_SUMS = 1 << 24
_MOST_BLOCKS = 512


class CudaDesign:
    def __init__(self, device: Device, X: Matrix, bias: float) -> None:
        n, self.width = X.shape[0], X.shape[1] + 1
        self.device, self.points = (
            device,
            PlacedRows(device, X).prepare(np.zeros(X.shape[1]), np.float64),
        )
        self.forms_matrix = self.points.layout == "DENSE" and self.width <= _LARGEST_MATRIX
        longest = self.width**2 if self.forms_matrix else self.width
        n_parts = max(min(n // _ROWS_PER_PART, _MOST_PARTS, _MOST_PARTIAL_SUMS // longest), 1)
        self.blocks = min(-(-n // (4 * THREADS)), _MOST_BLOCKS)
        everyone = device.upload(np.arange(n, dtype=np.int32))
        self.values: dict[str, Any] = {
            **self.points._asdict(),
            **dict.fromkeys(("order", "rows", "changed"), everyone),
            "all_rows": device.upload(jobs_end_to_end([n], [0])),
            "jobs": device.upload(
                jobs_end_to_end([0] * n_parts, np.diff(np.arange(n_parts + 1) * n // n_parts))
            ),
            "vector": device.empty(self.width, np.float64),
            "parts": device.empty(n_parts * longest, np.float64),
            "total": device.empty(longest, np.float64),
            "sums": device.empty(self.blocks * THREADS // WARP * 4, np.float64),
            "n_parts": n_parts,
            "n_rows": n,
            "bias": bias,
            "exactly": False,
        }

    def residuals(self, targets: Array, costs: Array) -> "CudaResiduals":
        return CudaResiduals(self, targets, costs)

    def run_each(self, solve: Callable[[int], object], count: int) -> None:
        for problem in range(count):
            solve(problem)


class CudaResiduals:
    def __init__(self, design: CudaDesign, targets: Array, costs: Array) -> None:
        self._design, self._device, self.forms_matrix = design, design.device, design.forms_matrix
        zeros = dict.fromkeys(("z", "direction", "anchors"), np.zeros(len(targets)))
        given = {"targets": targets, "costs": costs, **zeros}
        self._values = {
            **design.values,
            **{name: self._device.upload(array) for name, array in given.items()},
            **{
                name: self._device.empty(len(targets), np.float64)
                for name in ("beta", "pull", "curvature")
            },
        }

    def head_start(self, loss: Loss, tol: float, max_passes: int) -> tuple[Array, int, bool]:
        return np.zeros(self._design.width), 0, False  # row-by-row methods leave a GPU idle

    def aim(self, direction: Array) -> None:
        self._project(direction, "direction")

    def slope(self, step: float, loss: Loss) -> tuple[float, float]:
        first, second, _, _ = self._respond(step, loss, moves=False)
        return first, second

    def advance(self, step: float, loss: Loss) -> tuple[Array, float, float]:
        _, _, total_loss, gap = self._respond(step, loss, moves=True)
        return self._sum_of_pulls(), total_loss, gap

    def anchor(self) -> None:
        values = self._values  # the next move writes beta afresh
        values["anchors"], values["beta"] = values["beta"], values["anchors"]

    def curvature_times(self, vector: Array) -> Array:
        self._project(vector, "pull")
        self._launch("weigh", -(-self._values["n_rows"] // THREADS))
        return self._sum_of_pulls()

    def curvature_matrix(self) -> Array:
        width, values = self._design.width, self._values
        threads = min(round_up(width, WARP), THREADS)
        self._device.launch("sum_outer_products", (width, values["n_parts"]), threads, values)
        return self._total(width * width).reshape(width, width)

    def _respond(self, step: float, loss: Loss, moves: bool) -> list[float]:
        self._launch("respond", self._design.blocks, step=step, loss=loss, moves=moves)
        return self._device.download(self._values["sums"]).reshape(-1, 4).sum(axis=0).tolist()

    def _project(self, vector: Array, into: str) -> None:
        values = self._values
        self._device.write(values["vector"], vector)
        renamed = {"jobs": values["all_rows"], "w": values["vector"], "f": values[into]}
        self._launch("project", warp_grid(values["n_rows"]), **renamed, adds=False)

    def _sum_of_pulls(self) -> Array:
        values = {**self._values, "delta": self._values["pull"], "w": self._values["parts"]}
        bind_sum_rows(self._device, self._design.points, values, values["n_parts"])()
        return self._total(self._design.width)

    def _total(self, size: int) -> Array:
        self._launch("add_parts", -(-size // THREADS), size=size)
        return self._device.download(self._values["total"], size)

    def _launch(self, kernel: str, blocks: int, **more: Any) -> None:
        variant = self._design.points.variant
        self._device.launch(kernel, (blocks, 1), THREADS, {**self._values, **more}, variant)
