"""Novelty detection."""

from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from gpusvm.core.arrays import Array
from gpusvm.core.kernel import Kernel
from gpusvm.estimators import docstrings
from gpusvm.estimators.base import FRACTION, Constraints, KernelChoice, KernelMachine
from gpusvm.estimators.inputs import library_of, read_weights, store_parameters
from gpusvm.io.files import FileName
from gpusvm.training.fit import Fit
from gpusvm.training.recipes import Recipe
from gpusvm.training.unpaired import novelty


@docstrings.documented(
    {
        **docstrings.UNPAIRED,
        "offset_": """ndarray of shape (1,)
        What decision_function subtracts from score_samples.""",
    }
)
class OneClassSVM(OutlierMixin, KernelMachine):
    """Novelty detection, in place of ``sklearn.svm.OneClassSVM``.

    It finds a region that holds all but the share ν of the training samples.

    Examples
    --------
    >>> from gpusvm import OneClassSVM
    >>> X = [[0], [1], [2], [3], [4]]
    >>> model = OneClassSVM(nu=0.2, gamma=0.1).fit(X)
    >>> model.predict([[2], [9]]).tolist()
    [1, -1]
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelMachine._parameter_constraints,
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
        device: str = "auto",
        warm_start: bool = False,
        checkpoint: FileName | None = None,
    ) -> None:
        store_parameters(self, locals())

    @docstrings.described(
        docstrings.FITTED,
        y="""None
            Ignored, and there only for pipelines.""",
    )
    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the region in which the samples lie."""
        return self._fit(X, None, sample_weight)

    def _recipe(self, targets: None, sample_weight: Any, shape: tuple[int, int]) -> Recipe:
        return novelty(read_weights(sample_weight, shape), float(self.nu))

    def _adopt(self, fit: Fit, kernel: Kernel, shape: tuple[int, int], device: str) -> None:
        super()._adopt(fit, kernel, shape, device)
        self.offset_ = -self.intercept_

    @docstrings.described("""ndarray of shape (n_samples,)
            Positive for inliers, and negative for outliers.""")
    def decision_function(self, X: Any) -> Array:
        """Compute how far inside the learnt region each sample lies."""
        return self._read_out(X)[:, 0]

    @docstrings.described("""ndarray of shape (n_samples,)
            The lower it is, the more unusual the sample.""")
    def score_samples(self, X: Any) -> Array:
        """Compute the decision function without its offset."""
        return self.decision_function(X) + library_of(X).own(self.offset_)

    @docstrings.described("""ndarray of shape (n_samples,)
            1 for an inlier, and -1 for an outlier.""")
    def predict(self, X: Any) -> Array:
        """Tell inliers from outliers."""
        xp = library_of(X).xp
        return xp.astype(self.decision_function(X) > 0, xp.int64) * 2 - 1
