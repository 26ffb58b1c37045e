"""Fitted models to and from scikit-learn's own classes."""

from copy import copy, deepcopy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.base import is_classifier, is_regressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gpusvm.core.arrays import Array
from gpusvm.core.data import as_dense, canonical
from gpusvm.core.kernel import KINDS, NAMES, PRECOMPUTED, TANIMOTO, Kernel
from gpusvm.estimators.assembly import KERNEL_MACHINES, assemble, kernel_machine_type
from gpusvm.estimators.linear import LinearSVC, LinearSVR
from gpusvm.training.foreign import foreign_fit

_LINEAR = (LinearSVC, LinearSVR)
_ABOUT_INPUT = ("n_features_in_", "feature_names_in_")
_SHARED = (*_ABOUT_INPUT, "classes_", "class_weight_", "n_iter_", "fit_status_", "offset_")
_TRAINING_ROWS = "_BaseLibSVM__Xfit"  # where scikit-learn keeps them for a callable kernel


def to_sklearn(model: Any) -> Any:
    """A fitted copy that is scikit-learn's own, and needs no gpusvm to load or predict.

    A regressor with several targets becomes a MultiOutputRegressor.
    """
    if isinstance(model, Pipeline):
        return _with_last_step(model, to_sklearn(model[-1]))
    for kind in _LINEAR:
        if isinstance(model, kind):
            return _linear_twin(model, getattr(svm, kind.__name__))
    svm_type = kernel_machine_type(model)
    if svm_type is None:
        raise TypeError(f"scikit-learn has no counterpart of {_full_name(model)}.")
    check_is_fitted(model)
    if model._fitted_kernel[0] == TANIMOTO:
        raise ValueError("scikit-learn has no Tanimoto kernel.")
    kind = getattr(svm, KERNEL_MACHINES[svm_type].__name__)
    dual_coef, intercepts = as_dense(model.dual_coef_), model.intercept_
    if not is_regressor(model) or len(intercepts) == 1:
        return _kernel_twin(model, kind, dual_coef, intercepts)
    several = MultiOutputRegressor(_unfitted_twin(model, kind))
    several.estimators_ = [
        _kernel_twin(model, kind, dual_coef[[k]], intercepts[[k]]) for k in range(len(intercepts))
    ]
    return _copy_attributes(model, several, _ABOUT_INPUT)


def from_sklearn(model: Any, *, device: str = "auto") -> Any:
    """A gpusvm copy of a fitted model of ``sklearn.svm``, or of a Pipeline that ends in one."""
    if isinstance(model, Pipeline):
        return _with_last_step(model, from_sklearn(model[-1], device=device))
    kinds = (*KERNEL_MACHINES, *_LINEAR)
    kind = next((each for each in kinds if isinstance(model, getattr(svm, each.__name__))), None)
    if kind is None:
        raise TypeError(f"from_sklearn takes a model of sklearn.svm, not {_full_name(model)}.")
    if kind in _LINEAR:
        twin = _linear_twin(model, kind)
        twin.device, twin.device_ = device, "cpu"
        return twin
    check_is_fitted(model)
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
    if model._callable:
        twin.kernel, rows = model._callable
        setattr(twin, _TRAINING_ROWS, rows)
    vectors = model.support_vectors_
    if not is_classifier(model):  # of several targets, each has its own vectors
        used = np.flatnonzero(dual_coef[0])
        support, dual_coef, n_support = support[used], dual_coef[:, used], np.full(2, len(used))
        vectors = vectors if kernel.kind == PRECOMPUTED else vectors[used]
    twin._sparse = sparse.issparse(vectors)
    form = _every_entry if twin._sparse else np.ascontiguousarray
    twin.support_vectors_ = _with_int32(vectors) if twin._sparse else vectors.copy()
    twin.support_, twin._n_support = support.astype(np.int32), n_support.astype(np.int32)
    twin.dual_coef_, twin._dual_coef_ = form(1.0 * dual_coef), form(model._sign() * dual_coef)
    twin.intercept_, twin._intercept_ = intercepts.copy(), model._sign() * intercepts
    twin._probA, twin._probB = (np.array(getattr(model, each, [])) for each in ("probA_", "probB_"))
    twin._effective_probability = bool(twin._probA.size)
    twin._gamma, twin.shape_fit_ = kernel.gamma, model.shape_fit_
    twin._num_iter = np.array(model.n_iter_, np.int32, ndmin=1)
    return twin


def _linear_twin(model: Any, kind: type) -> Any:
    check_is_fitted(model)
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


def _with_last_step(pipeline: Pipeline, last: Any) -> Pipeline:
    twin = copy(pipeline)
    twin.steps = [*deepcopy(pipeline.steps[:-1]), (pipeline.steps[-1][0], last)]
    return twin


def _with_int32(matrix: Any) -> Any:
    matrix = matrix.copy()
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix


def _every_entry(values: Array) -> Any:
    """With its zeros stored: scikit-learn hands LIBSVM the matrix's data as a dense array."""
    matrix = sparse.csr_matrix(np.ones(values.shape))
    matrix.data = values.ravel()
    return matrix


def _full_name(model: object) -> str:
    return f"{type(model).__module__.partition('.')[0]}.{type(model).__name__}"
