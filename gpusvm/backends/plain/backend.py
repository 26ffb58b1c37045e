"""The NumPy backend's entry points. What it would be slow at goes to the compiled loops."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.sparse import csr_array, issparse

from gpusvm.backends import reference
from gpusvm.backends.plain.linear import LARGEST_MATRIX, PlainDesign
from gpusvm.backends.plain.matrix import PlainMatrix
from gpusvm.backends.plain.values import Points, blocks, by_products
from gpusvm.backends.protocol import Backend, Design, Evaluator, KernelMatrix, ShardMatrix
from gpusvm.core.arrays import Precision
from gpusvm.core.data import Matrix, Measures
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel
from gpusvm.core.readout import Reading, Readout, joined, read_on_host
from gpusvm.runtime import warm_up
from gpusvm.runtime.memory import ALWAYS_THERE, host_shortfall

_MOST_DENSE_ENTRIES = 1 << 22  # of sparse rows, under a kernel that needs them dense
_ENTRIES_AT_ONCE = 1 << 18  # of the rows to predict, or of their values


class PlainBackend:
    name, breadth = "cpu", 1
    logistic_pass = staticmethod(reference.logistic_pass)
    shortfall = staticmethod(host_shortfall)

    def __init__(self, compiled: Callable[[], Backend]) -> None:
        self._compiled = compiled

    def measures(self, X: Matrix, cache_bytes: int | None) -> Measures:
        return Measures(X)

    def kernel_matrix(self, X: Matrix, kernel: Kernel, cache_bytes: int | None) -> KernelMatrix:
        first = cache(lambda: self._compiled().kernel_matrix(X, kernel, cache_bytes))
        if not _serves(X, kernel) or (cache_bytes or ALWAYS_THERE) < ALWAYS_THERE:
            return first()
        return PlainMatrix(
            X, kernel, lambda own: first() if own is kernel else first().with_kernel(own)
        )

    def shard_matrix(self, X: Matrix, kernel: Kernel, cache_bytes: int | None) -> ShardMatrix:
        return self._compiled().shard_matrix(X, kernel, cache_bytes)

    def evaluator(self, expansion: Expansion, precision: Precision) -> Evaluator:
        if _serves(expansion.vectors, expansion.kernel):
            return PlainEvaluator(expansion)
        return self._compiled().evaluator(expansion, precision)

    def linear_design(self, X: Matrix, bias: float) -> Design:
        if X.shape[1] > LARGEST_MATRIX:
            return self._compiled().linear_design(X, bias)
        return PlainDesign(X, bias)


def _serves(X: Matrix, kernel: Kernel) -> bool:
    return not issparse(X) or by_products(kernel) or np.prod(X.shape) <= _MOST_DENSE_ENTRIES


class PlainEvaluator(Evaluator):
    """Always in float64."""

    def __init__(self, model: Expansion) -> None:
        self._model, self._origin = model, model.kernel.origin(model.vectors)
        self._vectors = Points(model.kernel, model.vectors, self._origin, np.float64)
        places, shape = (
            (model.term_outputs, model.term_vectors),
            (model.n_outputs, model.vectors.shape[0]),
        )
        self._weights = csr_array((model.term_weights, places), shape)

    def read(self, X: Matrix, readout: Readout) -> Reading:
        widest = max(X.size // X.shape[0], self._model.n_outputs, readout.n_classes**2)
        step = max(_ENTRIES_AT_ONCE // widest, 1)
        with warm_up.in_numpy():
            return joined(
                [self._read(X[top : top + step], readout) for top in range(0, X.shape[0], step)]
            )

    def _read(self, X: Matrix, readout: Readout) -> Reading:
        model, rows = self._model, np.arange(X.shape[0])
        points, values = (
            Points(model.kernel, X, self._origin, np.float64),
            np.empty((len(rows), model.n_outputs)),
        )
        everyone = np.arange(model.vectors.shape[0])
        for some, block in blocks(model.kernel, points, rows, self._vectors, everyone):
            values[some] = (self._weights @ block.T).T + model.offsets()
        return read_on_host(readout, values)
