"""Estimators that fit one model on all workers of a Dask cluster. See docs/devices.md.

Dask is imported only for a fit or for lazy input, so a fitted model loads and predicts without it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from numpy.typing import ArrayLike
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if

from gpusvm.core.data import row_checksums
from gpusvm.core.errors import WorkerLostError
from gpusvm.dask.lazy import computed, lazily
from gpusvm.estimators import classifiers, docstrings, one_class, regressors
from gpusvm.estimators.base import KernelMachine
from gpusvm.solver.solve import Settings, Solver

__all__ = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM", "WorkerLostError"]


class _OnCluster(KernelMachine):
    @contextmanager
    def _training_set(self, X: Any, y: Any, sample_weight: Any) -> Iterator[tuple[Any, Any, Any]]:
        if callable(self.kernel) or self.kernel == "precomputed":
            raise ValueError(
                "A precomputed or callable kernel needs the whole kernel matrix in one place, so "
                f"it cannot be fitted on a cluster. Use gpusvm.{type(self).__name__}."
            )
        if not (find_spec("dask") and find_spec("distributed")):
            raise ModuleNotFoundError('A fit on a cluster needs Dask: pip install "gpusvm[dask]"')
        from gpusvm.dask.training import on_workers

        self._callable = None
        with on_workers(self, X, y, sample_weight) as training_set:
            yield training_set

    def _make_solver(self, rows: Any, settings: Settings, n_fits: int) -> tuple[Solver, str]:
        from gpusvm.dask.training import solver_for

        return solver_for(rows, self._kernel_parameters(), settings), rows.device_name

    def _contents(self, rows: Any) -> Any:
        return rows.by_row(row_checksums)


class _Classifier(_OnCluster, classifiers.KernelClassifier):
    predict = lazily(classifiers.KernelClassifier.predict)
    decision_function = lazily(classifiers.KernelClassifier.decision_function)
    predict_proba = available_if(classifiers.KernelClassifier._offers_probabilities)(
        lazily(classifiers.KernelClassifier.predict_proba)
    )

    @docstrings.described("""float
            The weighted fraction of samples that are predicted correctly.""")
    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the accuracy. The labels come to the client, and X does not."""
        y, predicted, sample_weight = computed(y, self.predict(X), sample_weight)
        return accuracy_score(y, predicted, sample_weight=sample_weight)


class _Regressor(_OnCluster, regressors.KernelRegressor):
    predict = lazily(regressors.KernelRegressor.predict)

    @docstrings.described("""float
            The coefficient of determination.""")
    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute R². The targets come to the client, and X does not."""
        y, predicted, sample_weight = computed(y, self.predict(X), sample_weight)
        return r2_score(y, predicted, sample_weight=sample_weight)


def _documented[Kind: type](kind: Kind) -> Kind:
    """Append the ordinary estimator's sections, from its Parameters on."""
    if kind.__doc__:
        _, heading, sections = str(kind.__bases__[-1].__doc__).partition("Parameters\n")
        kind.__doc__ += (
            "\n\nX may be a Dask array or data frame, and predictions for one are lazy. The fit"
            "\nneeds a ``distributed.Client``; the example below is the ordinary estimator's.\n\n"
            f"{heading}{sections}"
        )
    return kind


@_documented
class SVC(_Classifier, classifiers.SVC):
    """``gpusvm.SVC``, fitted on the workers of the current Dask client."""


@_documented
class NuSVC(_Classifier, classifiers.NuSVC):
    """``gpusvm.NuSVC``, fitted on the workers of the current Dask client."""


@_documented
class SVR(_Regressor, regressors.SVR):
    """``gpusvm.SVR``, fitted on the workers of the current Dask client."""


@_documented
class NuSVR(_Regressor, regressors.NuSVR):
    """``gpusvm.NuSVR``, fitted on the workers of the current Dask client."""


@_documented
class OneClassSVM(_OnCluster, one_class.OneClassSVM):
    """``gpusvm.OneClassSVM``, fitted on the workers of the current Dask client."""

    predict = lazily(one_class.OneClassSVM.predict)
    decision_function = lazily(one_class.OneClassSVM.decision_function)
