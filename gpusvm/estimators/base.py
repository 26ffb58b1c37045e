"""What the kernel estimators share: parameters, the solver, fitted attributes and prediction."""

import os
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import chain
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import OutlierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _num_samples, check_is_fitted

from gpusvm.core import data
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import KINDS, PRECOMPUTED, Kernel
from gpusvm.estimators.history import EvalSet, Recorder, checkpoints
from gpusvm.estimators.identity import identity_of
from gpusvm.estimators.inputs import (
    fitting,
    on_host,
    read_rows,
    read_rows_and_targets,
    read_targets,
    read_weights,
)
from gpusvm.estimators.saving import Versioned
from gpusvm.io.checkpoint import Checkpoint
from gpusvm.io.files import FileName
from gpusvm.solver.solve import Settings, Solver
from gpusvm.training.fit import Fit, terms_of
from gpusvm.training.jobs import Job, drafts, train
from gpusvm.training.kernel_setup import KernelParameters, make_solver
from gpusvm.training.prediction import Predictor, column_pickers

Constraints = dict[str, list[Any]]
KernelChoice = str | Callable[[Any, Any], Any]
POSITIVE_OR_INFINITE = [Interval(Real, 0.0, None, closed="right")]
FRACTION = [Interval(Real, 0.0, 1.0, closed="right")]


