"""Whole kernel matrices on the host, for the models that need them."""

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel
from gpusvm.prediction.predictor import Predictor
from gpusvm.runtime.memory import require_room

VALUES_PER_CHUNK = 1 << 20


def check_room(n_matrices: int, n_rows: int, cure: str) -> None:
    require_room(
        8 * n_matrices * n_rows**2, f"A fit on whole kernel matrices of {n_rows:,} rows", cure
    )


def gram_matrix(kernel: Kernel, X: Matrix, device: str) -> Array:
    """K(X, X) in float64, as the prediction of a model with one output for each row."""
    n = X.shape[0]
    each = np.arange(n)
    identity = Expansion(kernel, X.astype(np.float64, copy=False), n, each, each, np.ones(n))
    predictor, gram = Predictor(identity, np.zeros(n), tol=0.0), np.empty((n, n))
    chunk = max(VALUES_PER_CHUNK // n, 1)
    for start in range(0, n, chunk):
        gram[start : start + chunk] = predictor.apply(X[start : start + chunk], device)
    return gram
