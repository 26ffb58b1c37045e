"""LIBSVM's Python functions, over the code of ``gpusvm train`` and ``gpusvm predict``.

Change ``from libsvm.svmutil import *`` to ``from gpusvm.svmutil import *``.
"""

import io
import os
from argparse import Namespace
from collections.abc import Sequence
from copy import copy
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import IO, Any, NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from gpusvm.cli.arguments import Parser
from gpusvm.cli.inference import predictions, regression_scores
from gpusvm.cli.predict import UNUSED_PROBABILITIES, rows_for, score_lines
from gpusvm.cli.scale import checked_interval
from gpusvm.cli.summary import laplace_line, summary
from gpusvm.cli.task import Task
from gpusvm.cli.train import add_model_options, check_model_options, report_folds
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import LINEAR, NAMES, POLY, PRECOMPUTED, RBF, SIGMOID
from gpusvm.estimators import docstrings
from gpusvm.io.dataset import Dataset, with_width
from gpusvm.io.files import FileFault, FileName, reading
from gpusvm.io.instances import as_rows
from gpusvm.io.libsvm_model import (
    C_SVC,
    EPSILON_SVR,
    NU_SVC,
    NU_SVR,
    ONE_CLASS,
    REGRESSORS,
    SVM_TYPES,
    LibsvmModel,
    write_model,
)
from gpusvm.io.models import read_model
from gpusvm.io.rows import read_rows
from gpusvm.io.scaling import Scaling
from gpusvm.io.text.parsing import ANY_ORDER

__all__ = [
    "C_SVC",
    "EPSILON_SVR",
    "LINEAR",
    "NU_SVC",
    "NU_SVR",
    "ONE_CLASS",
    "POLY",
    "PRECOMPUTED",
    "RBF",
    "SIGMOID",
    "csr_find_scale_param",
    "csr_scale",
    "evaluations",
    "kernel_names",
    "svm_forms",
    "svm_load_model",
    "svm_model",
    "svm_parameter",
    "svm_predict",
    "svm_problem",
    "svm_read_problem",
    "svm_save_model",
    "svm_train",
]

svm_forms = IntEnum("svm_forms", [*map(str.upper, SVM_TYPES)], start=0)  # type: ignore[misc]
kernel_names = IntEnum("kernel_names", [*map(str.upper, NAMES)], start=0)  # type: ignore[misc]

# The command line's name for each attribute of svm_parameter.
_OPTIONS = {
    **{name: name for name in ("svm_type", "degree", "gamma", "coef0", "nu", "cache_size")},
    **{name: name for name in ("shrinking", "probability", "seed", "device", "class_weight")},
    **{"kernel_type": "kernel", "C": "cost", "eps": "tol", "p": "epsilon"},
}


class _Parser(Parser):
    def __init__(self, trains: bool) -> None:
        super().__init__("svmutil", "", "", "")
        if trains:
            add_model_options(self, "")
        else:
            self.add_probability("")
            self.add_quiet()
            self.add_device()

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"Wrong options: {message}")


_TRAINING, _PREDICTION = _Parser(trains=True), _Parser(trains=False)


@docstrings.described(
    y="""sequence of numbers
        The label or target of each row.""",
    x="""list of dicts or sequences, array or sparse matrix
        The rows. A dict maps feature numbers, from 1, to values.""",
    isKernel="""bool
        Whether the rows are a precomputed kernel, with each one's serial number at index 0.""",
)
class svm_problem:
    """A training set, as LIBSVM's ``svm_problem``.

    Examples
    --------
    >>> from gpusvm.svmutil import *
    >>> svm_problem([1, -1], [{1: 1}, {1: -1}]).l
    2
    """

    def __init__(self, y: Any, x: Any, isKernel: bool = False) -> None:
        X, labels = as_rows(x, first_index=int(not isKernel)), np.array(y, float).ravel()
        if len(labels) != X.shape[0]:
            raise ValueError(f"len(y) != len(x): {len(labels)} labels for {X.shape[0]} rows.")
        self.l, self.n, self.y = len(labels), X.shape[1] - 1, labels.tolist()
        self._data = Dataset("the problem", X, labels, lambda row: None)


