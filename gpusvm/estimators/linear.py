"""Linear models with LIBLINEAR's objectives. They extend scikit-learn's, and replace the solver."""

import warnings
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from gpusvm.backends.choice import backend_to_fit
from gpusvm.core.arrays import Array
from gpusvm.core.data import DeviceArray, Matrix, as_dense
from gpusvm.core.expansion import linear_expansion
from gpusvm.core.loss import Loss
from gpusvm.core.readout import Readout
from gpusvm.estimators import docstrings
from gpusvm.estimators.editable import fingerprint
from gpusvm.estimators.estimator import Estimator
from gpusvm.estimators.inputs import (
    as_quantities,
    fitting,
    labels_at,
    library_of,
    on_host,
    read_classes,
    read_rows_and_targets,
    read_rows_to_predict,
    read_weights,
    store_parameters,
)
from gpusvm.estimators.sklearn_private import check_liblinear_solver
from gpusvm.prediction.predictor import Predictor
from gpusvm.solver.newton import ACCEPTED_GAP
from gpusvm.training.linear import Problem, fit_linear

_MOST_LONE_CLASSES = 4096  # more are allowed if they average two rows or more
_PASSES = 200  # that a problem takes, roughly; for choosing the device
# It quotes scikit-learn's words, so that a search for those finds it.
_AT_MAX_ITER = (
    "Solver reached max_iter at a relative duality gap of {:.3g}. Scaling the data or lowering C "
    'helps most. (scikit-learn would say "Liblinear failed to converge, increase the number of '
    'iterations.")'
)
_AT_ROUNDING = (
    "Solver stopped at a relative duality gap of {:.3g}, where float64 rounding allows no "
    "progress. Scale the data, or lower C."
)
# They are kept beside the models, whose own state is scikit-learn's.
_PREDICTORS: WeakKeyDictionary["LinearMachine", tuple[Any, Predictor]] = WeakKeyDictionary()


class LinearMachine(Estimator):
    coef_: Matrix
    intercept_: Array | float

    def _train(self, X: Matrix, problem: Problem, n_problems: int, loss: Loss) -> None:
        if self.dual != "auto":  # one solver serves both forms, but the same pairs are refused
            check_liblinear_solver("ovr", "l2", self.loss, self.dual)
        bias = float(self.intercept_scaling) if self.fit_intercept else 0.0
        backend = backend_to_fit(X, self.device, _PASSES * n_problems)
        fit = fit_linear(backend, X, bias, problem, n_problems, loss, self.tol, self.max_iter)
        if not np.isfinite(fit.relative_gap):
            raise ValueError("The objective overflows float64. Scale the data, or lower C.")
        if self.verbose:
            print(f"{fit.steps} Newton steps, relative duality gap {fit.relative_gap:.2e}")
        if fit.cut_short or fit.relative_gap > max(ACCEPTED_GAP * self.tol, 1e-9):
            message = _AT_MAX_ITER if fit.cut_short else _AT_ROUNDING
            message = message.format(fit.relative_gap)
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self.coef_, self.intercept_ = fit.w[:-1].T, fit.w[-1] * bias if self.fit_intercept else 0.0
        self.n_iter_, self.device_ = fit.steps, backend.name

    def _scores(self, X: Any) -> Array:
        """Return X · coef_ᵀ + intercept_, as (samples,) or (samples, classes)."""
        check_is_fitted(self)
        rows = read_rows_to_predict(self, X, ensure_all_finite=False)
        weights = self.coef_ if sparse.issparse(self.coef_) else np.atleast_2d(self.coef_)
        if weights.shape[-1] != rows.shape[1]:  # coef_ may have been assigned
            raise ValueError(f"X has {rows.shape[1]} features, but coef_ has {weights.shape[-1]}.")
        library = library_of(X)
        if isinstance(rows, DeviceArray) or rows.dtype.kind != "f":
            scores = self._predictor(weights).apply(rows, self.device, Readout(library=library))
        else:
            with np.errstate(invalid="ignore"):
                scores = as_dense(rows @ weights.T)
            # A bad value shows in the scores, which saves a pass over X.
            if sparse.issparse(weights) or not np.isfinite(scores.sum()):
                assert_all_finite(rows, estimator_name=type(self).__name__, input_name="X")
            scores = scores.astype(np.float64, copy=False)
            scores += self.intercept_
        return library.own(scores[:, 0] if scores.shape[1] == 1 else scores)

    def _predictor(self, weights: Matrix) -> Predictor:
        """Return the predictor for integer rows and for rows on a GPU.

        It is kept until coef_ changes.
        """
        intercepts = np.zeros(weights.shape[0]) + self.intercept_
        state = fingerprint(weights), fingerprint(intercepts)
        if self not in _PREDICTORS or _PREDICTORS[self][0] != state:
            model = linear_expansion(as_dense(weights).copy())
            _PREDICTORS[self] = state, Predictor(model, intercepts, 0.0)
        return _PREDICTORS[self][1]


