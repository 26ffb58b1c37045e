"""Support vector classification."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gpusvm.core.arrays import Array
from gpusvm.core.kernel import Kernel
from gpusvm.core.readout import PROBABILITIES, SCORES, WINNERS, Readout
from gpusvm.estimators import docstrings
from gpusvm.estimators.base import (
    FRACTION,
    POSITIVE_OR_INFINITE,
    Constraints,
    KernelChoice,
    KernelMachine,
)
from gpusvm.estimators.history import EvalSet
from gpusvm.estimators.inputs import (
    labels_at,
    library_of,
    read_classes,
    read_weights,
    store_parameters,
)
from gpusvm.estimators.sklearn_private import Hidden, StrOptions
from gpusvm.io.files import FileName
from gpusvm.training.fit import MOST_CLASSES, Fit
from gpusvm.training.pairs import classification
from gpusvm.training.penalty import Penalty
from gpusvm.training.recipes import Recipe


class KernelClassifier(ClassifierMixin, KernelMachine):
    _parameter_constraints: ClassVar[Constraints] = {
        **KernelMachine._parameter_constraints,
        "probability": ["boolean", Hidden(StrOptions({"deprecated"}))],  # scikit-learn's default
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
    }

    probability: bool
    class_weight: dict[Any, float] | str | None
    decision_function_shape: str
    break_ties: bool
    random_state: int | np.random.RandomState | None

    def _penalty(self) -> Penalty:
        raise NotImplementedError

    @docstrings.described(docstrings.FITTED)
    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, eval_set: EvalSet = None
    ) -> Self:
        """Train a model for each pair of classes."""
        return self._fit(X, y, sample_weight, eval_set)

    def _recipe(self, targets: Array, sample_weight: Any, shape: tuple[int, int]) -> Recipe:
        labels, weights = self._labels_and_weights(targets, sample_weight, shape)
        random = check_random_state(self.random_state) if self._wants_probabilities() else None
        return classification(self._penalty(), labels, weights, len(self.classes_), random)

    def _labels_and_weights(
        self, targets: Array, sample_weight: Any, shape: tuple[int, int]
    ) -> tuple[Array, Array]:
        """Each row's place in ``classes_``, and its weight with its class's."""
        self.classes_, labels = read_classes(targets, MOST_CLASSES)
        if (n_classes := len(self.classes_)) < 2:
            raise ValueError(
                f"The number of classes has to be greater than one; got {n_classes} class"
            )
        self.class_weight_ = np.ones(n_classes)
        if self.class_weight is not None:
            self.class_weight_ = compute_class_weight(
                self.class_weight, classes=self.classes_, y=targets
            )
        if not np.isfinite(self.class_weight_).all():
            raise ValueError("class_weight contains NaN or infinity.")
        weights = read_weights(sample_weight, shape)
        return labels, weights * np.maximum(self.class_weight_, 0)[labels]

    def _adopt(self, fit: Fit, kernel: Kernel, shape: tuple[int, int], device: str) -> None:
        super()._adopt(fit, kernel, shape, device)
        self.n_iter_ = np.minimum(fit.steps, np.iinfo(np.int32).max).astype(np.int32)
        self.probA_, self.probB_ = fit.sigmoids

    @docstrings.described(
        """ndarray of shape (n_samples,), (n_samples, n_classes) or (n_samples, n_pairs)
            With two classes, a positive value stands for the second. With more, the columns
            follow ``decision_function_shape``."""
    )
    def decision_function(self, X: Any) -> Array:
        """Compute the decision value of each sample."""
        check_is_fitted(self)
        n_classes = len(self.classes_)
        if n_classes == 2:
            return self._read_out(X)[:, 0]
        if self.decision_function_shape == "ovo":
            return self._read_out(X)
        return self._read_out(X, Readout(SCORES, n_classes))

    @docstrings.described("""ndarray of shape (n_samples,)
            Labels from ``classes_``.""")
    def predict(self, X: Any) -> Array:
        """Predict the class of each sample, by the vote of the class pairs."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        library = library_of(X)
        if (n_classes := len(self.classes_)) == 2:
            winners = self._read_out(X)[:, 0] >= 0
        elif self.break_ties:
            winners = library.xp.argmax(self._read_out(X, Readout(SCORES, n_classes)), axis=1)
        else:
            winners = self._read_out(X, Readout(WINNERS, n_classes))
        return labels_at(self.classes_, winners, library)

    def _wants_probabilities(self) -> bool:
        return bool(self.probability) and str(self.probability) != "deprecated"

    def _offers_probabilities(self) -> bool:
        if not self._wants_probabilities():
            raise AttributeError("predict_proba is not available when probability=False")
        return True

    @available_if(_offers_probabilities)
    @docstrings.described("""ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``, and each row adds up to 1.""")
    def predict_proba(self, X: Any) -> Array:
        """Estimate the probability of each class. The model must have probability=True."""
        check_is_fitted(self)
        if not self.probA_.size:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        sigmoids = np.array([self._sign() * self.probA_, self.probB_])
        return self._read_out(X, Readout(PROBABILITIES, len(self.classes_), sigmoids))

    @available_if(_offers_probabilities)
    @docstrings.described("""ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.""")
    def predict_log_proba(self, X: Any) -> Array:
        """Compute the logarithm of ``predict_proba``."""
        return library_of(X).xp.log(self.predict_proba(X))

    def _sign(self) -> float:
        """A pair's value favours its first class, but scikit-learn turns a lone pair round."""
        return -1.0 if len(self.classes_) == 2 else 1.0


@docstrings.documented({**docstrings.CLASSIFIER, **docstrings.OPTIMUM})
class SVC(KernelClassifier):
    """Support vector classification, in place of ``sklearn.svm.SVC``.

    It trains a kernel machine for each pair of classes, and the pairs vote. X may be an array, a
    sparse matrix, or an array on a GPU. ``C=inf`` asks for a hard margin.

    Examples
    --------
    >>> from gpusvm import SVC
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "other", "other"]
    >>> model = SVC(C=10).fit(X, y)
    >>> model.predict([[0.9, 0.8], [0.1, 0.9]]).tolist()
    ['same', 'other']
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelClassifier._parameter_constraints,
        "C": POSITIVE_OR_INFINITE,
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: str | float = "auto",
        verbose: bool | int = False,
        max_iter: int = -1,
        probability: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        device: str = "auto",
        warm_start: bool = False,
        checkpoint: FileName | None = None,
        history: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def _penalty(self) -> Penalty:
        return Penalty(C=float(self.C))


@docstrings.documented({**docstrings.CLASSIFIER, **docstrings.OPTIMUM})
class NuSVC(KernelClassifier):
    """Support vector classification by ν, in place of ``sklearn.svm.NuSVC``.

    It is ``SVC`` with a fraction of the samples in place of the cost C. On noisy data, ν has to
    exceed about twice the error rate, or there is no margin and the fit warns.

    Examples
    --------
    >>> from gpusvm import NuSVC
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "other", "other"]
    >>> model = NuSVC(nu=0.5).fit(X, y)
    >>> model.predict([[0.9, 0.8], [0.1, 0.9]]).tolist()
    ['same', 'other']
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelClassifier._parameter_constraints,
        "nu": FRACTION,
    }

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: str | float = "auto",
        verbose: bool | int = False,
        max_iter: int = -1,
        probability: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        device: str = "auto",
        warm_start: bool = False,
        checkpoint: FileName | None = None,
        history: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def _penalty(self) -> Penalty:
        return Penalty(nu=float(self.nu))