@docstrings.described(
    options="""str, sequence of str or None
        As on the command line, such as "-t 2 -c 4"."""
)
class svm_parameter:
    """The options of ``gpusvm train``, as attributes with LIBSVM's names that may be changed.

    Examples
    --------
    >>> from gpusvm.svmutil import *
    >>> svm_parameter("-c 4").C
    4.0
    """

    kernel_type: int
    gamma: float

    def __init__(self, options: str | list[str] | None = None) -> None:
        self.parse_options(options or "")

    def parse_options(self, options: str | list[str]) -> None:
        given = _TRAINING.read(options.split() if isinstance(options, str) else options)
        for name, option in _OPTIONS.items():
            value = getattr(given, option)
            setattr(self, name, getattr(value, "number", value))  # Training checks it again.
        self.gamma, self.quiet = self.gamma or 0.0, given.quiet
        self.cross_validation, self.nr_fold = bool(given.folds), given.folds or 0
        self.nr_weight = len(given.weight)
        self.weight_label = [int(label) for label, _ in given.weight]
        self.weight = [float(weight) for _, weight in given.weight]

    def __str__(self) -> str:
        return "\n".join(f" {name}: {value}" for name, value in vars(self).items()).strip()

    def _options(self) -> Namespace:
        words = ["-q"] * self.quiet + ["-v", str(self.nr_fold)] * bool(self.cross_validation)
        for name, option in _OPTIONS.items():
            if (value := getattr(self, name)) is not None:
                text = value if isinstance(value, str) else repr(float(value))
                words.append(f"--{option.replace('_', '-')}={text}")
        for k in range(self.nr_weight):
            words += ["--weight", str(self.weight_label[k]), str(self.weight[k])]
        check_model_options(options := _TRAINING.read(words))
        return options


class svm_node(NamedTuple):
    index: int  # type: ignore[assignment]
    value: float


class svm_model:
    """LIBSVM's attributes and methods, to read. Changing them does not change the model."""

    def __init__(self, model: LibsvmModel, param: svm_parameter, support: Sequence[int]) -> None:
        self._model, self.param, self.sv_indices = model, param, [int(k) + 1 for k in support]
        param.kernel_type, param.gamma, coef0, degree = model.kernel[:4]
        vars(param).update(svm_type=model.svm_type, coef0=coef0, degree=degree)
        self.nr_class, self.l = len(model.labels) or 2, model.vectors.shape[0]
        self.label, self.rho = model.labels.tolist(), (0.0 - model.intercepts).tolist()
        self.nSV = model.n_support.tolist() if self.label else []
        self.sv_coef = model.dual_coef.tolist()
        self.probA, self.probB = model.prob_a.tolist(), model.prob_b.tolist()
        self.prob_density_marks = model.density_marks.tolist()

    @cached_property
    def SV(self) -> list[list[svm_node]]:
        return [[*map(svm_node._make, [*row.items(), (-1, 0.0)])] for row in self.get_SV()]

    def get_SV(self) -> list[dict[int, float]]:
        if self._model.kernel.is_precomputed:
            return [{0: float(serial)} for serial in self._model.vectors.indices]
        return _as_dicts(self._model.vectors)

    def get_sv_coef(self) -> list[tuple[float, ...]]:
        return [*zip(*self.sv_coef, strict=True)]

    def get_sv_indices(self) -> list[int]:
        """Rows of the training set, from 1. As in LIBSVM, they are 0 for a loaded model."""
        return [*self.sv_indices] or [0] * self.l

    def get_labels(self) -> list[int]:
        return [*self.label] or [0, 0]

    def get_svm_type(self) -> int:
        return self._model.svm_type

    def get_nr_class(self) -> int:
        return self.nr_class

    def get_nr_sv(self) -> int:
        return int(self.l)

    def get_svr_probability(self) -> float:
        return self.probA[0] if self.probA and self._model.svm_type in REGRESSORS else 0.0

    def is_probability_model(self) -> bool:
        return bool(self.probA or self.prob_density_marks)


