"""What the kernel estimators share: parameters, input checks, the solver and prediction."""

import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, InvalidParameterError, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from gpusvm.backends.choice import choose_backend, is_device_name
from gpusvm.core.arrays import Array
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import KINDS, POLY, Kernel
from gpusvm.solver.solve import Settings, Solver
from gpusvm.training.prediction import Predictor

# Of the pickled state, which holds only parameters, fitted arrays and plain values.
FORMAT_VERSION = 1
INPUT_FORM: dict[str, Any] = {"dtype": [np.float64, np.float32], "order": "C"}

_LARGEST_VALUE = 1e150
_NOT_FINITE = (
    "The dual coefficients or intercepts are not finite. The input data may contain large values "
    "and need to be preprocessed."
)


class KernelMachine(BaseEstimator):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "kernel": [StrOptions(set(KINDS))],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0.0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "tol": [Interval(Real, 0.0, None, closed="neither")],
        "shrinking": ["boolean"],
        "cache_size": [StrOptions({"auto"}), Interval(Real, 0, None, closed="neither")],
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "device": [str],
    }

    kernel: str
    degree: int
    gamma: str | float
    coef0: float
    tol: float
    shrinking: bool
    cache_size: str | float
    verbose: bool | int
    max_iter: int
    device: str

    support_vectors_: Array
    dual_coef_: Array
    intercept_: Array

    def _terms(self) -> tuple[Array, Array, Array]:
        """The nonzero entries of ``dual_coef_`` as (vector, output, value)."""
        raise NotImplementedError

    def _validate_params(self) -> None:
        super()._validate_params()
        if not is_device_name(self.device):
            raise InvalidParameterError(
                f"The 'device' parameter of {type(self).__name__} must be 'auto', 'cpu', 'cuda' "
                f"or 'cuda:N'. Got {self.device!r} instead."
            )

    def _make_kernel(self, X: Array) -> Kernel:
        peak = max(float(X.max()), -float(X.min()))
        if peak > _LARGEST_VALUE:
            raise ValueError(
                f"{_NOT_FINITE} The squares of values near {peak:.0e} overflow float64."
            )
        gamma = self.gamma
        if gamma == "scale":
            variance = _variance(X)
            gamma = 1 / (X.shape[1] * variance) if variance != 0 else 1.0
        elif gamma == "auto":
            gamma = 1 / X.shape[1]
        kernel = Kernel(KINDS[self.kernel], float(gamma), float(self.coef0), int(self.degree))
        if kernel.kind == POLY:
            base = kernel.gamma * np.einsum("ij,ij->i", X, X, dtype=float).max() + abs(kernel.coef0)
            if base > _LARGEST_VALUE ** min(2 / max(kernel.degree, 1), 2):
                raise ValueError(
                    f"{_NOT_FINITE} {base:.3g} to the power {kernel.degree} overflows float64."
                )
        return kernel

    def _make_solver(self, X: Array, kernel: Kernel) -> tuple[Solver, str]:
        backend = choose_backend(self.device, len(X) ** 2, X.shape[1])
        cache_bytes = None if isinstance(self.cache_size, str) else int(self.cache_size * 2**20)
        max_steps = None if self.max_iter < 0 else int(self.max_iter)
        settings = Settings(float(self.tol), max_steps, bool(self.shrinking))
        matrix = backend.kernel_matrix(X, kernel, cache_bytes)
        return Solver(matrix, kernel, X.shape[1], settings), backend.name

    def _judge_convergence(self, steps: Array, gaps: Array, *coefficients: Array) -> int:
        """Raise if the fit overflowed, and warn if it stopped short. Returns ``fit_status_``."""
        if not all(np.isfinite(each).all() for each in (gaps, *coefficients)):
            raise ValueError(f"{_NOT_FINITE} The solver's values overflow float64.")
        if 0 <= self.max_iter <= steps.max():
            message = (
                f"Solver terminated early (max_iter={self.max_iter}).  Consider pre-processing "
                "your data with StandardScaler or MinMaxScaler."
            )
        elif gaps.max() > 2 * self.tol:
            message = (
                f"Solver stopped at a KKT gap of {gaps.max():.3g}: float64 rounding keeps it from "
                f"reaching tol={self.tol:g}. Scale the data, lower C or raise tol."
            )
        else:
            return 0
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return 1

    def _store_kernel(self, kernel: Kernel) -> None:
        """The last step of a fit. Later changes to the parameters do not alter the model."""
        self._gamma = kernel.gamma
        self._fitted_kernel: tuple[Any, ...] = tuple(kernel)
        self._fitted_tol = float(self.tol)
        self._prepare_prediction()

    def _prepare_prediction(self) -> None:
        kernel, vectors = Kernel(*self._fitted_kernel), np.ascontiguousarray(self.support_vectors_)
        expansion = Expansion(kernel, vectors, len(self.intercept_), *self._terms())
        self._predictor = Predictor(expansion, self.intercept_, self._fitted_tol)

    def _reduce_decisions(self, X: ArrayLike, reduce: Callable[[Array], Array]) -> Array:
        check_is_fitted(self)
        rows = validate_data(self, X, reset=False, **INPUT_FORM)
        return self._predictor.apply(rows, self.device, reduce)

    @property
    def coef_(self) -> Array:
        """The weight of each feature, (outputs, features). Only for the linear kernel."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        return self._predictor.linear_weights

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_format_version": FORMAT_VERSION}
        state.pop("_predictor", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(f"This model has format {version}, from a later gpusvm. Upgrade it.")
        super().__setstate__(state)
        if "_fitted_kernel" in state:
            self._prepare_prediction()


def _variance(X: Array) -> float:
    """X.var() in float64, with no copy of X."""
    mean, flat, total = X.mean(dtype=np.float64), X.ravel(), 0.0
    for start in range(0, len(flat), 1 << 15):
        deviation = np.subtract(flat[start : start + (1 << 15)], mean, dtype=np.float64)
        total += np.square(deviation, out=deviation).sum()
    return float(total / len(flat))


def sample_weights(sample_weight: ArrayLike | None, X: Array) -> Array:
    """One weight a row. Negative weights count as zero, as in scikit-learn."""
    if sample_weight is None:
        return np.ones(len(X))
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape != (len(X),):
        raise ValueError(
            f"sample_weight and X have incompatible shapes: {weights.shape!r} vs {X.shape!r}"
        )
    if not np.isfinite(weights).all():
        raise ValueError("Input sample_weight contains NaN or infinity.")
    if not (weights > 0).any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    return np.maximum(weights, 0.0)
