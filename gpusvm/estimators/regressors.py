"""Support vector regression."""

from numbers import Real
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from gpusvm.core.arrays import Array
from gpusvm.estimators import docstrings
from gpusvm.estimators.base import (
    FRACTION,
    POSITIVE_OR_INFINITE,
    Constraints,
    KernelChoice,
    KernelMachine,
)
from gpusvm.estimators.history import EvalSet
from gpusvm.estimators.inputs import as_quantities, read_weights, store_parameters
from gpusvm.estimators.sklearn_private import Interval
from gpusvm.io.files import FileName
from gpusvm.training.recipes import Recipe
from gpusvm.training.unpaired import regression

_COST = """float
    The cost of each unit of error beyond the tube. A larger C follows the training set more
    closely, and takes longer."""


class KernelRegressor(RegressorMixin, KernelMachine):
    C: float

    def _tube(self) -> dict[str, float]:
        """What sets the tube's width: epsilon or nu."""
        raise NotImplementedError

    @docstrings.described(
        docstrings.FITTED,
        y="""array of shape (n_samples,) or (n_samples, n_targets)
            The quantities to predict.""",
    )
    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, eval_set: EvalSet = None
    ) -> Self:
        """Train a model for each target. Several targets share their kernel values."""
        return self._fit(X, y, sample_weight, eval_set)

    def _recipe(self, targets: Array, sample_weight: Any, shape: tuple[int, int]) -> Recipe:
        targets = as_quantities(targets)
        return regression(
            targets, read_weights(sample_weight, shape), float(self.C), **self._tube()
        )

    @docstrings.described("""ndarray of shape (n_samples,) or (n_samples, n_targets)
            It has the dimensions that y had in the fit.""")
    def predict(self, X: Any) -> Array:
        """Predict the targets of each sample."""
        values = self._read_out(X)
        return values[:, 0] if values.shape[1] == 1 else values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@docstrings.documented(
    docstrings.UNPAIRED,
    C=_COST,
)
class SVR(KernelRegressor):
    """Support vector regression, in place of ``sklearn.svm.SVR``.

    Errors within ``epsilon`` are free, and larger ones cost in proportion to their excess. A y with
    several columns gets a model for each, and they share their kernel values.

    Examples
    --------
    >>> from gpusvm import SVR
    >>> X, y = [[0], [1], [2], [3]], [0, 2, 4, 6]
    >>> model = SVR(kernel="linear", C=10, epsilon=0.01).fit(X, y)
    >>> model.predict([[5]]).round().tolist()
    [10.0]
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelMachine._parameter_constraints,
        "C": POSITIVE_OR_INFINITE,
        "epsilon": [Interval(Real, 0.0, None, closed="left")],
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: str | float = "auto",
        verbose: bool | int = False,
        max_iter: int = -1,
        device: str = "auto",
        warm_start: bool = False,
        checkpoint: FileName | None = None,
        history: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def _tube(self) -> dict[str, float]:
        return {"epsilon": float(self.epsilon)}


@docstrings.documented(docstrings.UNPAIRED, C=_COST)
class NuSVR(KernelRegressor):
    """Support vector regression by ν, in place of ``sklearn.svm.NuSVR``.

    It is ``SVR`` with a tube whose width is fitted, so that at most the share ν of the samples lie
    outside it.

    Examples
    --------
    >>> from gpusvm import NuSVR
    >>> X, y = [[0], [1], [2], [3]], [0, 2, 4, 6]
    >>> model = NuSVR(kernel="linear", C=10).fit(X, y)
    >>> model.predict([[5]]).round().tolist()
    [10.0]
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelMachine._parameter_constraints,
        "C": [Interval(Real, 0.0, None, closed="neither")],  # the sums are in proportion to it
        "nu": FRACTION,
    }

    def __init__(
        self,
        *,
        nu: float = 0.5,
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
        device: str = "auto",
        warm_start: bool = False,
        checkpoint: FileName | None = None,
        history: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def _tube(self) -> dict[str, float]:
        return {"nu": float(self.nu)}
