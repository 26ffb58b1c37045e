"""Novelty detection."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from gpusvm.core.arrays import Array
from gpusvm.estimators.base import FRACTION, Constraints, KernelChoice, KernelMachine
from gpusvm.estimators.inputs import fitting, read_weights, store_parameters
from gpusvm.training.fit import fit_single
from gpusvm.training.formulations import one_class


class OneClassSVM(OutlierMixin, KernelMachine):
    """``sklearn.svm.OneClassSVM``, with the additions of ``SVC``."""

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
    ) -> None:
        store_parameters(self, locals())

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on X (samples, features). ``y`` is ignored."""
        with fitting(self):
            rows, _ = self._read_training_set(X, None, supervised=False)
            weights = read_weights(sample_weight, rows.shape)
            used = np.flatnonzero(weights).astype(np.int32)
            batch = one_class(used, weights[used], float(self.nu))
            share_of_tol = min(1.0, self.nu * weights.sum())  # f is in proportion to Σβ
            fit = self._train(rows, lambda solver: fit_single(solver, batch, share_of_tol))
            self.n_iter_, self.offset_ = int(fit.steps[0]), -self.intercept_
        return self

    def decision_function(self, X: Any) -> Array:
        """(samples,): positive for inliers."""
        return self._reduce_decisions(X, np.ravel)

    def score_samples(self, X: Any) -> Array:
        """The decision function without its offset."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Array:
        """1 for inliers and -1 for outliers."""
        return np.where(self.decision_function(X) > 0, 1, -1).astype(np.intp)
