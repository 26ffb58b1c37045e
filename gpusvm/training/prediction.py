"""Decision values of a fitted model: on which device, in which precision, in what chunks."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from gpusvm.backends.choice import choose_backend, open_or_fall_back
from gpusvm.backends.protocol import Backend
from gpusvm.core.arrays import Array, spread
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import LINEAR, RBF
from gpusvm.solver.precision import ERROR_SAFETY, float32_suits

_VALUES_PER_CHUNK = 1 << 22
_SMALL_MODEL = 1024  # vectors; such a model is evaluated in float64
_PROBES = 64

Evaluator = Callable[[Array], Array]


class Predictor:
    """Keeps a model prepared for each device that has evaluated it."""

    def __init__(self, expansion: Expansion, intercepts: Array, tol: float) -> None:
        self._expansion, self._intercepts, self._tol = expansion, intercepts, tol
        self._evaluators: dict[str, Evaluator] = {}

    @cached_property
    def linear_weights(self) -> Array:
        """(outputs, features): the model of a linear kernel, with its vectors summed."""
        model = self._expansion
        places = (model.term_outputs, model.term_vectors)
        shape = (model.n_outputs, len(model.vectors))
        weights = csr_array((model.term_weights, places), shape) @ model.vectors
        weights.flags.writeable = False
        return weights

    def apply(self, X: Array, device: str, reduce: Callable[[Array], Array]) -> Array:
        """``reduce`` applied to the (rows, outputs) decision values, a chunk of rows at a time."""
        evaluate = self._evaluator(device, len(X))
        chunk = max(_VALUES_PER_CHUNK // max(self._expansion.n_outputs, X.shape[1] // 16), 1)
        starts = range(0, len(X), chunk)
        parts = [reduce(evaluate(X[a : a + chunk]) + self._intercepts) for a in starts]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _evaluator(self, device: str, n_rows: int) -> Evaluator:
        n_vectors, n_features = self._expansion.vectors.shape
        if self._expansion.kernel.kind == LINEAR:
            return lambda X: X @ self.linear_weights.T
        if n_vectors == 0:
            return lambda X: np.zeros((len(X), self._expansion.n_outputs))
        if device == "auto":
            backend = choose_backend(device, n_rows * n_vectors, n_features)
        else:  # a model must predict wherever it is loaded
            backend = open_or_fall_back(device)
        if backend.name not in self._evaluators:
            self._evaluators[backend.name] = self._accurate_evaluator(backend)
        return self._evaluators[backend.name]

    def _accurate_evaluator(self, backend: Backend) -> Evaluator:
        """In float32 if that is well within ``tol`` on the model's own vectors.

        Only RBF values qualify: they fade with distance, so no input can make their error large.
        """
        model = self._expansion
        exact = backend.evaluator(model, np.float64)
        if model.kernel.kind != RBF or len(model.vectors) <= _SMALL_MODEL:
            return exact
        origin = model.kernel.origin(model.vectors)
        norms = np.concatenate(
            [np.square(part - origin).sum(axis=1) for part in np.array_split(model.vectors, 64)]
        )
        if not float32_suits(model.kernel, float(norms.max())):
            return exact
        fast = backend.evaluator(model, np.float32)
        probes = model.vectors[np.argsort(norms)[[*spread(len(norms), _PROBES - 8), *range(-8, 0)]]]
        error = np.abs(fast(probes) - exact(probes)).max()
        return fast if ERROR_SAFETY * error <= self._tol else exact