class Decisions(NamedTuple):
    """Stands for rows whose decision values, (rows, outputs), are already known."""

    values: Array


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
        "warm_start": ["boolean"],
        "history": ["boolean"],
        "checkpoint": [str, os.PathLike, None],
    }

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
    # Defaults, for the models that lack these parameters.
    warm_start: bool = False
    history: bool = False
    checkpoint: FileName | None = None

    def _read_training_set(self, X: Any, y: Any) -> tuple[Matrix, Any]:
        """The rows (or their kernel matrix), and the targets."""
        self._callable = (self.kernel, X) if callable(self.kernel) else None
        supervised, several = not isinstance(self, OutlierMixin), isinstance(self, RegressorMixin)
        if self._callable:
            y = read_targets(self, X, y, several) if supervised else None
            return self._call_kernel(X), y
        if self.kernel == "precomputed" and sparse.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        if supervised:
            X, y = read_rows_and_targets(self, X, y, several)
        else:
            X, y = read_rows(self, X, reset=True), None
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

    def _job(self, targets: Any, sample_weight: Any, shape: tuple[int, int]) -> Job:
        """The training of this model on rows of this shape. Raises if there can be no model."""
        raise NotImplementedError

    def _kernel_parameters(self) -> KernelParameters:
        name = "precomputed" if callable(self.kernel) else self.kernel
        return KernelParameters(name, self.gamma, float(self.coef0), int(self.degree))

    def _settings(self) -> Settings:
        return Settings(
            tol=float(self.tol),
            max_steps=None if self.max_iter < 0 else int(self.max_iter),
            shrinking=bool(self.shrinking),
            verbose=bool(self.verbose),
            cache_bytes=None if isinstance(self.cache_size, str) else int(self.cache_size * 2**20),
        )

    def _fit(self, X: Any, y: Any, sample_weight: Any, eval_set: EvalSet = None) -> Self:
        with fitting(self), self._training_set(X, y, sample_weight) as (rows, targets, weights):
            start = self._last_fit() if self.warm_start and hasattr(self, "support_") else None
            recorder = Recorder(self, X, y, eval_set)
            job = self._job(targets, weights, rows.shape)
            n_targets = targets.shape[1] if np.ndim(targets) == 2 else 1
            with self._open_checkpoint(rows, targets, weights) as keeper:
                settings = replace(self._settings(), keeper=keeper)
                solver, device = self._make_solver(rows, settings, n_targets)
                fit, kernel = train(solver, job, start), solver.kernel
            self._judge(fit)
            if self.history:
                for point in chain(drafts(solver, job, start, checkpoints(), fit), [fit]):
                    self._adopt(point, kernel, rows.shape, device)
                    self._keep_vectors(rows, point.support)
                    recorder.record(point.steps.max(), point.objectives.sum(), point.gaps.max())
            del solver  # its cache goes before the support vectors are copied
            self._adopt(fit, kernel, rows.shape, device)
            self._keep_vectors(rows, fit.support)
        return self

    def _training_set(self, X: Any, y: Any, sample_weight: Any) -> AbstractContextManager[Any]:
        """The rows, targets and weights, for as long as the fit lasts."""
        return nullcontext((*self._read_training_set(X, y), sample_weight))

    def _make_solver(self, rows: Matrix, settings: Settings, n_fits: int) -> tuple[Solver, str]:
        """With the name of its device."""
        parameters = self._kernel_parameters()
        solver, backend = make_solver(rows, parameters, settings, self.device, n_fits)
        return solver, backend.name

    def _open_checkpoint(
        self, rows: Matrix, targets: Any, sample_weight: Any
    ) -> Checkpoint | nullcontext[None]:
        if self.checkpoint is None:
            return nullcontext()
        X = tuple(map(int, rows.shape)), self._contents(rows)
        weights = read_weights(sample_weight, rows.shape)
        return Checkpoint(self.checkpoint, identity_of(self.get_params(False), X, targets, weights))

    def _contents(self, rows: Matrix) -> Any:
        """What stands for the rows in a checkpoint's digest."""
        return data.row_checksums(rows.to_host() if isinstance(rows, data.DeviceArray) else rows)

    def _last_fit(self) -> Fit:
        dual_coef, unknown = self._sign() * data.as_dense(self.dual_coef_), np.empty(0)
        return Fit(self.support_, self.n_support_, dual_coef, self.intercept_, *[unknown] * 3)

    def _sign(self) -> float:
        """What turns a Fit's values into the model's."""
        return 1.0

    def _judge(self, fit: Fit) -> None:
        """Raise if the fit overflowed, and warn if it stopped short."""
        verdict = fit.verdict(self.tol, self._settings().max_steps, getattr(self, "C", None))
        if verdict:
            warnings.warn(verdict, ConvergenceWarning, stacklevel=4)
        self.fit_status_ = int(verdict is not None)

    def _adopt(self, fit: Fit, kernel: Kernel, shape: tuple[int, int], device: str) -> None:
        """Set the fitted attributes, all but the vectors and the status."""
        self.device_ = device
        self.support_, self.n_support_ = fit.support, fit.n_support
        self.dual_coef_, self.intercept_ = (
            self._sign() * fit.dual_coef,
            self._sign() * fit.intercepts,
        )
        self.kkt_gap_, self.dual_objective_ = float(fit.gaps.max()), float(fit.objectives.sum())
        self.n_iter_: Any = int(fit.steps.max())
        self.shape_fit_, self._gamma = shape, kernel.gamma
        # Later changes to the parameters do not alter the model.
        self._fitted_kernel: tuple[Any, ...] = tuple(kernel)
        self._fitted_tol = float(self.tol)

    def _keep_vectors(self, X: Matrix, support: Array) -> None:
        vectors = np.empty((0, 0)) if self._fitted_kernel[0] == PRECOMPUTED else X[support]
        form = _as_csr if sparse.issparse(vectors) else np.asarray
        self.support_vectors_ = form(vectors.astype(np.float64, copy=False))
        self.dual_coef_ = form(self.dual_coef_)
        self._prepare_prediction()

    def _check_shapes(self, kernel: Kernel) -> None:
        """The compiled loops trust them, and a loaded model may be damaged."""
        n_vectors, n_classes = len(self.support_), len(self.n_support_)
        is_table, width = kernel.kind == PRECOMPUTED, self.shape_fit_[1]
        n_targets = max(len(self.intercept_), 1) if isinstance(self, RegressorMixin) else 1
        expected = {
            "dual_coef_": (n_classes - 1 or n_targets, n_vectors),
            "intercept_": (n_classes * (n_classes - 1) // 2 or n_targets,),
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
            vectors = column_pickers(self.support_, self.shape_fit_[0])
        terms = terms_of(data.as_dense(self.dual_coef_), self.n_support_)
        expansion = Expansion(kernel, vectors, len(self.intercept_), *terms)
        self._predictor = Predictor(expansion, self.intercept_, self._fitted_tol)

    def _reduce_decisions(self, X: Any, reduce: Callable[[Array], Array]) -> Array:
        check_is_fitted(self)
        if isinstance(X, Decisions):
            return reduce(X.values)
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
        return hasattr(self, "_fitted_kernel")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_predictor", None)
        if self.checkpoint is not None:
            state["checkpoint"] = os.fspath(self.checkpoint)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_fitted_kernel" in state:
            self._prepare_prediction()


def _as_csr(matrix: Matrix) -> Matrix:
    """In the sparse class that scikit-learn is set to return."""
    arrays = get_config().get("sparse_interface") == "sparray"
    return (sparse.csr_array if arrays else sparse.csr_matrix)(matrix)
