"""What a LIBSVM model says about the rows of a data file."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from gpusvm.core.arrays import Array
from gpusvm.core.expansion import Expansion
from gpusvm.io.dataset import with_width
from gpusvm.io.libsvm_model import CLASSIFIERS, ONE_CLASS, LibsvmModel
from gpusvm.training.fit import terms_of
from gpusvm.training.foreign import careful
from gpusvm.training.multiclass import most_voted
from gpusvm.training.prediction import Predictor
from gpusvm.training.probability import class_probabilities
from gpusvm.training.uncertainty import inlier_probability


def predictions(
    model: LibsvmModel, X: csr_array, device: str, with_probabilities: bool = False
) -> tuple[Array, Array]:
    """Each row's label or value, and its (rows, classes or 0) probabilities."""
    n_classes, none = len(model.labels), np.empty((X.shape[0], 0))
    if n_classes == 1:
        return model.labels.repeat(X.shape[0]), np.ones((X.shape[0], int(with_probabilities)))
    if model.svm_type in CLASSIFIERS and with_probabilities:
        sigmoids = (model.prob_a, model.prob_b, n_classes)
        chances = decisions(model, X, device, lambda v: class_probabilities(v, *sigmoids))
        return model.labels[chances.argmax(axis=1)], chances
    if model.svm_type in CLASSIFIERS:
        return model.labels[decisions(model, X, device, lambda v: most_voted(v, n_classes))], none
    values = decisions(model, X, device)
    if model.svm_type != ONE_CLASS:
        return values, none
    if not with_probabilities:
        return np.where(values > 0, 1, -1), none
    inlier = inlier_probability(values, model.density_marks)
    return np.where(values > 0, 1, -1), np.column_stack([inlier, 1 - inlier])


def decisions(
    model: LibsvmModel, X: csr_array, device: str, reduce: Callable[[Array], Array] = np.ravel
) -> Array:
    """In float64, as svm-predict. A feature that only one side has is zero on the other."""

    def checked(values: Array) -> Array:
        if not np.isfinite(values).all():
            raise ValueError("the decision values overflow float64. Scale the data.")
        return reduce(values)

    width = max(X.shape[1], model.vectors.shape[1]) if model.vectors.shape[0] else 1
    terms = terms_of(model.dual_coef, model.n_support)
    vectors = with_width(model.vectors, width)
    expansion = Expansion(careful(model.kernel, vectors), vectors, len(model.intercepts), *terms)
    with np.errstate(over="ignore", invalid="ignore"):
        predictor = Predictor(expansion, model.intercepts, tol=0.0)
        return predictor.apply(with_width(X, width), device, checked)


def regression_scores(predicted: Array, actual: Array) -> tuple[float, float]:
    """The mean squared error, and the squared correlation."""
    with np.errstate(all="ignore"):
        p, a = predicted - predicted.mean(), actual - actual.mean()
        return np.square(predicted - actual).mean(), (p @ a) ** 2 / ((p @ p) * (a @ a))
