"""A fitted kernel model: its attributes, and the decision values that they give."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from gpusvm.core import data
from gpusvm.core.arrays import Array
from gpusvm.core.data import LazyGram, Matrix
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import PRECOMPUTED, Kernel
from gpusvm.core.library import NUMPY
from gpusvm.core.readout import PLAIN, Readout
from gpusvm.estimators.callables import grams_to_predict
from gpusvm.estimators.editable import PREPARED, WATCHED, Editable, fingerprints
from gpusvm.estimators.estimator import Estimator
from gpusvm.estimators.inputs import count_rows, library_of, read_rows_to_predict
from gpusvm.prediction.predictor import Predictor, column_pickers
from gpusvm.training.fit import Fit, terms_of
from gpusvm.training.warm_start import followed


class Decisions(NamedTuple):
    """Stands for rows whose decision values, (rows, outputs), are already known."""

    values: Array


class FittedMachine(Estimator):
    # The caller's own kernel function and the training rows. If the fit asked for blocks, these are
    # only the vectors' rows, in their first order.
    _callable: tuple[Any, Any] | None
    support_, n_support_ = Editable(np.int32), Editable(np.int32)
    dual_coef_, intercept_ = Editable(np.float64), Editable(np.float64)
    support_vectors_ = Editable(np.float64)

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
        if isinstance(X, LazyGram):
            assert self._callable is not None
            self._callable = self._callable[0], X.rows(np.sort(support))
        vectors = np.empty((0, 0)) if self._fitted_kernel[0] == PRECOMPUTED else X[support]
        form = _as_csr if sparse.issparse(vectors) else np.asarray
        if isinstance(vectors, np.ndarray) and vectors.dtype == np.float32:
            self.__dict__["support_vectors_"] = vectors  # widening could take longer than the fit
        else:
            self.support_vectors_ = form(vectors)
        self.dual_coef_ = form(self.dual_coef_)
        self._start_predicting()

    def _start_predicting(self) -> None:
        """Prepare prediction from fresh arrays.

        Nobody else holds them, so none needs watching yet.
        """
        predictor = self._prepare_prediction()
        self.__dict__.update({PREPARED: predictor, WATCHED: {}})

    def _current_predictor(self) -> Predictor:
        """Prepared again if a fitted array has changed."""
        state = self.__dict__
        if PREPARED not in state or (state[WATCHED] and fingerprints(state) != state[WATCHED]):
            state.pop(PREPARED, None)
            predictor = self._prepare_prediction()
            state.update({PREPARED: predictor, WATCHED: fingerprints(state)})
        return state[PREPARED]

    def _check_shapes(self, kernel: Kernel) -> None:
        """The compiled loops trust them, and a loaded model may be damaged."""
        n_vectors, n_classes = len(self.support_), len(self.n_support_)
        is_precomputed, width = kernel.is_precomputed, self.shape_fit_[1]
        n_targets = max(len(self.intercept_), 1) if isinstance(self, RegressorMixin) else 1
        expected = {
            "dual_coef_": (n_classes - 1 or n_targets, n_vectors),
            "intercept_": (n_classes * (n_classes - 1) // 2 or n_targets,),
            "support_vectors_": (0, 0) if is_precomputed else (n_vectors, width),
        }
        wrong = [name for name, shape in expected.items() if vars(self)[name].shape != shape]
        if self.n_support_.sum() != n_vectors or self.n_support_.min() < 0:
            wrong.append("n_support_")
        if not self._callable and self.n_features_in_ != width:
            wrong.append("n_features_in_")
        if ((self.support_ < 0) | (self.support_ >= self.shape_fit_[0])).any():
            wrong.append("support_")
        if wrong:
            raise ValueError(f"The model is damaged: {wrong[0]} does not fit its other arrays.")

    def _prepare_prediction(self) -> Any:
        kernel, vectors = Kernel(*self._fitted_kernel), vars(self)["support_vectors_"]
        self._check_shapes(kernel)
        vectors = vectors if sparse.issparse(vectors) else np.ascontiguousarray(vectors)
        if kernel.is_precomputed:
            vectors = column_pickers(*self._kept_places())
        terms = terms_of(data.as_dense(self.dual_coef_), self.n_support_)
        expansion = Expansion(kernel, vectors, len(self.intercept_), *terms)
        return Predictor(expansion, self.intercept_, self._fitted_tol)

    def _read_out(self, X: Any, readout: Readout = PLAIN) -> Array:
        """Return the readout of X's decision values, in the array library that results for X belong
        to.
        """
        if not self.__sklearn_is_fitted__():  # the full check is a tenth of a one-row prediction
            check_is_fitted(self)
        if isinstance(X, Decisions):
            return readout(X.values)
        if (library := library_of(X)) is not NUMPY:
            readout = readout._replace(library=library)
        if self._callable:
            function, kept_rows = self._callable
            grams = grams_to_predict(function, X, kept_rows, self.device, self._cache_bytes())
            predictor = self._current_predictor()
            return library.joined([predictor.apply(each, self.device, readout) for each in grams])
        rows = read_rows_to_predict(self, X)
        if sparse.issparse(rows) and not sparse.issparse(self.__dict__["support_vectors_"]):
            raise ValueError(
                f"cannot use sparse input in {type(self).__name__!r} trained on dense data"
            )
        return library.own(self._current_predictor().apply(rows, self.device, readout))

    @property
    def coef_(self) -> Matrix:
        """The weight of each feature, (outputs, features). Only for the linear kernel."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        weights = self._current_predictor().linear_weights
        return _as_csr(weights) if sparse.issparse(weights) else weights

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted_kernel")

    def _last_fit(self, checksums: Array) -> Fit:
        """Return the fitted model as a start for a fit on rows that have these checksums."""
        dual_coef, unknown = self._sign() * data.as_dense(self.dual_coef_), np.empty(0)
        fit = Fit(self.support_, self.n_support_, dual_coef, self.intercept_, *[unknown] * 3)
        return followed(fit, self.support_vectors_, checksums)

    def _sign(self) -> float:
        """What turns a Fit's values into the model's."""
        return 1.0

    def _kept_places(self) -> tuple[Array, int]:
        """Where the vectors are among a kernel matrix's columns, and how many columns there are."""
        support, n_rows = self.support_, self.shape_fit_[0]
        if not self._callable or (n_kept := count_rows(self._callable[1])) == n_rows:
            return support, n_rows
        if n_kept != len(support):
            raise ValueError("The model is damaged: support_ does not fit the rows that it keeps.")
        return np.argsort(np.argsort(support)), n_kept

    def _cache_bytes(self) -> int | None:
        size = getattr(self, "cache_size", "auto")
        return None if isinstance(size, str) else int(size * 2**20)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "support_vectors_" in state:
            state["support_vectors_"] = data.narrowest(state["support_vectors_"])
        return {name: value for name, value in state.items() if name not in (PREPARED, WATCHED)}

    def __copy__(self) -> Self:
        """The two share their arrays, so a change through either must show in both."""
        state, twin = self.__dict__, object.__new__(type(self))
        for name in list(state):
            if isinstance(getattr(type(self), name, None), Editable):
                getattr(self, name)  # which has it watched
        twin.__dict__.update(state)
        if WATCHED in state:
            twin.__dict__[WATCHED] = dict(state[WATCHED])
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_fitted_kernel" in state:
            self.support_vectors_ = state["support_vectors_"]  # which widens them
            self._start_predicting()


def _as_csr(matrix: Matrix) -> Matrix:
    """Convert to the sparse class that scikit-learn is set to return."""
    arrays = get_config().get("sparse_interface") == "sparray"
    return (sparse.csr_array if arrays else sparse.csr_matrix)(matrix)
