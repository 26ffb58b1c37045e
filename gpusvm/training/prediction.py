"""Decision values of a fitted model: on which device, in which precision, in what chunks."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from gpusvm.backends.choice import backend_for
from gpusvm.backends.memory import dense_if_cheap
from gpusvm.backends.protocol import Backend
from gpusvm.core.arrays import Array, spread
from gpusvm.core.data import (
    DeviceArray,
    Matrix,
    Vocabulary,
    as_dense,
    squared_norms,
)
from gpusvm.core.expansion import Expansion, linear_expansion
from gpusvm.core.kernel import LINEAR, PRECOMPUTED, RBF, TANIMOTO
from gpusvm.solver.precision import ERROR_SAFETY, float32_suits

_ELEMENTS_PER_CHUNK = 1 << 22
_ELEMENTS_IN_CACHE = 1 << 18
_SMALL_VECTORS, _SMALL_ENTRIES = 1024, 1 << 17  # a model within both is evaluated in float64
_PROBES = 64
_NARROW = 4096  # features
_LENGTH_ROUNDING = 1.001

Evaluator = Callable[[Matrix], Array]


def column_pickers(support: Array, n_columns: int) -> Matrix:
    """The vectors of a model on a precomputed kernel: rows of the identity."""
    picks = (np.ones(len(support)), support, np.arange(len(support) + 1))
    return sparse.csr_array(picks, (len(support), n_columns))


class Predictor:
    """Keeps a model prepared for each device that has evaluated it.

    With a precomputed kernel, the expansion's vectors are ``column_pickers``.
    """

    def __init__(self, expansion: Expansion, intercepts: Array, tol: float) -> None:
        self._given, self._intercepts, self._tol = expansion, intercepts, tol
        self._is_linear = expansion.kernel.kind in (LINEAR, PRECOMPUTED)
        self._evaluators: dict[str, Evaluator] = {}

    @cached_property
    def linear_weights(self) -> Matrix:
        """(outputs, features): the model of a linear kernel, with its vectors summed."""
        weights = self._given.summed_vectors()
        (weights.data if sparse.issparse(weights) else weights).flags.writeable = False
        return weights

    @cached_property
    def _prepared(self) -> tuple[Vocabulary, Expansion]:
        model = self._given
        if model.kernel.kind == PRECOMPUTED:
            return Vocabulary(np.empty((0, 0))), model
        vectors, (count, width) = model.vectors, model.vectors.shape
        if width <= _NARROW or 4 * vectors.size >= count * width:  # else X would be made dense too
            vectors = dense_if_cheap(vectors)
        vocabulary = Vocabulary(vectors)
        return vocabulary, replace(model, vectors=vocabulary.narrow(vectors))

    @cached_property
    def _weights_by_feature(self) -> Matrix:
        weights = self._prepared[1].summed_vectors().T
        if not sparse.issparse(weights):
            return weights
        few_outputs = weights.shape[1] <= 64 or 8 * weights.nnz >= np.prod(weights.shape)
        return weights.toarray(order="C") if few_outputs else weights.tocsr()

    def apply(self, X: Matrix, device: str, reduce: Callable[[Array], Array]) -> Array:
        """``reduce`` applied to the (rows, outputs) decision values, a chunk of rows at a time."""
        vocabulary, model = self._prepared
        listed = sparse.issparse(model.vectors) and model.kernel.kind != PRECOMPUTED
        if isinstance(X, DeviceArray) and listed:
            X = X.to_host()
        evaluate = self._evaluator(X, device)
        copied_width = X.shape[1] // (1 if sparse.issparse(X) != listed or self._is_linear else 16)
        width = max(model.n_outputs, 0 if listed and sparse.issparse(X) else copied_width)
        chunk, parts = max(_ELEMENTS_PER_CHUNK // width, 1), []
        few = max(_ELEMENTS_IN_CACHE // model.n_outputs, 1)
        for start in range(0, X.shape[0], chunk):
            rows = X[start : start + chunk] if chunk < X.shape[0] else X
            if listed:
                rows = vocabulary.narrow(sparse.csr_array(rows))
            elif sparse.issparse(rows):
                rows = rows.toarray()
            values = evaluate(rows)
            for first in range(0, len(values), few):
                parts.append(reduce(values[first : first + few] + self._intercepts))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _evaluator(self, X: Matrix, device: str) -> Evaluator:
        model = self._prepared[1]
        if model.vectors.shape[0] == 0:
            return lambda rows: np.zeros((rows.shape[0], model.n_outputs))
        if self._is_linear and not isinstance(X, DeviceArray):  # a GPU would wait for the bus
            return lambda rows: as_dense(rows @ self._weights_by_feature)
        backend = backend_for(X, device, model.vectors.shape[0], insist=False)
        if backend.name not in self._evaluators:
            self._evaluators[backend.name] = self._accurate_evaluator(backend, model)
        return self._evaluators[backend.name]

    def _accurate_evaluator(self, backend: Backend, model: Expansion) -> Evaluator:
        """In float32 if that is well within ``tol`` on the model's own vectors.

        No input can make the error large for a kernel that fades with distance. For the others,
        rows longer than any vector stay in float64.
        """
        if self._is_linear:
            model = linear_expansion(as_dense(self._weights_by_feature).T)
        exact, vectors = backend.evaluator(model, np.float64), model.vectors
        small = vectors.shape[0] <= _SMALL_VECTORS and vectors.size <= _SMALL_ENTRIES
        if small or not self._tol or self._is_linear:
            return exact
        if sparse.issparse(vectors):
            norms = squared_norms(vectors)
        else:
            origin = model.kernel.origin(vectors)
            norms = np.concatenate(
                [squared_norms(part - origin) for part in np.array_split(vectors, 64)]
            )
        if not float32_suits(model.kernel, float(norms.max())):
            return exact
        fast = backend.evaluator(model, np.float32)
        probes = vectors[np.append(spread(len(norms), _PROBES - 8), np.argsort(norms)[-8:])]
        error = np.abs(fast(probes) - exact(probes)).max()
        if not ERROR_SAFETY * error <= self._tol:
            return exact
        fades = model.kernel.kind in (RBF, TANIMOTO)
        return fast if fades else partial(_by_length, fast, exact, float(norms.max()))


def _by_length(fast: Evaluator, exact: Evaluator, longest: float, X: Matrix) -> Array:
    if isinstance(X, DeviceArray):
        return exact(X)
    with np.errstate(over="ignore"):  # the input's own precision is enough, and faster
        norms = squared_norms(X) if sparse.issparse(X) else np.einsum("ij,ij->i", X, X)
    long_rows = np.flatnonzero(norms > _LENGTH_ROUNDING * longest)
    values = fast(X)
    if len(long_rows):
        values[long_rows] = exact(X[long_rows])
    return values