@docstrings.documented(
    docstrings.LINEAR_CLASSIFIER,
    **docstrings.LINEAR_PARAMETERS,
    penalty=""" "l2" or "l1"
        The norm of the weights that is penalised. "l1" sets many of them to zero.""",
    loss=""" "squared_hinge" or "hinge"
        Whether a sample costs the square of its shortfall from the margin, or the shortfall.""",
    multi_class=""" "ovr" or "crammer_singer"
        Whether to fit each class against the rest, or all in one problem.""",
)
class LinearSVC(LinearMachine, svm.LinearSVC):
    """Linear support vector classification, in place of ``sklearn.svm.LinearSVC``.

    Its time grows in proportion to the samples, so it suits large and sparse data. The l1 penalty
    and Crammer–Singer are scikit-learn's own, and run on the CPU.

    Examples
    --------
    >>> from gpusvm import LinearSVC
    >>> X, y = [[-2], [-1], [1], [2]], ["low", "low", "high", "high"]
    >>> model = LinearSVC().fit(X, y)
    >>> model.predict([[-3], [3]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: dict[Any, float] | str | None = None,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = 1000,
        device: str = "auto",
    ) -> None:
        store_parameters(self, locals())

    @docstrings.described(docstrings.FITTED)
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train each class against the rest."""
        with fitting(self):
            if self.penalty == "l1" or self.multi_class == "crammer_singer":
                self.device_ = "cpu"
                return super().fit(on_host(X), on_host(y), on_host(sample_weight))
            rows, targets = read_rows_and_targets(self, X, y)
            self.classes_, labels = read_classes(
                targets, max(len(targets) // 2, _MOST_LONE_CLASSES)
            )
            if (n_classes := len(self.classes_)) < 2:
                raise ValueError(
                    "This solver needs samples of at least 2 classes in the data, but the data "
                    f"contains only one class: {self.classes_[0]!r}"
                )
            weights = read_weights(sample_weight, rows.shape)
            plain = weighted = self.C * weights
            if self.class_weight is not None:
                options = {"classes": self.classes_, "y": targets, "sample_weight": weights}
                weighted = np.maximum(
                    plain * compute_class_weight(self.class_weight, **options)[labels], 0
                )

            def problem(k: int) -> tuple[Array, Array]:
                # Among several classes LIBLINEAR weights only the one that is singled out.
                own = labels == (1 if n_classes == 2 else k)
                return 2.0 * own - 1, np.where(own | (n_classes == 2), weighted, plain)

            loss = Loss(kinked=self.loss == "hinge", one_sided=True)
            self._train(rows, problem, 1 if n_classes == 2 else n_classes, loss)
        return self

    @docstrings.described("""ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes there is one value, which is positive for the second.""")
    def decision_function(self, X: Any) -> Array:
        """Compute X · coef_ᵀ + intercept_."""
        return self._scores(X)

    @docstrings.described("""ndarray of shape (n_samples,)
            Labels from ``classes_``.""")
    def predict(self, X: Any) -> Array:
        """Predict the class with the greatest decision value."""
        scores, library = self._scores(X), library_of(X)
        winners = scores > 0 if scores.ndim == 1 else library.xp.argmax(scores, axis=1)
        return labels_at(self.classes_, winners, library)


@docstrings.documented(
    docstrings.LINEAR_REGRESSOR,
    **docstrings.LINEAR_PARAMETERS,
    C="""float
        The cost of an error beyond the tube. A larger C follows the training set more closely.""",
    loss=""" "epsilon_insensitive" or "squared_epsilon_insensitive"
        Whether a sample costs its distance from the tube, or the square of that.""",
)
class LinearSVR(LinearMachine, svm.LinearSVR):
    """Linear support vector regression, in place of ``sklearn.svm.LinearSVR``.

    Its time grows in proportion to the samples, so it suits large and sparse data.

    Examples
    --------
    >>> from gpusvm import LinearSVR
    >>> X, y = [[0], [1], [2], [3]], [0, 2, 4, 6]
    >>> model = LinearSVR(C=10).fit(X, y)
    >>> model.predict([[5]]).round().tolist()
    [10.0]
    """

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = 1000,
        device: str = "auto",
    ) -> None:
        store_parameters(self, locals())

    @docstrings.described(docstrings.FITTED)
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the model."""
        with fitting(self):
            if not 0 <= self.epsilon < np.inf:
                raise ValueError(f"epsilon must be finite and not negative. Got {self.epsilon!r}.")
            rows, targets = read_rows_and_targets(self, X, y)
            targets = as_quantities(targets)
            costs = self.C * read_weights(sample_weight, rows.shape)
            loss = Loss(self.loss == "epsilon_insensitive", False, float(self.epsilon))
            self._train(rows, lambda _: (targets, costs), 1, loss)
            self.coef_ = self.coef_.ravel()
        return self

    @docstrings.described("""ndarray of shape (n_samples,)
            X · coef_ + intercept_.""")
    def predict(self, X: Any) -> Array:
        """Predict the target of each sample."""
        return self._scores(X)
