"""What a LIBSVM or LIBLINEAR model says about the rows of a data file."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from gpusvm.core.arrays import Array
from gpusvm.core.expansion import Expansion
from gpusvm.io.dataset import with_width
from gpusvm.io.libsvm_model import CLASSIFIERS, ONE_CLASS, LibsvmModel
from gpusvm.io.models import Model
from gpusvm.io.predictions import Predictions
from gpusvm.training.fit import terms_of
from gpusvm.training.foreign import careful
from gpusvm.training.multiclass import most_voted
from gpusvm.training.prediction import Predictor
from gpusvm.training.probability import class_probabilities
from gpusvm.training.uncertainty import inlier_probability


def predictions(
    model: Model,
    X: csr_array,
    device: str,
    with_probabilities: bool = False,
    with_values: bool = False,
) -> Predictions:
    n_classes, n_rows = len(model.labels), X.shape[0]
    if n_classes == 1:
        ones = (np.ones((n_rows, int(wanted))) for wanted in (with_probabilities, with_values))
        return Predictions(model.labels.repeat(n_rows), *ones)

    def answers(values: Array) -> Array:
        chances = _chances(model, values) if with_probabilities else values[:, :0]
        chosen = _chosen(model, values, chances)
        return np.column_stack([chosen, chances, values if with_values else values[:, :0]])

    table = decisions(model, X, device, answers)
    predicted = model.labels[table[:, 0].astype(np.intp)] if n_classes else table[:, 0]
    n_chances = (2 if model.svm_type == ONE_CLASS else n_classes) * with_probabilities
    return Predictions(predicted, *np.hsplit(table[:, 1:], [n_chances]))


def _chances(model: Model, values: Array) -> Array:
    assert isinstance(model, LibsvmModel)
    if model.svm_type in CLASSIFIERS:
        return class_probabilities(values, model.prob_a, model.prob_b, len(model.labels))
    if model.svm_type != ONE_CLASS:
        return values[:, :0]
    inlier = inlier_probability(values[:, 0], model.density_marks)
    return np.column_stack([inlier, 1 - inlier])


def _chosen(model: Model, values: Array, chances: Array) -> Array:
    """Each row's place in the labels, or for the other models its answer."""
    if model.svm_type not in CLASSIFIERS:
        return np.where(values > 0, 1, -1) if model.svm_type == ONE_CLASS else values
    if chances.size:
        return chances.argmax(axis=1)
    if isinstance(model, LibsvmModel):
        return most_voted(values, len(model.labels))
    return values.argmax(axis=1) if len(model.labels) > 2 else values[:, 0] <= 0


def decisions(
    model: Model, X: csr_array, device: str, reduce: Callable[[Array], Array] = np.ravel
) -> Array:
    """In float64, as svm-predict. A feature that only one side has is zero on the other."""

    def checked(values: Array) -> Array:
        if not np.isfinite(values).all():
            raise ValueError("the decision values overflow float64. Scale the data.")
        return reduce(values)

    if not isinstance(model, LibsvmModel):
        X, n_classes = with_width(X, len(model.w) + 1), len(model.labels)
        outputs = slice(1 if n_classes == 2 else None)  # Crammer and Singer's second mirrors it.
        return checked((X @ np.pad(model.w, [(1, 0), (0, 0)]) + model.intercepts)[:, outputs])
    width = max(X.shape[1], model.vectors.shape[1]) if model.vectors.shape[0] else 1
    with np.errstate(over="ignore", invalid="ignore"):
        return _predictor(model, width).apply(with_width(X, width), device, checked)


def _predictor(model: LibsvmModel, width: int) -> Predictor:
    """The last one is kept, as svmutil's callers often predict one row at a time."""
    if (predictor := model.predictors.get(width)) is None:
        terms, vectors = (
            terms_of(model.dual_coef, model.n_support),
            with_width(model.vectors, width),
        )
        kernel, n_outputs = careful(model.kernel, vectors), len(model.intercepts)
        predictor = Predictor(Expansion(kernel, vectors, n_outputs, *terms), model.intercepts, 0.0)
        model.predictors.clear()
        model.predictors[width] = predictor
    return predictor


def regression_scores(predicted: Array, actual: Array) -> tuple[float, float]:
    """The mean squared error, and the squared correlation."""
    with np.errstate(all="ignore"):
        p, a = predicted - predicted.mean(), actual - actual.mean()
        return np.square(predicted - actual).mean(), (p @ a) ** 2 / ((p @ p) * (a @ a))
