"""Models to and from scikit-learn's own classes, alone or inside other objects."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import _search
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils.validation import _is_fitted, check_is_fitted

from gpusvm.core.arrays import Array
from gpusvm.core.data import as_dense, canonical
from gpusvm.core.kernel import KINDS, NAMES, PRECOMPUTED, Kernel
from gpusvm.estimators.assembly import KERNEL_MACHINES, assemble, kernel_machine_type
from gpusvm.estimators.copying import copy_with
from gpusvm.estimators.linear import LinearSVC, LinearSVR
from gpusvm.estimators.saving import NAMESAKES, Versioned
from gpusvm.estimators.search.grid import GridSearchCV
from gpusvm.training.foreign import foreign_fit

_LINEAR = (LinearSVC, LinearSVR)
_SVMS = (Versioned, *NAMESAKES.values())
_ANSWERS = {"predict", "predict_proba", "decision_function", "score_samples", "transform"}
_ABOUT_INPUT = ("n_features_in_", "feature_names_in_")
_SHARED = (*_ABOUT_INPUT, "classes_", "class_weight_", "n_iter_", "fit_status_", "offset_")
_TRAINING_ROWS = "_BaseLibSVM__Xfit"  # where scikit-learn keeps them for a callable kernel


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
    return _converted(model, _theirs, {GridSearchCV: _search.GridSearchCV})


def from_sklearn(model: Any, *, device: str = "auto") -> Any:
    """Make a copy in which scikit-learn's fitted SVMs are gpusvm's, with no new fit.

    Parameters
    ----------
    model : object
        A fitted model of ``sklearn.svm``, or whatever holds some, such as a Pipeline.
    device : "auto", "cpu", "cuda" or "cuda:N", default="auto"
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
    return _converted(model, partial(_ours, device=device), {_search.GridSearchCV: GridSearchCV})


def _converted(whole: Any, convert: Callable[[Any], Any], classes: dict[type, type]) -> Any:
    """``convert`` gives None for a model that is already on the right side."""
    if isinstance(whole, _SVMS):
        check_is_fitted(whole)
    found = False

    def exchange(part: Any) -> Any:
        nonlocal found
        if not isinstance(part, _SVMS) or _has_own_answers(part):
            return None
        found = True
        return convert(part)

    twin = copy_with(whole, exchange, classes)
    if not found:
        raise TypeError(
            "A conversion takes an SVM, or an object that holds one, and not "
            f"{_full_name(whole)}. A subclass with its own predictions does not count."
        )
    return twin


def _has_own_answers(model: Any) -> bool:
    """Whether it is of somebody's subclass, whose methods a conversion would lose."""
    return any(
        kind.__module__.partition(".")[0] not in ("gpusvm", "sklearn")
        and _ANSWERS & set(vars(kind))
        for kind in type(model).__mro__
    )


def _theirs(model: Any) -> Any:
    if not isinstance(model, Versioned):
        return None
    for linear in _LINEAR:
        if isinstance(model, linear):
            return _linear_twin(model, NAMESAKES[linear.__name__])
    svm_type = kernel_machine_type(model)
    if svm_type is None:
        raise TypeError(f"scikit-learn has no counterpart of {_full_name(model)}.")
    kind, is_fitted = NAMESAKES[KERNEL_MACHINES[svm_type].__name__], _is_fitted(model)
    kernel = model._fitted_kernel[0] if is_fitted else KINDS.get(str(model.kernel), PRECOMPUTED)
    if kernel > PRECOMPUTED:  # the last of LIBSVM's
        raise ValueError(f"scikit-learn has no {NAMES[kernel].capitalize()} kernel.")
    if not is_fitted:  # such as the template of a search or an ensemble
        return _unfitted_twin(model, kind)
    dual_coef, intercepts = as_dense(model.dual_coef_), model.intercept_
    if not is_regressor(model) or len(intercepts) == 1:
        return _kernel_twin(model, kind, dual_coef, intercepts)
    several = MultiOutputRegressor(_unfitted_twin(model, kind))
    several.estimators_ = [
        _kernel_twin(model, kind, dual_coef[[k]], intercepts[[k]]) for k in range(len(intercepts))
    ]
    return _copy_attributes(model, several, _ABOUT_INPUT)


