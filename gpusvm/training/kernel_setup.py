"""From the parameters and the data to the kernel that is used, and a solver for it."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpusvm.backends.choice import ALL_GPUS, backend_to_fit
from gpusvm.backends.protocol import KernelMatrix
from gpusvm.core import data
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import KINDS, LINEAR, POLY, PRODUCT, Kernel
from gpusvm.runtime.memory import dense_if_cheap
from gpusvm.solver.rounding import longest_sum
from gpusvm.solver.solve import Settings, Solver

NOT_FINITE = (
    "The dual coefficients or intercepts are not finite. The input data may contain large values "
    "and need to be preprocessed."
)
_LARGEST_VALUE = 1e150
_CANCELLATION = 1e5  # of gamma · |x|²; past it, distances from norms lose too many digits
_SPARSE_CANCELLATION = 1e7  # later, since differences cost sparse rows far more


class KernelParameters(NamedTuple):
    name: str
    gamma: str | float = "scale"  # or "auto"
    coef0: float = 0.0
    degree: int = 3

    def kernel(self, gamma: float = 0.0) -> Kernel:
        """Return the kernel with this gamma. Even with none, it states its properties."""
        return Kernel(KINDS[self.name], gamma, self.coef0, self.degree)


class Solvers:
    """Makes solvers on one data set. For more than one fit, they share kernel values."""

    def __init__(
        self,
        X: Matrix,
        device: str,
        cache_bytes: int | None,
        n_fits: int,
        is_precomputed: bool = False,
    ) -> None:
        X = dense_if_cheap(X, cache_bytes)
        self._X = data.Vocabulary(X).narrow(X)
        self._cache_bytes, self._shared = cache_bytes, n_fits > 1
        self._entries_per_row = 1 if is_precomputed else self._X.size // X.shape[0]
        self._longest_sum = 0 if is_precomputed else longest_sum(self._X)
        columns = n_fits * (1 if is_precomputed else X.shape[0])
        self.backend = backend_to_fit(self._X, device, columns, is_precomputed, may_stream=True)
        self._may_spread = device == ALL_GPUS and not is_precomputed
        # Rows that may be dealt out are not first sent whole to one GPU.
        self._measures = (
            data.Measures(X) if self._may_spread else self.backend.measures(X, cache_bytes)
        )
        self._matrix: KernelMatrix | None = None
        self._n_fits, self.device_name = n_fits, self.backend.name

    def kernel(
        self, parameters: KernelParameters, rows: Array | None = None
    ) -> tuple[Kernel, float]:
        return kernel_for(self._measures, parameters, rows)

    def solver(self, kernel: Kernel, value_bound: float, settings: Settings) -> Solver:
        if self._matrix is None or not self._shared:
            self._matrix = self._new_matrix(kernel)
        matrix = self._matrix.with_kernel(kernel) if self._shared else self._matrix
        about_rows = self._entries_per_row, settings, value_bound, self._longest_sum
        return Solver(matrix, kernel, *about_rows, self.backend.logistic_pass)

    def _new_matrix(self, kernel: Kernel) -> KernelMatrix:
        if self._may_spread:
            from gpusvm.cluster.gpus import on_all_gpus

            if spread := on_all_gpus(self._X, kernel, self._cache_bytes, self._n_fits):
                matrix, self.device_name = spread
                return matrix
        return self.backend.kernel_matrix(self._X, kernel, self._cache_bytes)


def make_solver(
    X: Matrix, parameters: KernelParameters, settings: Settings, device: str, n_fits: int = 1
) -> tuple[Solver, str]:
    """Return a solver and the name of its device.

    ``n_fits`` is how many models will be trained on these rows.
    """
    solvers = Solvers(X, device, settings.cache_bytes, n_fits, parameters.kernel().is_precomputed)
    return solvers.solver(*solvers.kernel(parameters), settings), solvers.device_name


def kernel_for(
    measures: data.Measures, parameters: KernelParameters, rows: Array | None = None
) -> tuple[Kernel, float]:
    """The kernel for training on these rows, and a bound on its values. Raises on overflow."""
    X, (_, gamma, coef0, degree), kernel = measures.X, parameters, parameters.kernel()
    if kernel.is_precomputed:
        return Kernel(kernel.kind, 0.0), data.peak(X.diagonal() if isinstance(X, np.ndarray) else X)
    if not (norm := measures.largest_norm) <= _LARGEST_VALUE**2:
        raise ValueError(f"{NOT_FINITE} Rows longer than {_LARGEST_VALUE:g} overflow float64.")
    check_signs(kernel, measures)
    if gamma == "scale":  # so that gamma times a distance between rows is of the order of 1
        by_squares = kernel.term == PRODUCT or not kernel.is_radial
        scatter = measures.variance(rows) if by_squares else measures.deviation(rows)
        gamma = 1 / (X.shape[1] * scatter) if scatter > _LARGEST_VALUE**-2 else 1.0
    elif gamma == "auto":
        gamma = 1 / X.shape[1]
    kernel = parameters.kernel(float(gamma))

    if kernel.is_radial and kernel.term == PRODUCT:  # other distances lose only what the data has
        limit = _SPARSE_CANCELLATION if issparse(X) else _CANCELLATION
        return kernel._replace(by_differences=kernel.gamma * norm > limit), 1.0
    if kernel.kind == POLY:
        base = kernel.gamma * norm + abs(coef0)
        if base > _LARGEST_VALUE ** (2 / max(degree, 1)):
            raise ValueError(f"{NOT_FINITE} {base:.3g} ** {degree} overflows float64.")
        return kernel, base**degree
    if kernel.formula != LINEAR:
        return kernel, 1.0
    return kernel, norm if kernel.term == PRODUCT else (norm * X.shape[1]) ** 0.5


def check_signs(kernel: Kernel, measures: data.Measures) -> None:
    if kernel.traits.nonnegative and measures.has_negatives:
        raise ValueError(
            f"Negative values in data passed to the {kernel.traits.name} kernel, which takes only "
            "features of zero or more. Scale them to [0, 1], clipping new rows, or use the "
            "laplacian kernel."
        )
