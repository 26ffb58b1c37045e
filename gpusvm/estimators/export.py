"""Copies in which our models are exchanged for scikit-learn's. Ours are known by ``_namesake``."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils.validation import check_is_fitted

from gpusvm.core.arrays import Array
from gpusvm.core.data import as_dense
from gpusvm.core.kernel import KINDS, NAMES, PRECOMPUTED, Kernel
from gpusvm.estimators.copying import copy_with
from gpusvm.estimators.sklearn_private import NAMESAKES

_ANSWERS = {"predict", "predict_proba", "decision_function", "score_samples", "transform"}
_ABOUT_INPUT = ("n_features_in_", "feature_names_in_")
COMMON_ATTRIBUTES = (
    *_ABOUT_INPUT,
    "classes_",
    "class_weight_",
    "n_iter_",
    "fit_status_",
    "offset_",
)
TRAINING_ROWS = "_BaseLibSVM__Xfit"  # where scikit-learn keeps them for a callable kernel


def exported(whole: Any, classes: dict[type, type]) -> Any:
    """Copy an object with scikit-learn's models in it. Instances of ``classes`` change class."""
    return converted(whole, _theirs, classes)


def is_ours(model: Any) -> bool:
    return hasattr(type(model), "_namesake")


def is_fitted(model: Any) -> bool:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def _is_an_svm(model: Any) -> bool:
    return is_ours(model) or isinstance(model, tuple(NAMESAKES.values()))


def converted(whole: Any, convert: Callable[[Any], Any], classes: dict[type, type]) -> Any:
    """``convert`` gives None for a model that is already on the right side."""
    if _is_an_svm(whole):
        check_is_fitted(whole)
    found = False

    def exchange(part: Any) -> Any:
        nonlocal found
        if not _is_an_svm(part) or _has_own_answers(part):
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
    if not is_ours(model):
        return None
    if model._namesake is None:
        raise TypeError(f"scikit-learn has no counterpart of {_full_name(model)}.")
    kind, fitted = NAMESAKES[model._namesake], is_fitted(model)
    if model._namesake.startswith("Linear"):
        return linear_twin(model, kind)
    kernel = model._fitted_kernel[0] if fitted else KINDS.get(str(model.kernel), PRECOMPUTED)
    if kernel > PRECOMPUTED:  # the last of LIBSVM's
        raise ValueError(f"scikit-learn has no {NAMES[kernel].capitalize()} kernel.")
    if not fitted:  # such as the template of a search or an ensemble
        return unfitted_twin(model, kind)
    dual_coef, intercepts = as_dense(model.dual_coef_), model.intercept_
    if not is_regressor(model) or len(intercepts) == 1:
        return _kernel_twin(model, kind, dual_coef, intercepts)
    several = MultiOutputRegressor(unfitted_twin(model, kind))
    several.estimators_ = [
        _kernel_twin(model, kind, dual_coef[[k]], intercepts[[k]]) for k in range(len(intercepts))
    ]
    return copy_attributes(model, several, _ABOUT_INPUT)


def _kernel_twin(model: Any, kind: type, dual_coef: Array, intercepts: Array) -> Any:
    twin = copy_attributes(model, unfitted_twin(model, kind), COMMON_ATTRIBUTES)
    kernel, support, n_support = Kernel(*model._fitted_kernel), model.support_, model.n_support_
    # scikit-learn predicts with its parameters as they stand, not as they were fitted.
    twin.set_params(kernel=NAMES[kernel.kind], coef0=kernel.coef0, degree=kernel.degree)
    if is_classifier(model):
        twin.break_ties = model.break_ties  # not always a parameter
    shape = model.shape_fit_
    if model._callable:
        (twin.kernel, rows), (support, n_kept) = model._callable, model._kept_places()
        shape = n_kept, n_kept
        setattr(twin, TRAINING_ROWS, rows)
    vectors = model.support_vectors_
    if not is_classifier(model):  # of several targets, each has its own vectors
        used = np.flatnonzero(dual_coef[0])
        support, dual_coef, n_support = support[used], dual_coef[:, used], np.full(2, len(used))
        vectors = vectors if kernel.is_precomputed else vectors[used]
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


def linear_twin(model: Any, kind: type) -> Any:
    return copy_attributes(
        model, unfitted_twin(model, kind), (*COMMON_ATTRIBUTES, "coef_", "intercept_")
    )


def unfitted_twin(model: Any, kind: type) -> Any:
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


def copy_attributes(source: Any, twin: Any, names: tuple[str, ...]) -> Any:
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