def _ours(model: Any, device: str) -> Any:
    if isinstance(model, Versioned):
        return None
    kinds = (*KERNEL_MACHINES, *_LINEAR)
    kind = next(each for each in kinds if isinstance(model, NAMESAKES[each.__name__]))
    if not _is_fitted(model):
        return _unfitted_twin(model, kind).set_params(device=device)
    if kind in _LINEAR:
        twin = _linear_twin(model, kind)
        twin.device, twin.device_ = device, "cpu"
        return twin
    twin = _copy_attributes(model, _unfitted_twin(model, kind), _SHARED).set_params(device=device)
    shape, name = model.shape_fit_, "precomputed" if callable(model.kernel) else model.kernel
    if callable(model.kernel):
        twin._callable, shape = (model.kernel, getattr(model, _TRAINING_ROWS)), shape[:1] * 2
    kernel = Kernel(KINDS[name], float(model._gamma), float(model.coef0), int(model.degree))
    arrays = (model.support_, model.n_support_, as_dense(model._dual_coef_), model._intercept_)
    if is_classifier(model) and len(model.n_support_) != len(model.classes_):
        raise ValueError("scikit-learn dropped a class of weight zero, and mislabels the others.")
    fit = foreign_fit(*arrays, (model._probA, model._probB) if is_classifier(model) else ((), ()))
    assemble(twin, fit, kernel, canonical(model.support_vectors_), shape)
    return _copy_attributes(model, twin, _SHARED)


def _kernel_twin(model: Any, kind: type, dual_coef: Array, intercepts: Array) -> Any:
    twin = _copy_attributes(model, _unfitted_twin(model, kind), _SHARED)
    kernel, support, n_support = Kernel(*model._fitted_kernel), model.support_, model.n_support_
    # scikit-learn predicts with its parameters as they stand, not as they were fitted.
    twin.set_params(kernel=NAMES[kernel.kind], coef0=kernel.coef0, degree=kernel.degree)
    if is_classifier(model):
        twin.break_ties = model.break_ties  # not always a parameter
    shape = model.shape_fit_
    if model._callable:
        (twin.kernel, rows), (support, n_kept) = model._callable, model._kept_places()
        shape = n_kept, n_kept
        setattr(twin, _TRAINING_ROWS, rows)
    vectors = model.support_vectors_
    if not is_classifier(model):  # of several targets, each has its own vectors
        used = np.flatnonzero(dual_coef[0])
        support, dual_coef, n_support = support[used], dual_coef[:, used], np.full(2, len(used))
        vectors = vectors if kernel.is_table else vectors[used]
    twin._sparse = sparse.issparse(vectors)
    form = _every_entry if twin._sparse else np.ascontiguousarray
    twin.support_vectors_ = _with_int32(vectors) if twin._sparse else vectors.copy()
    twin.support_, twin._n_support = support.astype(np.int32), n_support.astype(np.int32)
    twin.dual_coef_, twin._dual_coef_ = form(1.0 * dual_coef), form(model._sign() * dual_coef)
    twin.intercept_, twin._intercept_ = intercepts.copy(), model._sign() * intercepts
    twin._probA, twin._probB = (np.array(getattr(model, each, [])) for each in ("probA_", "probB_"))
    twin._effective_probability = bool(twin._probA.size)
    twin._gamma, twin.shape_fit_ = kernel.gamma, shape
    twin._num_iter = np.array(model.n_iter_, np.int32, ndmin=1)
    return twin


def _linear_twin(model: Any, kind: type) -> Any:
    return _copy_attributes(model, _unfitted_twin(model, kind), (*_SHARED, "coef_", "intercept_"))


def _unfitted_twin(model: Any, kind: type) -> Any:
    twin = kind()
    defaults = twin.get_params()
    given = {
        name: value for name, value in model.get_params(deep=False).items() if name in defaults
    }
    if given.get("cache_size") == "auto":
        del given["cache_size"]
    if not given.get("probability", True):  # scikit-learn warns of any value but its default
        del given["probability"]
    return twin.set_params(**given)


def _copy_attributes(source: Any, twin: Any, names: tuple[str, ...]) -> Any:
    vars(twin).update(
        {name: deepcopy(vars(source)[name]) for name in names if name in vars(source)}
    )
    return twin


def _with_int32(matrix: Any) -> Any:
    matrix = matrix.copy()
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix


def _every_entry(values: Array) -> Any:
    """Make a sparse matrix that stores its zeros too.

    scikit-learn hands LIBSVM its data as a dense array.
    """
    matrix = sparse.csr_matrix(np.ones(values.shape))
    matrix.data = values.ravel()
    return matrix


def _full_name(model: object) -> str:
    return f"{type(model).__module__.partition('.')[0]}.{type(model).__name__}"
