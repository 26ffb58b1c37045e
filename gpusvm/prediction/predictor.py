"""Decision values of a fitted model: on which device, and in what chunks."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from gpusvm.backends.choice import backend_for
from gpusvm.core.arrays import Array
from gpusvm.core.data import DeviceArray, Matrix, Measures, Vocabulary, as_dense, float_type
from gpusvm.core.expansion import Expansion, linear_expansion
from gpusvm.core.library import NUMPY
from gpusvm.core.readout import PLAIN, WINNERS, Reading, Readout, joined, read_on_host
from gpusvm.prediction.accuracy import AccurateEvaluator
from gpusvm.runtime.memory import dense_if_cheap, require_room
from gpusvm.training.kernel_setup import check_signs

_ELEMENTS_PER_CHUNK = 1 << 22
_ELEMENTS_IN_CACHE = 1 << 18
_NARROW = 4096  # features


def column_pickers(support: Array, n_columns: int) -> Matrix:
    """The vectors of a model on a precomputed kernel: rows of the identity."""
    picks = (np.ones(len(support)), support, np.arange(len(support) + 1))
    return sparse.csr_array(picks, (len(support), n_columns))


def finite_result(reading: Reading) -> Array:
    """A value that has overflowed must not become a label."""
    if np.count_nonzero(np.isnan(reading.squared_errors)):
        row = int(np.isnan(reading.squared_errors).argmax()) + 1
        raise ValueError(
            f"The decision values overflow float64, first in row {row}. Scale the data."
        )
    return reading.result


class Predictor:
    """Keeps a model prepared for each device that has evaluated it.

    With a precomputed kernel, the expansion's vectors are ``column_pickers``.
    """

    def __init__(self, expansion: Expansion, intercepts: Array, tol: float) -> None:
        self._given, self._tol = replace(expansion, intercepts=intercepts), tol
        self._is_linear = expansion.kernel.is_linear or expansion.kernel.is_precomputed
        self._evaluators: dict[tuple[str, type], AccurateEvaluator] = {}

    @cached_property
    def linear_weights(self) -> Matrix:
        """The (outputs, features) weights of a model with the linear kernel: the sum of its
        vectors.
        """
        weights = self._given.summed_vectors()
        (weights.data if sparse.issparse(weights) else weights).flags.writeable = False
        return weights

    @cached_property
    def _prepared(self) -> tuple[Vocabulary, Expansion]:
        model = self._given
        if model.kernel.is_precomputed:
            return Vocabulary(np.empty((0, 0))), model
        vectors, (count, width) = model.vectors, model.vectors.shape
        if width <= _NARROW or 4 * vectors.size >= count * width:  # else X would be made dense too
            vectors = dense_if_cheap(vectors)
        vocabulary = Vocabulary(vectors, model.kernel.norm_power)
        return vocabulary, replace(model, vectors=vocabulary.narrow(vectors))

    @cached_property
    def _weights_by_feature(self) -> Matrix:
        weights = self._prepared[1].summed_vectors().T
        if not sparse.issparse(weights):
            return weights
        few_outputs = weights.shape[1] <= 64 or 8 * weights.nnz >= np.prod(weights.shape)
        return weights.toarray(order="C") if few_outputs else weights.tocsr()

    def apply(self, X: Matrix, device: str, readout: Readout = PLAIN) -> Array:
        """The readout of the rows' decision values. Raises if they overflow.

        It is a NumPy array, unless a GPU could leave it in the readout's library.
        """
        vocabulary, model = self._prepared
        check_signs(model.kernel, Measures(X))
        is_sparse = sparse.issparse(model.vectors) and not model.kernel.is_precomputed
        if isinstance(X, DeviceArray) and is_sparse:
            X = X.to_host()
        if readout.library is not NUMPY and not isinstance(X, DeviceArray):
            readout = readout._replace(library=NUMPY)
        n_results = X.shape[0] * (readout.n_classes or model.n_outputs)
        if readout.kind != WINNERS:  # the parts, and then the whole
            require_room(16 * n_results, "The prediction", "Pass fewer rows at a time.")
        evaluator = self._evaluator(X, device)
        copied_width = X.shape[1] // (
            1 if sparse.issparse(X) != is_sparse or self._is_linear else 16
        )
        width = max(readout.n_classes or 1, 0 if is_sparse and sparse.issparse(X) else copied_width)
        chunk, parts = max(_ELEMENTS_PER_CHUNK // width, 1), []
        if evaluator is None:
            chunk = min(chunk, max(_ELEMENTS_IN_CACHE // model.n_outputs, 1))
        for start in range(0, X.shape[0], chunk):
            rows = X[start : start + chunk] if chunk < X.shape[0] else X
            if is_sparse:
                rows = vocabulary.narrow(sparse.csr_array(rows, dtype=float_type(rows.dtype)))
            elif sparse.issparse(rows):
                rows = rows.toarray()
            parts.append((evaluator.read if evaluator else self._read_linear)(rows, readout))
        return finite_result(joined(parts, readout.library))

    def _read_linear(self, X: Matrix, readout: Readout) -> Reading:
        with np.errstate(over="ignore", invalid="ignore"):
            values = as_dense(X @ self._weights_by_feature) if self._given.vectors.shape[0] else 0.0
        shape = X.shape[0], self._given.n_outputs
        return read_on_host(readout, np.add(values, self._given.offsets(), out=np.empty(shape)))

    def _evaluator(self, X: Matrix, device: str) -> AccurateEvaluator | None:
        """Return the evaluator for X's device.

        A constant model needs none, and nor does a linear one, for which a GPU would only wait for
        the bus.
        """
        model = self._prepared[1]
        if not model.vectors.shape[0] or (self._is_linear and not isinstance(X, DeviceArray)):
            return None
        backend = backend_for(X, device, model.vectors.shape[0], insist=False)
        if (key := (backend.name, type(backend))) not in self._evaluators:
            tol = 0.0 if self._is_linear else self._tol
            if self._is_linear:
                model = linear_expansion(as_dense(self._weights_by_feature).T, model.intercepts)
            self._evaluators[key] = AccurateEvaluator(backend, model, tol)
        return self._evaluators[key]
