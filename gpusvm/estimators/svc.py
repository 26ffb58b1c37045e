"""C-support vector classification."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from gpusvm.core.arrays import Array
from gpusvm.estimators.base import INPUT_FORM, KernelMachine, sample_weights
from gpusvm.training.multiclass import fit_pairs, most_voted, one_vs_rest_scores, pairwise_terms


class SVC(ClassifierMixin, KernelMachine):
    """C-support vector classification: a drop-in for ``sklearn.svm.SVC``."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelMachine._parameter_constraints,
        "C": [Interval(Real, 0.0, None, closed="right")],
        "probability": ["boolean"],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: str | float = "auto",
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        device: str = "auto",
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.device = device

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on X (samples, features) and y (samples,). A sample's weight multiplies its C."""
        self._validate_params()
        rows, targets = validate_data(self, X, y, **INPUT_FORM)
        check_classification_targets(targets)
        classes, labels = np.unique(targets, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(
                f"The number of classes has to be greater than one; got {len(classes)} class"
            )
        class_weight = np.ones(len(classes))
        if self.class_weight is not None:
            class_weight = compute_class_weight(self.class_weight, classes=classes, y=targets)
        weights = sample_weights(sample_weight, rows) * class_weight[labels]
        if np.count_nonzero(np.bincount(labels, weights > 0)) < 2:
            raise ValueError(
                "Invalid input - all samples with positive weights belong to the same class."
            )

        kernel = self._make_kernel(rows)
        solver, device = self._make_solver(rows, kernel)
        fit = fit_pairs(solver, labels, np.where(weights > 0, self.C, 0.0) * weights, len(classes))
        self.fit_status_ = self._judge_convergence(
            fit.steps, fit.gaps, fit.dual_coef, fit.intercepts
        )

        sign = -1.0 if len(classes) == 2 else 1.0  # scikit-learn's binary values favour class 1
        self.classes_, self.class_weight_ = classes, class_weight
        self.support_, self.n_support_ = fit.support, fit.n_support
        self.support_vectors_ = rows[fit.support].astype(np.float64, copy=False)
        self.dual_coef_, self.intercept_ = sign * fit.dual_coef, sign * fit.intercepts
        self.n_iter_ = np.minimum(fit.steps, np.iinfo(np.int32).max).astype(np.int32)
        self.kkt_gap_, self.dual_objective_ = float(fit.gaps.max()), float(fit.objectives.sum())
        self.shape_fit_, self.device_ = rows.shape, device
        self._store_kernel(kernel)
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        n_classes = len(self.classes_)
        if n_classes == 2:
            return self._reduce_decisions(X, np.ravel)
        if self.decision_function_shape == "ovo":
            return self._reduce_decisions(X, np.asarray)
        return self._reduce_decisions(X, lambda values: one_vs_rest_scores(values, n_classes))

    def predict(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        return self.classes_[self._reduce_decisions(X, self._winners)]

    def _winners(self, values: Array) -> Array:
        n_classes = len(self.classes_)
        if n_classes == 2:
            return (values[:, 0] >= 0).astype(np.intp)
        if self.break_ties:
            return one_vs_rest_scores(values, n_classes).argmax(axis=1)
        return most_voted(values, n_classes)

    def _terms(self) -> tuple[Array, Array, Array]:
        return pairwise_terms(self.dual_coef_, self.n_support_)
