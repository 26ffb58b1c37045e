"""The linear estimators to and from LIBLINEAR's models."""

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gpusvm.core.data import as_dense
from gpusvm.estimators.libsvm import named_labels
from gpusvm.estimators.linear import LinearMachine, LinearSVC, LinearSVR
from gpusvm.io.files import FileFault, FileName
from gpusvm.io.liblinear_model import (
    CRAMMER_SINGER,
    HINGE,
    L1_PENALTY,
    SQUARED_HINGE,
    SQUARED_TUBE,
    TUBE,
    LinearModel,
)
from gpusvm.io.libsvm_model import C_SVC, ONE_CLASS


def as_liblinear(model: LinearMachine) -> LinearModel:
    """Convert a model for prediction only, which does not depend on the loss."""
    check_is_fitted(model)
    w = as_dense(model.coef_).reshape(-1, model.n_features_in_).T
    labels, extras = named_labels(model)
    solver = SQUARED_HINGE if is_classifier(model) else SQUARED_TUBE
    labels = labels[::-1] if len(labels) == 2 else labels
    return LinearModel(solver, w, 1.0, np.zeros(w.shape[1]) + model.intercept_, labels, 0.0, extras)


def from_liblinear(path: FileName, given: LinearModel) -> LinearMachine:
    if given.svm_type == ONE_CLASS or len(given.labels) == 1:
        raise FileFault.at(path, "no linear estimator has one class. Use gpusvm predict.")
    bias = {
        "fit_intercept": given.bias > 0,
        "intercept_scaling": given.bias if given.bias > 0 else 1,
    }
    model: LinearMachine
    if given.svm_type == C_SVC:
        model = LinearSVC(
            "l1" if given.solver == L1_PENALTY else "l2",
            "hinge" if given.solver == HINGE else "squared_hinge",
            multi_class="crammer_singer" if given.solver == CRAMMER_SINGER else "ovr",
        )
        names = given.extras.class_names
        classes = given.labels if names is None else np.array(names, object)[given.labels]
        order = np.argsort(classes)
        # Of two classes, scikit-learn's positive one is the greater.
        outputs, sign = (order, 1) if len(order) > 2 else (order[:1] * 0, 1 if order[0] else -1)
        model.classes_, model.coef_ = classes[order], sign * given.w.T[outputs]
        model.intercept_ = sign * given.intercepts[outputs]
    else:
        model = LinearSVR(loss=("" if given.solver == TUBE else "squared_") + "epsilon_insensitive")
        model.coef_, model.intercept_ = given.w.ravel(), given.intercepts
    model.n_features_in_, model.n_iter_, model.device_ = len(given.w), 0, "cpu"
    if given.extras.columns:
        model.feature_names_in_ = np.array(given.extras.columns, object)
    return model.set_params(**bias)
