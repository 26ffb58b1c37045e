"""Support vector classification that learns its kernel."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.exceptions import ConvergenceWarning

from gpusvm.backends.choice import backend_to_fit
from gpusvm.core.arrays import Array
from gpusvm.core.data import DeviceArray, Matrix, Measures, as_dense
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import KINDS, LINEAR, Kernel
from gpusvm.estimators import docstrings
from gpusvm.estimators.base import Constraints
from gpusvm.estimators.classifiers import KernelClassifier
from gpusvm.estimators.editable import Editable
from gpusvm.estimators.inputs import fitting, store_parameters
from gpusvm.estimators.sklearn_private import Interval, StrOptions, validate_parameter_constraints
from gpusvm.prediction.predictor import Predictor
from gpusvm.solver.solve import Settings
from gpusvm.study.gram import check_room, gram_matrix
from gpusvm.study.multiple_kernels import SummedPredictor, learn_weights, with_columns
from gpusvm.training.fit import Fit, terms_of
from gpusvm.training.kernel_setup import KernelParameters, kernel_for, make_solver
from gpusvm.training.pairs import classification
from gpusvm.training.penalty import Penalty
from gpusvm.training.recipes import train

_DEFAULT_KERNELS = ({"kernel": "poly"}, {"kernel": "rbf"})
_DEFAULTS = {"kernel": "rbf", "gamma": "scale", "coef0": 0.0, "degree": 3, "columns": None}
_ENTRY_CONSTRAINTS = {
    **KernelClassifier._parameter_constraints,
    "kernel": [StrOptions(set(KINDS) - {"precomputed"})],
}
_POSITIVE = [Interval(Real, 0.0, None, closed="neither")]


@docstrings.documented(
    {
        **docstrings.CLASSIFIER,
        **docstrings.OPTIMUM,
        "n_iter_": """int
        How many times the SVM was solved.""",
        "kernel_weights_": """ndarray of shape (n_kernels,)
        Each kernel's share of the combination.""",
        "duality_gap_": """float
        The most that other weights could lower the objective by, as a fraction of it.""",
    },
    kernels="""sequence of dicts, or None
        Each has SVC's "kernel", "gamma", "degree" and "coef0", and may have "columns": the indices,
        names or mask of the features that it sees. None is a polynomial and an RBF kernel.""",
    mkl_tol="""float
        The relative duality gap at which the weights are final.""",
    max_iter="""int
        The most times to solve the SVM.""",
)
class MultipleKernelSVC(KernelClassifier):
    """An ``SVC`` on the convex combination of kernels that gives the lowest SVM objective.

    The weights and the SVM are improved in turn. The fit holds every kernel's whole matrix.

    Examples
    --------
    >>> from gpusvm import MultipleKernelSVC
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "other", "other"]
    >>> model = MultipleKernelSVC([{"kernel": "linear"}, {"kernel": "rbf"}]).fit(X, y)
    >>> model.kernel_weights_.round(2).tolist()
    [0.0, 1.0]
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelClassifier._parameter_constraints,
        "kernels": [list, tuple, None],
        "C": _POSITIVE,
        "mkl_tol": _POSITIVE,
        "max_iter": [Interval(Integral, 1, None, closed="left")],
    }
    kernel, probability = "combination", False
    kernel_weights_ = Editable(np.float64)

    def __init__(
        self,
        kernels: Sequence[Mapping[str, Any]] | None = None,
        *,
        C: float = 1.0,
        tol: float = 1e-3,
        mkl_tol: float = 1e-3,
        max_iter: int = 200,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        device: str = "auto",
    ) -> None:
        store_parameters(self, locals())

    @docstrings.described(docstrings.FITTED)
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:  # type: ignore[override]
        """Learn the kernels' weights, and the classifier on their weighted sum."""
        with fitting(self):
            rows, targets = self._read_training_set(X, y)
            labels, weights = self._labels_and_weights(targets, sample_weight, rows.shape)
            recipe = classification(Penalty(C=float(self.C)), labels, weights, len(self.classes_))
            entries = _DEFAULT_KERNELS if self.kernels is None else self.kernels
            if not entries:
                raise ValueError("kernels is empty. Give at least one, such as {'kernel': 'rbf'}.")
            check_room(len(entries) + 1, rows.shape[0], "Use fewer rows or kernels.")
            device = backend_to_fit(rows, self.device, len(entries) * rows.shape[0]).name
            rows = rows.to_host() if isinstance(rows, DeviceArray) else rows
            kernels = [self._read_kernel(k, entry, rows) for k, entry in enumerate(entries)]

            def solve(gram: Array, start: Fit | None) -> Fit:
                parameters = KernelParameters("precomputed")
                solver, _ = make_solver(gram, parameters, self._settings(), self.device)
                return train(solver, recipe, start)

            grams = [gram_matrix(each, with_columns(rows, own), device) for each, own in kernels]
            best, solves = learn_weights(grams, solve, self.mkl_tol, self.max_iter)
            self._judge(best.fit)
            self._adopt(best.fit, Kernel(LINEAR), rows.shape, device)  # any kernel that has vectors
            self.kernel_weights_, self.duality_gap_ = best.weights, float(best.gap)
            self.n_iter_ = solves
            self._fitted_kernels: list[Any] = [tuple(kernel) for kernel, _ in kernels]
            self._fitted_columns = [columns for _, columns in kernels]
            self._keep_vectors(rows, best.fit.support)
            if best.gap > self.mkl_tol:
                self.fit_status_ = 1
                message = (
                    f"The kernel weights stopped at a duality gap of {best.gap:.3g}, short of "
                    f"mkl_tol={self.mkl_tol:g}. Raise max_iter, lower tol, or scale the data."
                )
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _settings(self) -> Settings:
        return Settings(tol=float(self.tol))

    def _read_kernel(self, k: int, entry: Any, X: Matrix) -> tuple[Kernel, Array | None]:
        if not isinstance(entry, Mapping) or set(entry) - set(_DEFAULTS):
            raise ValueError(
                f"kernels[{k}] must be a dict with keys among {list(_DEFAULTS)}. Got {entry!r}."
            )
        entry = {**_DEFAULTS, **entry}
        validate_parameter_constraints(_ENTRY_CONSTRAINTS, entry, f"kernels[{k}]")
        columns = None if entry["columns"] is None else self._read_columns(k, entry["columns"])
        parameters = KernelParameters(
            entry["kernel"], entry["gamma"], float(entry["coef0"]), int(entry["degree"])
        )
        return kernel_for(Measures(with_columns(X, columns)), parameters)[0], columns

    def _read_columns(self, k: int, given: Any) -> Array:
        places = {name: at for at, name in enumerate(getattr(self, "feature_names_in_", ()))}
        try:
            if not isinstance(given, slice):
                given = [places[at] if isinstance(at, str) else at for at in np.ravel(given)]
            columns = np.sort(np.arange(self.n_features_in_)[given])
        except KeyError as error:
            raise ValueError(f"kernels[{k}]: X has no column {str(error.args[0])!r}.") from None
        except IndexError as error:
            raise ValueError(f"kernels[{k}] has columns that X lacks: {error}") from None
        if not len(columns):
            raise ValueError(f"kernels[{k}] has no columns.")
        return columns

    def _prepare_prediction(self) -> SummedPredictor:
        self._check_shapes(Kernel(LINEAR))
        vectors, n_pairs = self.support_vectors_, len(self.intercept_)
        vectors = vectors if issparse(vectors) else np.ascontiguousarray(vectors)
        places, pairs, values = terms_of(as_dense(self.dual_coef_), self.n_support_)
        fitted = self.kernel_weights_, self._fitted_kernels, self._fitted_columns
        parts = []
        for weight, kernel, columns in zip(*fitted, strict=True):
            if weight:
                own = with_columns(vectors, columns)
                model = Expansion(Kernel(*kernel), own, n_pairs, places, pairs, weight * values)
                parts.append(
                    (Predictor(model, np.zeros(n_pairs), weight * self._fitted_tol), columns)
                )
        return SummedPredictor(parts, self.intercept_)
