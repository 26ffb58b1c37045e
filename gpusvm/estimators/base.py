"""What the kernel estimators share: parameters, the solver, fitted attributes and prediction."""

import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _num_samples, check_is_fitted

from gpusvm.backends.choice import backend_to_fit
from gpusvm.backends.memory import dense_if_cheap
from gpusvm.core import data
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import KINDS, PRECOMPUTED, Kernel
from gpusvm.estimators.inputs import on_host, read_rows, read_rows_and_targets, read_targets
from gpusvm.estimators.saving import Versioned
from gpusvm.solver.solve import Settings, Solver
from gpusvm.training.fit import Fit
from gpusvm.training.kernel_setup import NOT_FINITE, kernel_for
from gpusvm.training.prediction import Predictor

Constraints = dict[str, list[Any]]
KernelChoice = str | Callable[[Any, Any], Any]
POSITIVE_OR_INFINITE = [Interval(Real, 0.0, None, closed="right")]
FRACTION = [Interval(Real, 0.0, 1.0, closed="right")]


class KernelMachine(Versioned):
    _parameter_constraints: ClassVar[Constraints] = {
        "kernel": [StrOptions(set(KINDS)), callable],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0.0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "tol": [Interval(Real, 0.0, None, closed="neither")],
        "shrinking": ["boolean"],
        "cache_size": [StrOptions({"auto"}), Interval(Real, 0, None, closed="neither")],
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
    }

    _STALL = "float64 rounding allows no more progress: scale the data, lower C or raise tol."

    kernel: KernelChoice
    degree: int
    gamma: str | float
    coef0: float
    tol: float
    shrinking: bool
    cache_size: str | float
    verbose: bool | int
    max_iter: int
    device: str

    def _read_training_set(self, X: Any, y: Any, supervised: bool = True) -> tuple[Matrix, Any]:
        """The rows (or their kernel matrix), and the targets."""
        self._callable = (self.kernel, X) if callable(self.kernel) else None
        if self._callable:
            y = read_targets(self, X, y) if supervised else None
            return self._call_kernel(X), y
        if self.kernel == "precomputed" and sparse.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        if supervised:
            X, y = read_rows_and_targets(self, X, y)
        else:
            X = read_rows(self, X, reset=True)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(
                "Precomputed matrix must be a square matrix. "
                f"Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        return X, y

    def _call_kernel(self, X: Any) -> Array:
        assert self._callable is not None
        function, fitted_rows = self._callable
        values = on_host(function(X, fitted_rows))
        values = data.as_dense(values)
        values = check_array(values, dtype=[np.float64, np.float32], order="C", input_name="kernel")
        expected = (_num_samples(X), _num_samples(fitted_rows))
        if values.shape != expected:
            raise ValueError(
                f"The kernel function returned the shape {values.shape}, not {expected}."
            )
        return values

    def _make_solver(self, X: Matrix) -> tuple[Solver, str]:
        """The solver, and the name of its device."""
        cache_bytes = None if isinstance(self.cache_size, str) else int(self.cache_size * 2**20)
        X = dense_if_cheap(X, cache_bytes)
        name = "precomputed" if callable(self.kernel) else self.kernel
        kernel, value_bound = kernel_for(X, name, self.gamma, float(self.coef0), int(self.degree))
        X, is_table = data.Vocabulary(X).narrow(X), kernel.kind == PRECOMPUTED
        backend = backend_to_fit(X, self.device, 1 if is_table else X.shape[0], is_table)
        settings = Settings(
            tol=float(self.tol),
            max_steps=None if self.max_iter < 0 else int(self.max_iter),
            shrinking=bool(self.shrinking),
            verbose=bool(self.verbose),
            cache_bytes=cache_bytes,
        )
        matrix = backend.kernel_matrix(X, kernel, cache_bytes)
        entries_per_row = 1 if is_table else X.size // X.shape[0]
        return Solver(matrix, kernel, entries_per_row, settings, value_bound), backend.name

    def _train(self, X: Matrix, train: Callable[[Solver], Fit], sign: float = 1.0) -> Fit:
        """Run ``train`` on a solver for X, and set the fitted attributes that all models have."""
        solver, self.device_ = self._make_solver(X)
        fit, kernel = train(solver), solver.kernel
        del solver  # its cache goes before the support vectors are copied

        self.fit_status_ = self._judge_convergence(fit)
        self.support_, self.n_support_ = fit.support, fit.n_support
        vectors = np.empty((0, 0)) if kernel.kind == PRECOMPUTED else X[fit.support]
        form = _as_csr if sparse.issparse(X) else np.asarray
        self.support_vectors_ = form(vectors.astype(np.float64, copy=False))
        self.dual_coef_, self.intercept_ = form(sign * fit.dual_coef), sign * fit.intercepts
        self.kkt_gap_, self.dual_objective_ = float(fit.gaps.max()), float(fit.objectives.sum())
        self.shape_fit_, self._gamma = X.shape, kernel.gamma
        # Later changes to the parameters do not alter the model.
        self._fitted_kernel: tuple[Any, ...] = tuple(kernel)
        self._fitted_tol = float(self.tol)
        self._prepare_prediction()
        return fit

    def _judge_convergence(self, fit: Fit) -> int:
        """Raise if the fit overflowed, and warn if it stopped short. Returns ``fit_status_``."""
        if not all(np.isfinite(each).all() for each in (fit.gaps, fit.dual_coef, fit.intercepts)):
            raise ValueError(f"{NOT_FINITE} The solver's values overflow float64.")
        if 0 <= self.max_iter <= fit.steps.max():
            message = (
                f"Solver terminated early (max_iter={self.max_iter}).  Consider pre-processing "
                "your data with StandardScaler or MinMaxScaler."
            )
        elif fit.gaps.max() > 2 * self.tol and getattr(self, "C", 1) == np.inf:
            message = (
                "No hard margin was found, so C=inf has no solution on this data. Use a finite C."
            )
        elif fit.gaps.max() > 2 * self.tol:
            message = (
                f"Solver stopped at a KKT gap of {fit.gaps.max():.3g}, "
                f"short of tol={self.tol:g}. {self._STALL}"
            )
        else:
            return 0
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return 1

    def _terms(self, dual_coef: Array) -> tuple[Array, Array, Array]:
        """The nonzero coefficients as (vector, output, value)."""
        outputs, vectors = np.nonzero(dual_coef)
        return vectors, outputs, dual_coef[outputs, vectors]

    def _check_shapes(self, kernel: Kernel) -> None:
        """The compiled loops trust them, and a loaded model may be damaged."""
        n_vectors, n_classes = len(self.support_), max(len(self.n_support_), 2)
        is_table, width = kernel.kind == PRECOMPUTED, self.shape_fit_[1]
        expected = {
            "dual_coef_": (n_classes - 1, n_vectors),
            "intercept_": (n_classes * (n_classes - 1) // 2,),
            "support_vectors_": (0, 0) if is_table else (n_vectors, width),
        }
        wrong = [name for name, shape in expected.items() if getattr(self, name).shape != shape]
        if self.n_support_.sum() != n_vectors or self.n_support_.min() < 0:
            wrong.append("n_support_")
        if not self._callable and self.n_features_in_ != width:
            wrong.append("n_features_in_")
        if ((self.support_ < 0) | (self.support_ >= self.shape_fit_[0])).any():
            wrong.append("support_")
        if wrong:
            raise ValueError(f"The model is damaged: {wrong[0]} does not fit its other arrays.")

    def _prepare_prediction(self) -> None:
        kernel, vectors = Kernel(*self._fitted_kernel), self.support_vectors_
        self._check_shapes(kernel)
        vectors = vectors if sparse.issparse(vectors) else np.ascontiguousarray(vectors)
        if kernel.kind == PRECOMPUTED:
            picks = (np.ones(len(self.support_)), self.support_, np.arange(len(self.support_) + 1))
            vectors = sparse.csr_array(picks, (len(self.support_), self.shape_fit_[0]))
        terms = self._terms(data.as_dense(self.dual_coef_))
        expansion = Expansion(kernel, vectors, len(self.intercept_), *terms)
        self._predictor = Predictor(expansion, self.intercept_, self._fitted_tol)

    def _reduce_decisions(self, X: Any, reduce: Callable[[Array], Array]) -> Array:
        check_is_fitted(self)
        rows = self._call_kernel(X) if self._callable else read_rows(self, X)
        if sparse.issparse(rows) and not sparse.issparse(self.support_vectors_):
            raise ValueError(
                f"cannot use sparse input in {type(self).__name__!r} trained on dense data"
            )
        return self._predictor.apply(rows, self.device, reduce)

    @property
    def coef_(self) -> Matrix:
        """The weight of each feature, (outputs, features). Only for the linear kernel."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        weights = self._predictor.linear_weights
        return _as_csr(weights) if sparse.issparse(weights) else weights

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().__getstate__().items() if name != "_predictor"
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_fitted_kernel" in state:
            self._prepare_prediction()


def _as_csr(matrix: Matrix) -> Matrix:
    """In the sparse class that scikit-learn is set to return."""
    arrays = get_config().get("sparse_interface") == "sparray"
    return (sparse.csr_array if arrays else sparse.csr_matrix)(matrix)