@docstrings.described(
    """svm_model or float
        The model or, with ``-v``, the cross-validated accuracy or mean squared error.""",
    arg1="""sequence of numbers, or svm_problem
        The labels, or the whole training set.""",
    arg2="""rows, str, svm_parameter or None
        The rows that go with the labels, or the options for a problem.""",
    arg3="""str, svm_parameter or None
        The options that go with labels and rows.""",
)
def svm_train(arg1: Any, arg2: Any = None, arg3: Any = None) -> Any:
    """Train a model, as ``svm_train(y, x, options)`` or ``svm_train(problem, options)``.

    Examples
    --------
    >>> from gpusvm.svmutil import *
    >>> model = svm_train([1, -1], [{1: 1}, {1: -1}], "-q")
    >>> model.get_nr_sv()
    2
    """
    given = arg2 if isinstance(arg1, svm_problem) else arg3
    param = given if isinstance(given, svm_parameter) else svm_parameter(given)
    if not isinstance(problem := arg1, svm_problem):
        problem = svm_problem(arg1, arg2, isKernel=param.kernel_type == PRECOMPUTED)
    if not problem.l:
        raise ValueError("The problem has no rows.")
    task = Task(problem._data, options := param._options())
    param.gamma = task.kernel.gamma  # LIBSVM, too, leaves its default there.
    if options.folds:
        return report_folds(task, task.cross_validate(options.folds))
    model, fit = task.train()
    if not options.quiet:
        print("\n".join(summary(task, model, fit)))
    return svm_model(model, copy(param), fit.support.tolist() if fit else [])


@docstrings.described(
    """tuple
        The predictions, their ``evaluations``, and each row's decision values or
        probabilities.""",
    y="""sequence of numbers
        The true labels. It may be empty if they are not known.""",
    x="""list of dicts or sequences, array or sparse matrix
        The rows. A dict maps feature numbers, from 1, to values.""",
    m="""svm_model
        The model.""",
    options="""str
        "-b 1" asks for probabilities, and "-q" for no output.""",
)
def svm_predict(
    y: Any, x: Any, m: svm_model, options: str = ""
) -> tuple[list[float], tuple[float, float, float], list[list[float]]]:
    """Predict some rows, and print how well the predictions match ``y``.

    Examples
    --------
    >>> from gpusvm.svmutil import *
    >>> model = svm_train([1, -1], [{1: 1}, {1: -1}], "-q")
    >>> svm_predict([], [{1: 2}], model, "-q")[0]
    [1.0]
    """
    given, model = _prediction_options(options), m._model
    X = as_rows(x, first_index=int(not model.kernel.is_precomputed))
    data = Dataset("x", X, np.array(y if len(y) else [0] * X.shape[0], float), lambda row: None)
    if given.probability and not model.has_probabilities:
        raise ValueError("Model does not support probability estimates. Train it with -b 1.")
    if not X.shape[0]:
        return [], (np.nan, np.nan, np.nan), []
    wanted = bool(given.probability)
    answers = predictions(model, rows_for(model, data), given.device, wanted, not wanted)
    scores = evaluations(data.y, answers.predicted)
    if not given.quiet:
        if m.is_probability_model() and (not wanted or model.svm_type in REGRESSORS):
            print(laplace_line(model) if wanted else UNUSED_PROBABILITIES)
        print("\n".join(score_lines(model, data, answers.predicted)))
    details = answers.chances if wanted else answers.values
    return answers.predicted.astype(float).tolist(), scores, details.tolist()


@docstrings.described(
    """tuple of three floats
        The accuracy in percent, the mean squared error and the squared correlation.""",
    ty="""sequence of numbers
        The true values.""",
    pv="""sequence of numbers
        The predicted values.""",
    useScipy="""bool
        Accepted as in LIBSVM. It changes nothing.""",
)
def evaluations(ty: Any, pv: Any, useScipy: bool = True) -> tuple[float, float, float]:
    """Compare predictions with the truth.

    Examples
    --------
    >>> from gpusvm.svmutil import *
    >>> evaluations([1, 2], [1, 3])
    (50.0, 0.5, 1.0)
    """
    actual, predicted = np.asarray(ty, float).ravel(), np.asarray(pv, float).ravel()
    if len(actual) != len(predicted):
        raise ValueError("len(ty) must be equal to len(pv)")
    error, correlation = regression_scores(predicted, actual)
    return float(100 * (actual == predicted).mean()), float(error), float(correlation)


@docstrings.described(
    """tuple
        The labels and the rows: a list and dicts, or an array and a ``csr_matrix``.""",
    data_source="""path or file
        What to read.""",
    return_scipy="""bool
        Whether to return an array and a sparse matrix.""",
)
def svm_read_problem(data_source: FileName | IO[Any], return_scipy: bool = False) -> Any:
    """Read a data file in LIBSVM's format.

    Examples
    --------
    >>> import io
    >>> from gpusvm.svmutil import *
    >>> svm_read_problem(io.StringIO("1 2:0.5"))
    ([1.0], [{2: 0.5}])
    """
    if isinstance(data_source, str | os.PathLike):
        with reading(data_source) as stream:
            labels, X, _ = read_rows(stream, data_source, manner=ANY_ORDER)
    else:
        text = data_source.read()
        stream = io.BytesIO(text.encode() if isinstance(text, str) else text)
        labels, X, _ = read_rows(stream, "the file", manner=ANY_ORDER)
    if not return_scipy:
        return labels.ravel().tolist(), _as_dicts(X)
    first = int(X.indices.all())  # LIBSVM keeps index 0 if the file has it.
    X.eliminate_zeros()
    shape = X.shape[0], int(X.indices.max(initial=first)) + 1 - first
    return labels.ravel(), sparse.csr_matrix((X.data, X.indices - first, X.indptr), shape)


