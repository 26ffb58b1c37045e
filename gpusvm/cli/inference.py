"""What a LIBSVM or LIBLINEAR model says about the rows of a data file."""

import numpy as np
from scipy.sparse import csr_array

from gpusvm.core.arrays import Array
from gpusvm.core.expansion import Expansion
from gpusvm.core.readout import PLAIN, PROBABILITIES, WINNERS, Readout, read_on_host
from gpusvm.io.dataset import with_width
from gpusvm.io.libsvm_model import CLASSIFIERS, ONE_CLASS, LibsvmModel
from gpusvm.io.models import Model
from gpusvm.io.predictions import Predictions
from gpusvm.prediction.predictor import Predictor, finite_result
from gpusvm.training.fit import terms_of
from gpusvm.training.foreign import guarded_against_cancellation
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

    none, is_classifier = np.empty((n_rows, 0)), model.svm_type in CLASSIFIERS
    by_pairs = is_classifier and isinstance(model, LibsvmModel)
    values = decisions(model, X, device) if with_values or not by_pairs else none

    def read(readout: Readout) -> Array:
        return readout(values) if with_values else decisions(model, X, device, readout)

    chances = none
    if with_probabilities and is_classifier:
        assert isinstance(model, LibsvmModel)
        chances = read(Readout(PROBABILITIES, n_classes, np.array([model.prob_a, model.prob_b])))
        predicted = model.labels[chances.argmax(axis=1)]
    elif by_pairs:
        predicted = model.labels[read(Readout(WINNERS, n_classes))]
    elif is_classifier:
        predicted = model.labels[
            values.argmax(axis=1) if n_classes > 2 else 1 * (values[:, 0] <= 0)
        ]
    elif model.svm_type == ONE_CLASS:
        predicted = np.where(values[:, 0] > 0, 1.0, -1.0)
        if with_probabilities:
            assert isinstance(model, LibsvmModel)
            inlier = inlier_probability(values[:, 0], model.density_marks)
            chances = np.column_stack([inlier, 1 - inlier])
    else:
        predicted = values[:, 0]
    return Predictions(predicted, chances, values if with_values else none)


def decisions(model: Model, X: csr_array, device: str, readout: Readout = PLAIN) -> Array:
    """Compute decision values in float64, as svm-predict does.

    A feature that only one side has is zero on the other.
    """
    if not isinstance(model, LibsvmModel):
        X, n_classes = with_width(X, len(model.w) + 1), len(model.labels)
        outputs = slice(1 if n_classes == 2 else None)  # Crammer and Singer's second mirrors it.
        values = (X @ np.pad(model.w, [(1, 0), (0, 0)]) + model.intercepts)[:, outputs]
        return finite_result(read_on_host(readout, values))
    width = max(X.shape[1], model.vectors.shape[1]) if model.vectors.shape[0] else 1
    return _predictor(model, width).apply(with_width(X, width), device, readout)


def _predictor(model: LibsvmModel, width: int) -> Predictor:
    """The last one is kept, as svmutil's callers often predict one row at a time."""
    if (predictor := model.predictors.get(width)) is None:
        terms = terms_of(model.dual_coef, model.n_support)
        vectors = with_width(model.vectors, width)
        kernel, n_outputs = (
            guarded_against_cancellation(model.kernel, vectors),
            len(model.intercepts),
        )
        predictor = Predictor(Expansion(kernel, vectors, n_outputs, *terms), model.intercepts, 0.0)
        model.predictors.clear()
        model.predictors[width] = predictor
    return predictor


def regression_scores(predicted: Array, actual: Array) -> tuple[float, float]:
    """The mean squared error, and the squared correlation."""
    with np.errstate(all="ignore"):
        p, a = predicted - predicted.mean(), actual - actual.mean()
        return np.square(predicted - actual).mean(), float((p @ a) ** 2 / ((p @ p) * (a @ a)))
