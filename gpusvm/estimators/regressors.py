"""Support vector regression."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import check_array
from sklearn.utils._param_validation import Interval

from gpusvm.core.arrays import Array
from gpusvm.core.problem import Batch
from gpusvm.estimators.base import (
    FRACTION,
    POSITIVE_OR_INFINITE,
    Constraints,
    KernelChoice,
    KernelMachine,
)
from gpusvm.estimators.inputs import fitting, read_weights, store_parameters
from gpusvm.training.fit import fit_single
from gpusvm.training.formulations import epsilon_regression, nu_regression


class KernelRegressor(RegressorMixin, KernelMachine):
    def _batch(self, rows: Array, y: Array, weights: Array) -> Batch:
        raise NotImplementedError

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on X (samples, features) and y (samples,). A sample's weight multiplies its C."""
        with fitting(self):
            rows, targets = self._read_training_set(X, y)
            targets = check_array(targets, dtype=np.float64, ensure_2d=False, input_name="y")
            weights = read_weights(sample_weight, rows.shape)
            used = np.flatnonzero(weights).astype(np.int32)
            batch = self._batch(used, targets[used], weights[used])
            self.n_iter_ = int(self._train(rows, lambda solver: fit_single(solver, batch)).steps[0])
        return self

    def predict(self, X: Any) -> Array:
        """The predicted targets, (samples,)."""
        return self._reduce_decisions(X, np.ravel)


class SVR(KernelRegressor):
    """ε-support vector regression: ``sklearn.svm.SVR``, with the additions of ``SVC``."""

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
    ) -> None:
        store_parameters(self, locals())

    def _batch(self, rows: Array, y: Array, weights: Array) -> Batch:
        return epsilon_regression(rows, y, weights, float(self.C), float(self.epsilon))


class NuSVR(KernelRegressor):
    """ν-support vector regression: ``sklearn.svm.NuSVR``, with the additions of ``SVC``."""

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
    ) -> None:
        store_parameters(self, locals())

    def _batch(self, rows: Array, y: Array, weights: Array) -> Batch:
        return nu_regression(rows, y, weights, float(self.C), float(self.nu))
