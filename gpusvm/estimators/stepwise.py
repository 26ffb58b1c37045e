"""Classifiers to study: textbook SMO and the kernel perceptron."""

import sys
import warnings
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import RandomState
from scipy.sparse import issparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from gpusvm.backends import reference
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix, Measures
from gpusvm.core.kernel import Kernel
from gpusvm.estimators import docstrings
from gpusvm.estimators.base import Constraints, KernelChoice
from gpusvm.estimators.classifiers import KernelClassifier
from gpusvm.estimators.history import EvalSet, Recorder, checkpoints
from gpusvm.estimators.inputs import fitting, store_parameters
from gpusvm.estimators.sklearn_private import Interval, StrOptions
from gpusvm.runtime.memory import dense_if_cheap
from gpusvm.study.gram import check_room, gram_matrix
from gpusvm.study.perceptron import Perceptron
from gpusvm.study.stepwise import MakeLearner, fits_on_the_way
from gpusvm.study.textbook import SELECTIONS, TextbookSMO
from gpusvm.training.fit import Fit
from gpusvm.training.kernel_setup import kernel_for, make_solver
from gpusvm.training.pairs import Pairs
from gpusvm.training.penalty import Penalty

_POSITIVE = [Interval(Real, 0.0, None, closed="neither")]
_TEMPORARY_MATRICES = 4  # that NumPy holds at once while it computes one


class StepwiseClassifier(KernelClassifier):
    """Trains each class pair by a Learner of study/stepwise.py."""

    _namesake = "SVC"

    probability, shrinking, verbose = False, False, False

    def _learners(self, X: Matrix, largest_pair: int) -> tuple[MakeLearner, Kernel, str]:
        """What makes the learner of a class pair; and the kernel and device that it uses."""
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, sample_weight: Any, eval_set: EvalSet = None) -> Self:
        with fitting(self):
            recorder = Recorder(self, X, y, eval_set)
            rows, targets = self._read_training_set(X, y)
            labels, weights = self._labels_and_weights(targets, sample_weight, rows.shape)
            Penalty().check(np.bincount(labels, weights))
            pairs = Pairs(labels, weights, len(self.classes_))
            learners, kernel, device = self._learners(rows, int(np.sort(pairs.counts)[-2:].sum()))
            random, max_steps = check_random_state(self.random_state), self._settings().max_steps
            stops = checkpoints if self.history else lambda: [sys.maxsize]
            for fit in fits_on_the_way(pairs, learners, random, max_steps, stops):
                self._adopt(fit, kernel, rows.shape, device)
                self._keep_vectors(rows, fit.support)
                if self.history:
                    recorder.record(fit.steps.max(), fit.objectives.sum(), fit.gaps.max())
            self._judge(fit)
        return self


@docstrings.documented(
    {**docstrings.CLASSIFIER, **docstrings.OPTIMUM},
    selection=""" "random", "platt", "max-violating-pair" or "second-order"
        How each step picks its two samples. All reach the same optimum; SVC uses the last.""",
    random_state="""int, RandomState or None
        Draws the partners under "random" and "platt".""",
)
class TextbookSVC(StepwiseClassifier):
    """``SVC`` by two-variable SMO in plain NumPy: slow, and short enough to read.

    It holds the whole kernel matrix of a pair of classes, so it is for small data.

    Examples
    --------
    >>> from gpusvm import TextbookSVC
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "other", "other"]
    >>> model = TextbookSVC(C=10, random_state=0).fit(X, y)
    >>> model.predict([[0.9, 0.8], [0.1, 0.9]]).tolist()
    ['same', 'other']
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **StepwiseClassifier._parameter_constraints,
        "C": _POSITIVE,
        "selection": [StrOptions(set(SELECTIONS))],
    }
    device, cache_size = "cpu", "auto"

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        selection: str = "platt",
        tol: float = 1e-3,
        max_iter: int = 1_000_000,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | RandomState | None = None,
        history: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def _learners(self, X: Matrix, largest_pair: int) -> tuple[MakeLearner, Kernel, str]:
        kernel, _ = kernel_for(Measures(X), self._kernel_parameters())
        check_room(_TEMPORARY_MATRICES, largest_pair, "SVC gives the same model without them.")

        def learner(rows: Array, y: Array, weights: Array, random: RandomState) -> TextbookSMO:
            K = _gram(kernel, X, rows)
            return TextbookSMO(K, y, self.C * weights, self.tol, self.selection, random)

        return learner, kernel, "cpu"


@docstrings.documented(
    docstrings.CLASSIFIER,
    learning_rate="""float
        What a mistake adds to its sample's coefficient, times the sample's weight.""",
    max_iter="""int
        The most mistakes to correct for each pair of classes.""",
    iterate=""" "best" or "last"
        Whether to return the model that had the fewest mistakes, by weight, or the final one.""",
    random_state="""int, RandomState or None
        Settles ties between equally bad mistakes.""",
)
class KernelPerceptron(StepwiseClassifier):
    """The dual perceptron, on the kernels and class pairs of ``SVC``.

    It corrects the worst mistake until there is none, and so seeks no margin. Where the classes
    overlap, it stops at ``max_iter`` with a warning.

    Examples
    --------
    >>> from gpusvm import KernelPerceptron
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "other", "other"]
    >>> model = KernelPerceptron(random_state=0).fit(X, y)
    >>> model.predict([[0.9, 0.8], [0.1, 0.9]]).tolist()
    ['same', 'other']
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **StepwiseClassifier._parameter_constraints,
        "learning_rate": _POSITIVE,
        "iterate": [StrOptions({"best", "last"})],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
    }
    decision_function_shape, break_ties = "ovr", True
    tol = 0.0  # there is no margin to hide an error in, so predictions are float64

    def __init__(
        self,
        *,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        learning_rate: float = 1.0,
        max_iter: int = 10_000,
        iterate: str = "best",
        cache_size: str | float = "auto",
        class_weight: dict[Any, float] | str | None = None,
        random_state: int | RandomState | None = None,
        history: bool = False,
        device: str = "auto",
    ) -> None:
        store_parameters(self, locals())

    def _learners(self, X: Matrix, largest_pair: int) -> tuple[MakeLearner, Kernel, str]:
        solver, device = make_solver(X, self._kernel_parameters(), self._settings(), self.device)
        options = {"learning_rate": self.learning_rate, "keep_best": self.iterate == "best"}
        return partial(Perceptron, solver, **options), solver.kernel, device

    def _judge(self, fit: Fit) -> None:
        fit.verdict(np.inf, None, None)  # raises if it overflowed
        self.fit_status_ = int(fit.steps.max() >= self.max_iter)
        if self.fit_status_:
            message = (
                f"The perceptron was stopped after max_iter={self.max_iter} mistakes. Raise "
                "max_iter or, if the classes overlap, use SVC."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _adopt(self, fit: Fit, kernel: Kernel, shape: tuple[int, int], device: str) -> None:
        super()._adopt(fit, kernel, shape, device)
        del self.kkt_gap_, self.dual_objective_  # it solves no QP


def _gram(kernel: Kernel, X: Matrix, rows: Array) -> Array:
    if kernel.is_precomputed:
        return X[np.ix_(rows, rows)].astype(np.float64, copy=False)
    points = dense_if_cheap(X[rows])
    if issparse(points):  # the NumPy formulas take only dense rows
        return gram_matrix(kernel, points, "cpu")
    return reference.gram(kernel, points, points)
