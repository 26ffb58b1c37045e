"""``gpusvm predict``, in place of svm-predict and LIBLINEAR's predict."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from typing import IO

import numpy as np
from scipy.sparse import csr_array

from gpusvm.cli.arguments import Parser, check_output, read_data, reporter
from gpusvm.cli.inference import predictions, regression_scores
from gpusvm.cli.summary import laplace_line
from gpusvm.core.arrays import Array
from gpusvm.io.dataset import Dataset, as_numbers
from gpusvm.io.files import FileFault, FileName, quoted
from gpusvm.io.libsvm_model import REGRESSORS, LibsvmModel
from gpusvm.io.models import Model, read_model
from gpusvm.io.predictions import write_predictions

UNUSED_PROBABILITIES = "Model supports probability estimates, but disabled in prediction."


def parser() -> Parser:
    parser = Parser(
        "predict",
        "test_file model_file output_file",
        "Apply a model to a data file, and report how well it did.",
        "  gpusvm predict test.txt my.model predictions.txt\n"
        "  gpusvm predict -b 1 new.csv iris.csv.model predictions.csv\n"
        "  gpusvm predict --keep id --decision-values new.csv iris.csv.model scores.csv\n"
        "  cat test.txt | gpusvm predict -q - my.model -",
    )
    parser.add_argument("test_file", help="- is standard input")
    parser.add_argument("model_file", help="from gpusvm, LIBSVM or LIBLINEAR")
    parser.add_argument("output_file", help="- is standard output")
    parser.add_probability("also give probability estimates (default 0)")
    parser.add_argument("--decision-values", action="store_true", help="also give these")
    parser.add_keep()
    parser.add_quiet()
    parser.add_device()
    parser.add_table_options()
    return parser


def run(options: Namespace) -> None:
    check_output(options.output_file, options.test_file, options.model_file)
    model, say = read_model(options.model_file, _unpack), reporter(options, options.output_file)
    if options.probability and not model.has_probabilities:
        cure = "Train it with -b 1." if isinstance(model, LibsvmModel) else "It is a linear one."
        cause = f"the model has no probability estimates. {cure}"
        raise FileFault.at(options.model_file, cause)
    if model.has_probabilities and not options.probability and len(model.labels) != 1:
        say(UNUSED_PROBABILITIES)
    data = read_data(options.test_file, options, model.extras)
    for line in predict_to_file(model, data, options, options.output_file):
        say(line)


def predict_to_file(model: Model, data: Dataset, options: Namespace, path: str) -> list[str]:
    """Returns the result lines."""
    rows, wanted = rows_for(model, data), bool(options.probability) and model.has_probabilities
    answers = predictions(model, rows, options.device, wanted, options.decision_values)
    lines = []
    if wanted and isinstance(model, LibsvmModel) and model.svm_type in REGRESSORS:
        lines.append(laplace_line(model))
    lines += score_lines(model, data, answers.predicted)
    write_predictions(path, model, answers, data)
    return lines


def _unpack(path: FileName, stream: IO[bytes]) -> Model:
    # Only these files cost the import of scikit-learn.
    from gpusvm.estimators.liblinear import as_liblinear
    from gpusvm.estimators.libsvm import as_libsvm
    from gpusvm.estimators.linear import LinearMachine
    from gpusvm.estimators.storage import unpack

    estimator = unpack(path, stream)
    try:
        return (as_liblinear if isinstance(estimator, LinearMachine) else as_libsvm)(estimator)
    except (TypeError, ValueError) as error:
        raise FileFault.at(path, f"{error} Use gpusvm.load in Python.") from None


def rows_for(model: Model, data: Dataset) -> csr_array:
    if isinstance(model, LibsvmModel):
        is_precomputed, known = model.kernel.is_precomputed, model.vectors.indices
        needs = model.vectors.shape[1] - 1
    else:
        is_precomputed, known, needs = False, np.arange(len(model.w)) + 1, len(model.w)
    has = data.X.shape[1] - 1
    if is_precomputed and has < needs:
        cause = f"the model needs kernel values up to index {needs}, and the file ends at {has}."
        raise FileFault.at(data.path, cause)
    # Where columns are matched by place, a stray one would shift the others.
    by_place = data.columns is not None and model.extras.columns is None
    if by_place and (has < needs or (has > needs and data.y is None)):
        cause = (
            f"it has {has} feature columns, and the model {needs}, with no names to match. "
            "Set other columns aside with --target and --ignore."
        )
        raise FileFault.at(data.path, cause)
    scaling = model.extras.scaling
    known = scaling.features if scaling else known
    if not is_precomputed and known.size and known.all() and not data.X.indices.all():
        message = f"{data.path} uses index 0 and the model does not: check that both count from 1."
        warnings.warn(message, stacklevel=1)
    if not scaling:
        return data.X
    X = scaling.apply(data.X)
    # A value below the training range must not be refused for what scaling has made of it.
    return X.maximum(0) if isinstance(model, LibsvmModel) and model.kernel.traits.nonnegative else X


def score_lines(model: Model, data: Dataset, predicted: Array) -> Iterator[str]:
    if data.y is None or (data.y.dtype.kind == "f" and np.isnan(data.y).any()):
        return
    if model.svm_type in REGRESSORS:
        error, correlation = regression_scores(predicted, data.numeric_targets())
        yield f"Mean squared error = {error:g} (regression)"
        yield f"Squared correlation coefficient = {correlation:g} (regression)"
        return
    actual, names = data.y, model.extras.class_names
    if names is not None:
        predicted = np.array(names)[predicted]
    if actual.dtype.kind == "f" or names is None:
        predicted, actual = as_numbers(predicted), as_numbers(actual, data.decimal)
    elif unknown := sorted(set(actual) - set(names)):
        warnings.warn(f"the model has no class {quoted(unknown[0])}.", stacklevel=1)
    right, total = np.count_nonzero(predicted == actual), len(actual)
    note = " (classification)" if isinstance(model, LibsvmModel) else ""  # LIBLINEAR has none.
    yield f"Accuracy = {right / total * 100:g}% ({right}/{total}){note}"