@docstrings.described(
    model_file_name="""path
        An existing file is replaced only once the new one is whole.""",
    model="""svm_model
        The model.""",
)
def svm_save_model(model_file_name: FileName, model: svm_model) -> None:
    """Write a model in LIBSVM's format.

    Examples
    --------
    >>> from gpusvm.svmutil import *
    >>> model = svm_train([1, -1], [{1: 1}, {1: -1}], "-q")
    >>> svm_save_model("saved.model", model)
    """
    write_model(model_file_name, model._model)


@docstrings.described(
    """svm_model or None
        None if there is no such file, as in LIBSVM.""",
    model_file_name="""path
        The file.""",
)
def svm_load_model(model_file_name: FileName) -> svm_model | None:
    """Read a model in LIBSVM's format. A damaged file raises a ``ValueError``.

    Examples
    --------
    >>> from gpusvm.svmutil import *
    >>> model = svm_train([1, -1], [{1: 1}, {1: -1}], "-q")
    >>> svm_save_model("saved.model", model)
    >>> svm_load_model("saved.model").get_nr_class()
    2
    """
    if not os.path.exists(model_file_name):
        print(f"can't open model file {model_file_name}")
        return None
    model = read_model(model_file_name, lambda *_: None)
    if not isinstance(model, LibsvmModel) or model.extras.class_names or model.extras.codes_text:
        raise FileFault.at(model_file_name, "LIBSVM could not hold this model. Use gpusvm.load.")
    return svm_model(model, svm_parameter(), [])


@docstrings.described(
    """dict
        Each column's "coef" and "offset", for ``csr_scale``.""",
    x="""sparse matrix
        The training rows.""",
    lower="""float
        Where a column's least value goes.""",
    upper="""float
        Where its greatest value goes.""",
)
def csr_find_scale_param(x: Any, lower: float = -1, upper: float = 1) -> dict[str, Array]:
    """Find the map that takes each column that varies onto [lower, upper].

    Examples
    --------
    >>> from gpusvm.svmutil import *
    >>> from scipy.sparse import csr_matrix
    >>> x = csr_matrix([[0.0], [4.0]])
    >>> csr_find_scale_param(x, 0, 1)["coef"].tolist()
    [0.25]
    """
    scaling = Scaling.of(sparse.csr_array(x), checked_interval(lower, upper))
    coef, offset = np.zeros((2, x.shape[1]))
    coef[scaling.features] = (upper - lower) / (scaling.greatest - scaling.least)
    offset[scaling.features] = lower - coef[scaling.features] * scaling.least
    return {"coef": coef, "offset": offset}


@docstrings.described(
    """csr_matrix
        The scaled rows.""",
    x="""sparse matrix
        The rows.""",
    scale_param="""dict
        The result of ``csr_find_scale_param``.""",
)
def csr_scale(x: Any, scale_param: dict[str, Array]) -> Any:
    """Scale the columns of some rows.

    Examples
    --------
    >>> from gpusvm.svmutil import *
    >>> from scipy.sparse import csr_matrix
    >>> x = csr_matrix([[0.0], [4.0]])
    >>> csr_scale(x, csr_find_scale_param(x)).toarray().tolist()
    [[-1.0], [1.0]]
    """
    X = with_width(sparse.csr_array(x), len(scale_param["coef"]))
    offsets = sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array([scale_param["offset"]])
    return sparse.csr_matrix(X @ sparse.diags_array(scale_param["coef"]) + offsets)


@lru_cache  # Parsing would take longer than predicting one row.
def _prediction_options(options: str) -> Namespace:
    return _PREDICTION.read(options.split())


def _as_dicts(X: sparse.csr_array) -> list[dict[int, float]]:
    indices, values = X.indices.tolist(), X.data.tolist()
    spans = pairwise(X.indptr.tolist())
    return [dict(zip(indices[start:end], values[start:end], strict=True)) for start, end in spans]
