"""Models to and from scikit-learn's own classes, alone or inside other objects."""

from functools import partial
from typing import Any

from sklearn.base import is_classifier

from gpusvm.core.data import as_dense, canonical
from gpusvm.core.kernel import KINDS, Kernel
from gpusvm.estimators import sklearn_private
from gpusvm.estimators.assembly import KERNEL_MACHINES, assemble
from gpusvm.estimators.export import (
    COMMON_ATTRIBUTES,
    TRAINING_ROWS,
    converted,
    copy_attributes,
    exported,
    is_fitted,
    is_ours,
    linear_twin,
    unfitted_twin,
)
from gpusvm.estimators.linear import LinearSVC, LinearSVR
from gpusvm.estimators.search.grid import GridSearchCV
from gpusvm.estimators.sklearn_private import NAMESAKES
from gpusvm.training.foreign import foreign_fit

_LINEAR = (LinearSVC, LinearSVR)


def to_sklearn(model: Any) -> Any:
    """Make a copy that needs no gpusvm to load or predict.

    Parameters
    ----------
    model : object
        A fitted model, or whatever holds some, such as a Pipeline, a search or an ensemble.

    Returns
    -------
    object
        The copy. A regressor with several targets becomes a MultiOutputRegressor.

    Examples
    --------
    >>> import gpusvm
    >>> model = gpusvm.SVC().fit([[0], [1]], [3, 7])
    >>> gpusvm.to_sklearn(model).predict([[1]]).tolist()
    [7]
    """
    return exported(model, {GridSearchCV: sklearn_private.GridSearchCV})


def from_sklearn(model: Any, *, device: str = "auto") -> Any:
    """Make a copy in which scikit-learn's fitted SVMs are gpusvm's, with no new fit.

    Parameters
    ----------
    model : object
        A fitted model of ``sklearn.svm``, or whatever holds some, such as a Pipeline.
    device : "auto", "cpu", "cuda", "cuda:N" or "cuda:all", default="auto"
        Where the copies predict.

    Returns
    -------
    object
        The copy.

    Examples
    --------
    >>> import gpusvm
    >>> from sklearn import svm
    >>> gpusvm.from_sklearn(svm.SVC().fit([[0], [1]], [3, 7])).predict([[1]]).tolist()
    [7]
    """
    return converted(
        model, partial(_ours, device=device), {sklearn_private.GridSearchCV: GridSearchCV}
    )


def _ours(model: Any, device: str) -> Any:
    if is_ours(model):
        return None
    kinds = (*KERNEL_MACHINES, *_LINEAR)
    kind = next(each for each in kinds if isinstance(model, NAMESAKES[each.__name__]))
    if not is_fitted(model):
        return unfitted_twin(model, kind).set_params(device=device)
    if kind in _LINEAR:
        twin = linear_twin(model, kind)
        twin.device, twin.device_ = device, "cpu"
        return twin
    twin = copy_attributes(model, unfitted_twin(model, kind), COMMON_ATTRIBUTES).set_params(
        device=device
    )
    shape, name = model.shape_fit_, "precomputed" if callable(model.kernel) else model.kernel
    if callable(model.kernel):
        twin._callable, shape = (model.kernel, getattr(model, TRAINING_ROWS)), shape[:1] * 2
    kernel = Kernel(KINDS[name], float(model._gamma), float(model.coef0), int(model.degree))
    arrays = (model.support_, model.n_support_, as_dense(model._dual_coef_), model._intercept_)
    if is_classifier(model) and len(model.n_support_) != len(model.classes_):
        raise ValueError("scikit-learn dropped a class of weight zero, and mislabels the others.")
    fit = foreign_fit(*arrays, (model._probA, model._probB) if is_classifier(model) else ((), ()))
    assemble(twin, fit, kernel, canonical(model.support_vectors_), shape)
    return copy_attributes(model, twin, COMMON_ATTRIBUTES)
