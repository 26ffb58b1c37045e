"""From the kernel's parameters and the data to the kernel that is used."""

import numpy as np
from scipy.sparse import issparse

from gpusvm.core import data
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import KINDS, LINEAR, POLY, PRECOMPUTED, RBF, Kernel

NOT_FINITE = (
    "The dual coefficients or intercepts are not finite. The input data may contain large values "
    "and need to be preprocessed."
)
_LARGEST_VALUE = 1e150
_CANCELLATION = 1e5  # of gamma · |x|²; past it, distances from norms lose too many digits


def kernel_for(
    X: Matrix, name: str, gamma: str | float, coef0: float, degree: int
) -> tuple[Kernel, float]:
    """The kernel, and a bound on its values over X. Raises if they would overflow."""
    kind = KINDS[name]
    if kind == PRECOMPUTED:
        return Kernel(kind, 0.0), data.peak(X.diagonal() if isinstance(X, np.ndarray) else X)
    if (peak := data.peak(X)) > _LARGEST_VALUE:
        raise ValueError(f"{NOT_FINITE} Squares of values near {peak:.0e} overflow float64.")
    if gamma == "scale":
        variance = data.variance(X)
        gamma = 1 / (X.shape[1] * variance) if variance > _LARGEST_VALUE**-2 else 1.0
    elif gamma == "auto":
        gamma = 1 / X.shape[1]
    kernel, norm_bound = Kernel(kind, float(gamma), coef0, degree), X.shape[1] * peak**2

    if kind == RBF and kernel.gamma * norm_bound > _CANCELLATION and not issparse(X):
        cancels = kernel.gamma * data.largest_norm(X) > _CANCELLATION
        return kernel._replace(by_differences=cancels), 1.0
    if kind == POLY:
        base = kernel.gamma * data.largest_norm(X) + abs(coef0)
        if base > _LARGEST_VALUE ** (2 / max(degree, 1)):
            raise ValueError(f"{NOT_FINITE} {base:.3g} ** {degree} overflows float64.")
        return kernel, base**degree
    return kernel, norm_bound if kind == LINEAR else 1.0
